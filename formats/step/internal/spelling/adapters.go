package spelling

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A Translator gives a model in the other spelling.
type Translator func(*model.Model, Env) (*model.Model, error)

// TensorsForTransformers is [ForTransformers] for a GGUF, with config.json as its only new file.
func TensorsForTransformers(m *model.Model, env Env) (*model.Model, error) {
	t := start(m, env)
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	t.tensorsFromGGUF()
	t.folder.Write(model.ConfigFile, t.config)
	return t.finish("safetensors", nil)
}

// Trace translates m, and also returns the names of the tensors that are made from the marked ones.
func Trace(
	m *model.Model, marked map[string]bool, translate Translator, env Env,
) (*model.Model, map[string]bool, error) {
	// A translation already follows the names that --keep spares.
	traced := *m
	traced.Kept = marked
	result, err := translate(&traced, env)
	if err != nil {
		return nil, nil, err
	}
	return result, result.Kept, nil
}

// IsFused reports whether a tensor of a GGUF may be several that a translation gives apart.
func IsFused(name string) bool {
	return slices.ContainsFunc(fusions, func(fusion []string) bool {
		return strings.Contains(name, "."+fusion[len(fusion)-1]+".")
	})
}

// Factors are the update of one weight, as float32: Up, [outputs, rank], times Down, [rank, inputs].
// Those of a stack of experts have a first axis for that. Those of an embedding take tokens as inputs.
type Factors struct{ Down, Up *model.Tensor }

// AdapterForLlamaCpp returns a GGUF adapter with a scale of 1. The factors are by the names of base's weights,
// which are as [TensorsForTransformers] gives them.
func AdapterForLlamaCpp(base *model.Model, factors map[string]Factors, env Env) (*model.Model, error) {
	t := start(base, env)
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	t.result = nil // The settings may have made tensors, such as rope_freqs, which are the base's.
	pending := map[string]Factors{}
	for name, f := range factors {
		pending[t.canonical(name)] = f
	}
	for _, s := range t.slots() {
		f, found := t.factorsOfSlot(s, pending)
		if found && t.Err == nil {
			t.factorsToGGUF(s, f)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pending)) {
		t.failToAdapt(name)
	}
	if t.Err != nil {
		return nil, t.Err
	}
	return model.New(model.Container{Tensors: t.result, Metadata: typed(model.Metadata{
		{Key: architectureKey, Value: t.family.architecture},
		{Key: "general.type", Value: "adapter"},
		{Key: "adapter.type", Value: "lora"},
		{Key: "adapter.lora.alpha", Value: 0.0}, // which llama.cpp takes for a scale of 1
	})}), nil
}

func (t *translation) failToAdapt(name string) {
	t.Failf("llama.cpp cannot apply an adapter to %q; merge it into the model, with --lora", name)
}

// factorsOfSlot returns a slot's factors. Experts are stacked, with zeros for those that have none.
func (t *translation) factorsOfSlot(s slot, pending map[string]Factors) (Factors, bool) {
	i := slices.IndexFunc(s.torch, func(name string) bool { return pending[name].Up != nil })
	if i < 0 {
		return Factors{}, false
	}
	first := pending[s.torch[i]]
	var downs, ups []mmapio.Source
	for _, name := range s.torch {
		f, found := pending[name]
		delete(pending, name)
		switch {
		case !found:
			downs, ups = append(downs, mmapio.Zeros(first.Down.Size())), append(ups, mmapio.Zeros(first.Up.Size()))
		case !slices.Equal(f.Down.Shape, first.Down.Shape):
			t.Failf("llama.cpp needs one rank for all the experts of %s; merge the adapter, with --lora", s.gguf)
		default:
			downs, ups = append(downs, f.Down.Data()), append(ups, f.Up.Data())
		}
	}
	if !s.stacked {
		return first, true
	}
	stack := func(like *model.Tensor, pieces []mmapio.Source) *model.Tensor {
		shape := append([]int64{int64(len(pieces))}, like.Shape...)
		return model.NewTensor(like.Name, convert.Float32, shape, mmapio.Join(pieces...))
	}
	return Factors{stack(first.Down, downs), stack(first.Up, ups)}, true
}

// factorsToGGUF moves the rows of Up as the slot moves the weight's rows, and likewise the columns of Down.
func (t *translation) factorsToGGUF(s slot, f Factors) {
	rank, inputs := f.Up.Shape[len(f.Up.Shape)-1], f.Down.Shape[len(f.Down.Shape)-1]
	switch {
	case s.gguf == embeddingTensor:
		t.addAdapted(s.gguf, t.reshaped(t.swap(f.Down, rank, inputs, 1), []int64{inputs, rank}), f.Up)
		return
	case s.stacked:
		s.shape, s.stacked = s.places()[0].shape, false
	case len(s.shape) == 1: // A matrix of one row.
		s.shape = s.stored
	}
	isTransposed := func(part slot) bool { return part.flags&transposed != 0 }
	fits := slices.Equal(withColumns(s.shape, rank), f.Up.Shape) && s.shape[len(s.shape)-1] == inputs
	if !fits || slices.ContainsFunc(s.parts, isTransposed) || !t.isAdaptable(s.places()[0].name) {
		t.failToAdapt(s.torch[0])
		return
	}
	if s.down != 0 && s.run%inputs != 0 {
		f.Down = t.swap(f.Down, s.down, s.across, s.run)
		s.down = 0
	}
	for _, up := range t.slotToGGUF(s.ofRank(inputs, rank), []*model.Tensor{f.Up}) {
		t.addAdapted(up.Name, f.Down, up)
	}
}

// unadaptable matches, by architecture, the weights whose factors llama.cpp would pass over in silence, or abort on.
var unadaptable = map[string]*regexp.Regexp{
	"deepseek2":      regexp.MustCompile(`^output\.|\.attn_(q|q_a|q_b|kv_a_mqa|kv_b)\.`),
	"nemotron_h_moe": regexp.MustCompile(`\.ffn_latent_`),
	"gemma4":         regexp.MustCompile(`^per_layer_model_proj\.`),
	"glm4":           widenedProducts,
	"glm4moe":        widenedProducts,
	"jais2":          widenedProducts,
}

var (
	widenedProducts = regexp.MustCompile(`\.(attn_output|ffn_down|ffn_down_shexp)\.`)
	lookupTables    = regexp.MustCompile(`_embd\.|^token_types\.|attn_rel_b`)
)

func (t *translation) isAdaptable(name string) bool {
	own := unadaptable[t.family.architecture]
	return !lookupTables.MatchString(name) && (own == nil || !own.MatchString(name))
}

// ofRank returns the slot of a weight's left factor, which has the same rows.
func (s slot) ofRank(inputs, rank int64) slot {
	s.shape, s.flags, s.run = withColumns(s.shape, rank), 0, s.run/inputs*rank
	s.parts = slices.Clone(s.parts)
	for i, part := range s.parts {
		s.parts[i] = part.ofRank(inputs, rank)
	}
	return s
}

func withColumns(shape []int64, columns int64) []int64 {
	return append(slices.Clone(shape[:len(shape)-1]), columns)
}

func (t *translation) addAdapted(weight string, down, up *model.Tensor) {
	t.result = append(t.result, down.WithName(weight+".lora_a"), up.WithName(weight+".lora_b"))
}
