package merge

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// base is a model that adapters are being merged into.
type base struct {
	*model.Model
	env       Env
	config    model.Metadata
	head      model.Head
	tensors   map[string]*model.Tensor
	quantized map[string]bool
	changes   map[string][]change
	// settings are the changes to config.json.
	settings []model.Setting
}

// change is what one adapter does to one tensor.
type change struct {
	*adapter
	*module
	// target is the tensor's present name. toBias says that it is the layer's bias.
	target string
	toBias bool
	// transposed says that the tensor is stored as [inputs, outputs].
	transposed bool
}

func newBase(m *model.Model, env Env) (*base, error) {
	config, err := m.Config()
	if err != nil {
		return nil, err
	}
	return &base{
		Model: m, env: env, config: config, head: m.Head(config),
		tensors: model.ByName(m.Tensors), quantized: quant.Detect(m).Weights, changes: map[string][]change{},
	}, nil
}

// intoSameSpelling merges adapters that have the names and the row order of m.
func intoSameSpelling(m *model.Model, others []Other, env Env) (*model.Model, error) {
	b, err := newBase(m, env)
	if err != nil {
		return nil, err
	}
	adapters := make([]*adapter, len(others))
	for i, other := range others {
		adapters[i], err = readAdapter(other)
		if err == nil {
			err = b.attach(adapters[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", other.Source, err)
		}
	}
	merged := slices.Clone(b.Tensors)
	for i, t := range merged {
		if len(b.changes[t.Name]) == 0 {
			continue
		}
		merged[i], err = b.merge(t, b.changes[t.Name])
		if err != nil {
			return nil, err
		}
	}
	if err := b.resizeVocabulary(merged); err != nil {
		return nil, err
	}
	if err := b.takeFiles(adapters); err != nil {
		return nil, err
	}
	return b.WithTensors(merged).WithSettings(model.ConfigFile, b.settings...)
}

// attach records what an adapter does to each tensor.
func (b *base) attach(a *adapter) error {
	if isGGUFAdapter(a.Model) {
		if err := b.checkGGUFAdapter(a); err != nil {
			return err
		}
	}
	if err := b.takeTaskHead(a); err != nil {
		return err
	}
	changes, err := b.locate(a)
	if err != nil {
		return err
	}
	changes, err = b.followTies(a, changes)
	if err != nil {
		return err
	}
	for _, c := range changes {
		if b.quantized[c.target] && !slices.Contains(b.Dropped, c.target) {
			return formatkit.InTensor(c.target, errQuantized)
		}
		b.changes[c.target] = append(b.changes[c.target], c)
		if c.bias == nil {
			continue
		}
		bias := biasOf(c.target)
		if b.tensors[bias] == nil && !slices.Contains(b.Dropped, bias) {
			return fmt.Errorf("the model has no %q to add %q to; this adapter can only run beside its model",
				bias, c.bias.Name)
		}
		b.changes[bias] = append(b.changes[bias], change{adapter: a, module: c.module, target: bias, toBias: true})
	}
	return nil
}

func biasOf(weight string) string { return strings.TrimSuffix(weight, "weight") + "bias" }

// locate finds the tensors that an adapter's modules are for, and how each is stored.
func (b *base) locate(a *adapter) ([]change, error) {
	changes, missed := bestNaming(b.Model, func(names naming) (changes []change, missed []string) {
		targets := newTargets(b.withImplied(names))
		for _, m := range a.modules {
			found := b.changesBy(a, m, targets)
			if len(found) == 0 {
				missed = append(missed, m.key)
			}
			changes = append(changes, found...)
		}
		return changes, missed
	})
	if len(missed) > 0 {
		return nil, fmt.Errorf("the model has no tensor for %s; check that it is the adapter's base, match its names "+
			"with --rename, or copy the adapter without these with `ztfs convert --exclude`", printable.Some(missed))
	}
	factored := map[string]*module{}
	for _, c := range changes {
		if a.Architecture() == "" && b.Architecture() != "" && strings.HasPrefix(b.Renamed[c.target], "blk.") {
			return nil, fmt.Errorf("llama.cpp may keep the values of %q in another order than the adapter does; "+
				"leave out --rename, or convert the model --for transformers first", b.Renamed[c.target])
		}
		if c.saved != nil {
			continue
		}
		if other := factored[c.target]; other != nil {
			return nil, fmt.Errorf("%q and %q both fit the model's %q; copy the adapter without one of them, "+
				"with `ztfs convert --exclude`", other.key, c.key, c.target)
		}
		factored[c.target] = c.module
	}
	return changes, b.orient(a, changes)
}

// withImplied adds the weights that a loader makes although no tensor has their name.
func (b *base) withImplied(names naming) naming {
	for name := range b.quantized {
		if names[name] == "" {
			names[name] = name
		}
	}
	if b.head.Tied && !b.head.Stored && b.head.Name != "" && b.head.Embedding != "" {
		names[b.head.Name] = b.head.Name
	}
	return names
}

// changesBy returns a change for each tensor that a module is for, or none if one is missing.
func (b *base) changesBy(a *adapter, m *module, targets targets) []change {
	if target := targets.find(m); target != "" && m.depth == 0 {
		if m.saved == nil && a.config.lists("target_parameters", m.path+".weight") {
			m = &module{path: m.path + ".weight", key: m.key, down: m.down, up: m.up, parameter: &parameter{}}
		}
		return []change{{adapter: a, module: m, target: target}}
	}
	if m.saved != nil {
		return b.savedExperts(a, m, targets)
	}
	return b.parameterChanges(a, m, targets)
}

// add gives the model a new tensor.
func (b *base) add(t *model.Tensor) {
	b.tensors[t.Name] = t
	b.Model = b.WithTensors(append(slices.Clip(b.Tensors), t))
}

// set changes a value of config.json.
func (b *base) set(key string, value any) {
	b.settings = append(b.settings, model.Setting{Path: []string{key}, Value: value})
}

// setForText changes a value of the language model, whose settings may be nested in those of a larger one.
func (b *base) setForText(key string, value any) {
	nested := false
	for _, part := range []string{"text_config", "decoder"} {
		if b.config.Object(part) != nil {
			nested = true
			b.settings = append(b.settings, model.Setting{Path: []string{part, key}, Value: value})
		}
	}
	if !nested || b.config.Get(key) != nil {
		b.set(key, value)
	}
}

// textSetting returns the value that setForText would change.
func (b *base) textSetting(key string) any {
	for _, holder := range []model.Metadata{b.config, b.config.Object("text_config"), b.config.Object("decoder")} {
		if value := holder.Get(key); value != nil {
			return value
		}
	}
	return nil
}
