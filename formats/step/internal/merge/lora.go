package merge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// base is a model that adapters are being merged into.
type base struct {
	*model.Model
	config    model.Metadata
	head      model.Head
	tensors   map[string]*model.Tensor
	quantized map[string]bool
	changes   map[string][]change
	notices   *model.Notices
}

// change is what one adapter does to one tensor.
type change struct {
	*adapter
	*module
	// toBias says that the tensor is the layer's bias.
	toBias bool
}

// LoRA returns c with the adapters merged in, one after the other.
func LoRA(c *model.Model, adapters []Other, notices *model.Notices) (*model.Model, error) {
	config, err := c.Config()
	if err != nil {
		return nil, err
	}
	b := &base{Model: c, config: config, head: c.Head(config), tensors: map[string]*model.Tensor{}, quantized: quant.Detect(c).Weights, changes: map[string][]change{}, notices: notices}
	for _, t := range c.Tensors {
		b.tensors[t.Name] = t
	}
	for _, other := range adapters {
		a, err := readAdapter(other)
		if err == nil {
			err = b.attach(a)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", other.Source, err)
		}
	}
	merged := slices.Clone(b.Tensors)
	for i, t := range merged {
		if changes := b.changes[t.Name]; len(changes) > 0 {
			if merged[i], err = b.merge(t, changes); err != nil {
				return nil, err
			}
		}
	}
	return b.WithTensors(merged), nil
}

// rotatedRows matches llama.cpp's names of the weights whose rows it may have permuted.
var rotatedRows = regexp.MustCompile(`^blk\.\d+\.attn_[qk]\.weight$`)

// attach finds the tensor of each of an adapter's modules.
func (b *base) attach(a *adapter) error {
	found, missed := bestNaming(b.Model, func(names naming) (found []string, missed []string) {
		for name := range b.quantized {
			if names[name] == "" {
				names[name] = name
			}
		}
		if b.head.Tied && b.head.Embedding != "" {
			names[b.head.Name] = b.head.Name
		}
		targets := newTargets(names)
		for _, m := range a.modules {
			if found = append(found, targets.find(m)); found[len(found)-1] == "" {
				missed = append(missed, m.key)
			}
		}
		return found, missed
	})
	if len(missed) > 0 {
		return fmt.Errorf("the model has no tensor for %s; check that it is the adapter's base, match its names with --rename, "+
			"or copy the adapter without these with `ztfs convert --exclude`", printable.Some(missed))
	}
	if err := b.untie(a, found); err != nil {
		return err
	}
	factored := map[string]*module{}
	for i, m := range a.modules {
		name := found[i]
		if b.quantized[name] && !slices.Contains(b.Dropped, name) {
			return formatkit.InTensor(name, errQuantized)
		}
		b.changes[name] = append(b.changes[name], change{adapter: a, module: m})
		if m.saved != nil {
			continue
		}
		if other := factored[name]; other != nil {
			return fmt.Errorf("%q and %q both fit the model's %q; copy the adapter without one of them, with `ztfs convert --exclude`", other.key, m.key, name)
		}
		if factored[name] = m; b.Architecture() != "" && rotatedRows.MatchString(b.Renamed[name]) {
			b.notices.AddAbout("llama.cpp keeps the rows of queries and keys in another order in some families, so an adapter "+
				"from transformers may spoil these: %s; convert the model --for transformers first, instead of renaming it", name)
		}
		if bias := strings.TrimSuffix(name, "weight") + "bias"; m.bias != nil {
			if b.tensors[bias] == nil && !slices.Contains(b.Dropped, bias) {
				return fmt.Errorf("the model has no %q to add %q to; this adapter can only run beside its model", bias, m.bias.Name)
			}
			b.changes[bias] = append(b.changes[bias], change{adapter: a, module: m, toBias: true})
		}
	}
	return nil
}

// merge computes in float32, and rounds once. Saved tensors come first, so that they undo no other adapter.
func (b *base) merge(t *model.Tensor, changes []change) (*model.Tensor, error) {
	if t.Sparse() {
		return nil, formatkit.InTensor(t.Name, errors.New("it is sparse; convert its .dense/ view first"))
	}
	start := t
	for _, c := range changes {
		if c.saved == nil {
			continue
		}
		if start = c.saved; !slices.Equal(start.Shape, t.Shape) {
			return nil, fmt.Errorf("%s: %w", c.Source, shapeError(start, t))
		}
		if c.Weight != 1 {
			b.notices.AddAbout("an adapter's weight does not apply to the tensors that it replaces: %s", t.Name)
		}
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.saved != nil })
	if len(changes) == 0 && start.Plain() && start.DType() == t.DType() {
		return withValues(t, t.DType(), start.Data(), nil, b.notices), nil
	}
	if !isWideFloat(t) {
		return nil, formatkit.InTensor(t.Name, errQuantized)
	}
	if t.DType() == convert.Float64 {
		b.notices.AddAbout("adapters are merged in float32, which is all the precision left in: %s", t.Name)
	}
	values, err := floats(start)
	if err != nil {
		return nil, err
	}
	inputs := []*model.Tensor{start}
	for _, c := range changes {
		if values, err = c.apply(values, t, b.transposes(c.adapter) && t.Name != b.head.Name); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Source, err)
		}
		inputs = append(inputs, c.down, c.up)
	}
	return withValues(t, convert.Float32, values, inputs, b.notices), nil
}

// conv1DFamilies keep a linear layer as [inputs, outputs]. PEFT sees that from the layer, whatever its config says.
var conv1DFamilies = []string{"gpt2", "openai-gpt", "imagegpt"}

func (b *base) transposes(a *adapter) bool {
	return a.peftConfig != nil && a.transposed || slices.Contains(conv1DFamilies, b.config.Text("model_type"))
}
