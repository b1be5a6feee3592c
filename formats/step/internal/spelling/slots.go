package spelling

import (
	"slices"
	"strconv"
	"strings"
)

const (
	embeddingTensor = "token_embd.weight"
	// maxLayers and maxExperts bound the names that a config can make ztfs look for.
	maxLayers, maxExperts = 1 << 10, 1 << 10
)

// A slot is a weight or a bias that the settings call for, with its names and sizes worked out.
type slot struct {
	// torch has one name, or one for each expert.
	torch []string
	// gguf is empty if the slot has parts.
	gguf string
	// stored is the shape of each of torch, and shape is that once it is arranged for llama.cpp.
	stored, shape []int64
	// stacked says that GGUF holds the experts along a first axis, and outside that the prefix does not apply.
	stacked, outside bool
	flags            flags
	scale            func(*translation) float32
	// down, across and run are those of the module's order, with run in elements. down is 0 if it has none.
	down, across, run int64

	parts  []slot
	groups int64
}

// A place is a tensor's name and shape.
type place struct {
	name  string
	shape []int64
}

// places returns the tensors of a GGUF that hold the slot.
func (s slot) places() (places []place) {
	if s.stacked {
		return []place{{s.gguf, append([]int64{int64(len(s.torch))}, s.shape...)}}
	}
	if s.parts == nil {
		return []place{{s.gguf, s.shape}}
	}
	for _, part := range s.parts {
		if part.gguf == "" {
			continue
		}
		if last := len(places) - 1; last >= 0 && places[last].name == part.gguf {
			places[last].shape[0] += part.shape[0]
		} else {
			places = append(places, place{part.gguf, slices.Clone(part.shape)})
		}
	}
	return places
}

// slots returns the tensors that the settings call for: those outside the layers, then each layer's.
func (t *translation) slots() (slots []slot) {
	defer func() { t.layer = -1 }()
	count := int(layers(t))
	for t.layer = -1; t.Err == nil && t.layer < count; t.layer++ {
		for _, m := range t.family.modules {
			unmet := slices.ContainsFunc(m.when, func(c condition) bool { return !c(t) })
			if unmet || strings.Contains(m.torch, "#") != (t.layer >= 0) {
				continue
			}
			slots = append(slots, t.slotOf(m, ".weight"))
			if m.bias == always || m.bias != "" && t.config.Flag(m.bias, false) {
				slots = append(slots, t.slotOf(m, ".bias"))
			}
		}
	}
	return slots
}

// slotOf returns a module's weight or bias, in the layer at hand.
func (t *translation) slotOf(m module, suffix string) slot {
	s := slot{shape: lengths(t, m.shape), flags: m.flags, scale: m.scale, outside: m.flags&anyHead != 0}
	if suffix == ".bias" {
		s.shape, s.flags, m.stored = s.shape[:1], 0, nil
	}
	s.stored = slices.Clone(s.shape)
	if m.stored != nil {
		s.stored = lengths(t, m.stored)
	} else if s.flags&transposed != 0 {
		slices.Reverse(s.stored[len(s.stored)-2:])
	}
	if o := m.order; o != nil {
		s.down, s.across, s.run = o.down(t), o.across(t), o.run(t)
		if !o.columns {
			s.run *= elements(s.shape[1:])
		}
	}
	for _, part := range m.parts {
		part.flags |= m.flags & (bare | wide)
		s.parts, s.groups = append(s.parts, t.slotOf(part, suffix)), m.groups(t)
	}

	if m.flags&bare != 0 {
		suffix = ""
	}
	layer := strconv.Itoa(t.layer)
	if m.gguf != "" && m.parts == nil {
		s.gguf = strings.Replace(m.gguf, "#", layer, 1) + suffix
	}
	before, rest, stacked := strings.Cut(strings.Replace(m.torch, "#", layer, 1)+suffix, "*")
	if !stacked {
		s.torch = []string{before}
		return s
	}
	s.stacked = true
	if experts(t) > maxExperts {
		t.Failf("the model has over %d experts, which is the limit", maxExperts)
	}
	for expert := range min(experts(t), maxExperts) {
		s.torch = append(s.torch, before+strconv.FormatInt(expert, 10)+rest)
	}
	return s
}

func elements(shape []int64) int64 {
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	return count
}

// findBiases sets the keys of config.json that decide on biases. A GGUF tells only by its tensors.
func (t *translation) findBiases() {
	for _, m := range t.family.modules {
		if m.bias != "" && m.bias != always {
			found := hasTensor(m.gguf[strings.LastIndex(m.gguf, "#")+1:] + ".bias")(t)
			t.config.Set(m.bias, found || t.config.Flag(m.bias, false))
		}
	}
}

// layerOf splits the name of a tensor, or of a module, around its layer's number.
func (t *translation) layerOf(name string) (before string, layer int, rest string, ok bool) {
	marker := "blk."
	if !t.fromGGUF {
		i := slices.IndexFunc(t.family.modules, func(m module) bool { return strings.Contains(m.torch, "#") })
		marker, _, _ = strings.Cut(t.family.modules[i].torch, "#")
	}
	at := strings.Index(name, marker)
	if at < 0 || t.canonical(name[:at]+marker) != marker {
		return "", 0, "", false
	}
	before = name[:at+len(marker)]
	digits, _, _ := strings.Cut(name[len(before):], ".")
	layer, err := strconv.Atoi(digits)
	return before, layer, name[len(before)+len(digits):], err == nil && layer >= 0
}

// isDraft reports whether a tensor belongs to the layers that predict further tokens.
func (t *translation) isDraft(name string) bool {
	drafts := draftLayers(t)
	if !t.fromGGUF {
		drafts = t.config.CountOr("num_nextn_predict_layers", t.config.CountOr("num_mtp_layers", 0))
	}
	_, layer, _, ok := t.layerOf(name)
	beyond := int64(layer) - layers(t)
	return ok && beyond >= 0 && beyond < drafts || strings.HasPrefix(t.canonical(name), "mtp")
}
