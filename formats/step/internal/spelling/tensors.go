package spelling

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

const (
	headModule = "lm_head"
	tiedKey    = "tie_word_embeddings"
	// maxLayers and maxExperts bound the names that a config can make ztfs look for.
	maxLayers, maxExperts = 1 << 10, 1 << 10
)

// A slot is one tensor of a GGUF, and the tensors of transformers that make it up: one, or one for each expert.
type slot struct {
	gguf  string
	torch []string
	// shape is that of each of torch, once it is arranged for llama.cpp.
	shape   []int64
	stacked bool
	flags   flags
}

// slots returns the tensors that the settings call for: those outside the layers, then each layer's.
func (t *translation) slots() (slots []slot) {
	if layers(t) > maxLayers || t.keys.CountOr(t.key("expert_count"), 0) > maxExperts {
		t.Failf("the model has over %d layers or %d experts, which is the limit", maxLayers, maxExperts)
	}
	for layer := int64(-1); t.Err == nil && layer < layers(t); layer++ {
		for _, m := range t.family.modules {
			if strings.Contains(m.gguf, "#") == (layer >= 0) {
				slots = append(slots, t.slotsOf(m, strconv.FormatInt(layer, 10))...)
			}
		}
	}
	return slots
}

func (t *translation) slotsOf(m module, layer string) []slot {
	torch, gguf := strings.Replace(m.torch, "#", layer, 1), strings.Replace(m.gguf, "#", layer, 1)
	weight := slot{gguf: gguf + ".weight", torch: []string{torch + ".weight"}, flags: m.flags}
	for _, size := range m.shape {
		weight.shape = append(weight.shape, size(t))
	}
	if weight.stacked = strings.Contains(torch, "*"); weight.stacked {
		weight.torch = make([]string, experts(t))
		for i := range weight.torch {
			weight.torch[i] = strings.Replace(torch, "*", strconv.Itoa(i), 1) + ".weight"
		}
	}
	if m.bias != always && (m.bias == "" || !t.config.Flag(m.bias, false)) {
		return []slot{weight}
	}
	return []slot{weight, {gguf: gguf + ".bias", torch: []string{torch + ".bias"}, shape: weight.shape[:1], flags: m.flags & rotated}}
}

// take removes a tensor from the source and checks it. It returns nil if the tensor is missing or wrong.
func (t *translation) take(name string, shape []int64) *model.Tensor {
	tensor := t.source[name]
	delete(t.source, name)
	switch {
	case tensor == nil:
		t.missing = append(t.missing, name)
	case !slices.Equal(tensor.Shape, shape):
		t.Failf("tensor %q has the shape %s, but the model's settings call for %s; use the config that came with the weights",
			tensor.Name, convert.FormatShape(tensor.Shape), convert.FormatShape(shape))
	case !tensor.Plain() || tensor.DType().Kind() != convert.KindFloat && tensor.DType().Kind() != convert.KindQuantized:
		t.Failf("tensor %q is %s, which is no type of weight that ztfs can compute with", tensor.Name, tensor.DType())
	default:
		return tensor
	}
	return nil
}

// accountForRest reports the tensors that had no slot, and the slots that had no tensor.
func (t *translation) accountForRest(c *model.Model) {
	var unknown []string
	for _, name := range slices.Sorted(maps.Keys(t.source)) {
		unknown = append(unknown, t.source[name].Name)
	}
	if unknown != nil {
		t.Failf("a %s with these settings has no such tensors: %s; if the model runs without them, drop them with --exclude",
			t.family.modelType, printable.Some(unknown))
	}
	if len(c.Dropped) > 0 {
		t.AddAbout("the model will not run, since after the filter it lacks: %s", t.missing...)
	} else if t.missing != nil {
		t.Failf("the model's settings call for tensors that it lacks: %s; get the whole model", printable.Some(t.missing))
	}
}

func (t *translation) tensorsToGGUF(c *model.Model) {
	t.gather(c)
	for _, s := range t.slots() {
		if s.flags&tiable != 0 && t.source[s.torch[0]] == nil && t.config.Flag(tiedKey, false) {
			continue
		}
		shape := slices.Clone(s.shape)
		if s.flags&transposed != 0 {
			slices.Reverse(shape)
		}
		var pieces []*model.Tensor
		for _, name := range s.torch {
			if tensor := t.take(name, shape); tensor != nil {
				pieces = append(pieces, t.arrangeForGGUF(tensor, s))
			}
		}
		switch {
		case pieces == nil || t.Err != nil:
		case len(pieces) < len(s.torch):
			t.Failf("%s needs every expert, but the model lacks %q", s.gguf, t.missing[len(t.missing)-1])
		case s.stacked:
			t.result = append(t.result, t.stack(s.gguf, pieces))
		default:
			t.result = append(t.result, renamed(pieces[0], s.gguf))
		}
	}
	t.accountForRest(c)
}

// gather files the tensors of a checkpoint under the names that modules use.
func (t *translation) gather(c *model.Model) {
	var unused []string
	for _, tensor := range c.Tensors {
		name := tensor.Name
		if t.family.respell != nil {
			name = t.family.respell.Replace(name)
		}
		name = strings.TrimPrefix(name, t.family.prefix)
		if t.family.unused != nil && t.family.unused.MatchString(name) {
			unused = append(unused, tensor.Name)
			continue
		}
		for name, piece := range t.unfuseExperts(name, tensor) {
			if other := t.source[name]; other != nil {
				t.Failf("the tensors %q and %q are the same weight; drop one with --exclude", other.Name, piece.Name)
			}
			t.source[name] = piece
		}
	}
	t.AddAbout("llama.cpp has no use for these tensors, so they are left out: %s", unused...)
}

func (t *translation) tensorsFromGGUF(c *model.Model) {
	t.unfuseAttention()
	for _, m := range t.family.modules {
		if m.bias != "" && m.bias != always {
			t.config.Set(m.bias, t.config.Flag(m.bias, false) || t.source[strings.Replace(m.gguf, "#", "0", 1)+".bias"] != nil)
		}
	}
	for _, s := range t.slots() {
		if s.flags&tiable != 0 {
			tied := t.source[s.gguf] == nil && !slices.Contains(c.Dropped, s.gguf)
			if t.config.Set(tiedKey, tied); tied {
				continue
			}
		}
		shape := s.shape
		if s.stacked {
			shape = append([]int64{experts(t)}, shape...)
		}
		tensor := t.take(s.gguf, shape)
		if tensor == nil {
			continue
		}
		pieces := []*model.Tensor{tensor}
		if s.stacked {
			pieces = split(tensor, experts(t))
		}
		for i, name := range s.torch {
			if !strings.HasPrefix(name, headModule) {
				name = t.family.writtenPrefix() + name
			}
			t.result = append(t.result, renamed(t.arrangeForTorch(pieces[i], s), name))
		}
	}
	t.accountForRest(c)
}
