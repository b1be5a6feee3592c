package gguf

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

// The mixes that are not named after a type. They go where a type does, but no tensor has one.
const (
	q2KS     convert.DType = "q2_k_s"
	q3KS     convert.DType = "q3_k_s"
	q3KM     convert.DType = "q3_k_m"
	q3KL     convert.DType = "q3_k_l"
	q4KS     convert.DType = "q4_k_s"
	q4KM     convert.DType = "q4_k_m"
	q5KS     convert.DType = "q5_k_s"
	q5KM     convert.DType = "q5_k_m"
	iq2M     convert.DType = "iq2_m"
	iq3XS    convert.DType = "iq3_xs"
	iq3M     convert.DType = "iq3_m"
	mxfp4MoE convert.DType = "mxfp4_moe"
)

// mixes holds, for each of llama-quantize's mixes, the type of most matrices and llama.cpp's number for it.
var mixes = map[convert.DType]struct {
	base     convert.DType
	fileType int64
}{
	convert.Q4_0: {convert.Q4_0, 2}, convert.Q4_1: {convert.Q4_1, 3},
	convert.Q5_0: {convert.Q5_0, 8}, convert.Q5_1: {convert.Q5_1, 9},
	convert.Q2K: {convert.Q2K, 10}, q2KS: {convert.Q2K, 21},
	q3KS: {convert.Q3K, 11}, q3KM: {convert.Q3K, 12}, q3KL: {convert.Q3K, 13},
	q4KS: {convert.Q4K, 14}, q4KM: {convert.Q4K, 15},
	q5KS: {convert.Q5K, 16}, q5KM: {convert.Q5K, 17},
	convert.Q6K:   {convert.Q6K, 18},
	convert.IQ4NL: {convert.IQ4NL, 25}, convert.IQ4XS: {convert.IQ4XS, 30},
	convert.IQ3XXS: {convert.IQ3XXS, 23}, iq3XS: {convert.IQ3S, 22},
	convert.IQ3S: {convert.IQ3S, 26}, iq3M: {convert.IQ3S, 27},
	convert.IQ2XXS: {convert.IQ2XXS, 19}, convert.IQ2XS: {convert.IQ2XS, 20},
	convert.IQ2S: {convert.IQ2XS, 28}, iq2M: {convert.IQ2S, 29},
	convert.IQ1S: {convert.IQ1S, 24}, convert.IQ1M: {convert.IQ1M, 31},
	convert.TQ1_0: {convert.TQ1_0, 36}, convert.TQ2_0: {convert.TQ2_0, 37},
	convert.Q1_0: {convert.Q1_0, 40}, convert.Q2_0: {convert.Q2_0, 41},
	mxfp4MoE: {convert.MXFP4, 38},
}

// mediumMixes holds the types whose names llama-quantize takes for another mix.
var mediumMixes = map[convert.DType]convert.DType{convert.Q3K: q3KM, convert.Q4K: q4KM, convert.Q5K: q5KM}

// Mixes returns the names that [Retype] takes besides types.
func Mixes() []convert.DType {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(mixes)), isType)
}

func isType(name convert.DType) bool { return name.Kind() != convert.KindUnknown }

// MeansMix reports whether name stands for a mix in c. A name such as q4_0 is only
// a type unless c has an architecture, and weights under names that a mix can go by.
func MeansMix(name convert.DType, c *model.Container) bool {
	if _, known := mixes[cmp.Or(mediumMixes[name], name)]; !known || !isType(name) {
		return known
	}
	architecture := architectureOf(c.Metadata)
	quantized := func(t *model.Tensor) bool { return !spared(t, architecture) }
	return architecture != "" && slices.ContainsFunc(c.Tensors, quantized)
}

// SmallestType returns the type with the fewest bits in a mix. A type stands for itself.
func SmallestType(name convert.DType) convert.DType {
	if name == iq3XS {
		return convert.IQ3XXS
	}
	return cmp.Or(mixes[name].base, name)
}

// NeedsImportance reports whether llama-quantize refuses to give a tensor the type to
// without an importance matrix, when it has been asked for the type or mix plain.
func NeedsImportance(tensor string, to, plain convert.DType) bool {
	small := []convert.DType{convert.IQ1S, convert.IQ1M, convert.IQ2XXS, convert.IQ2XS, convert.IQ2S, convert.IQ3XXS}
	return (slices.Contains(small, to) || to == convert.Q2K && plain == q2KS) && !IsEmbeddingOrOutput(tensor)
}

// IsEmbeddingOrOutput reports whether a tensor is one of those that llama-imatrix does not measure by default.
func IsEmbeddingOrOutput(tensor string) bool {
	role := llamaRoles.of(tensor)
	return role == embedding || role == output
}

// mix chooses the types that llama-quantize does.
type mix struct {
	outline
	name, base convert.DType
	// weighed says that there is an importance matrix.
	weighed bool
}

func (m *mix) is(names ...convert.DType) bool { return slices.Contains(names, m.name) }

// belowThreeBits reports whether the mix is one of the iq1 and iq2 ones, which have rules of their own.
func (m *mix) belowThreeBits() bool {
	return m.is(convert.IQ1S, convert.IQ1M, convert.IQ2XXS, convert.IQ2XS, convert.IQ2S, iq2M)
}

// keptAt8Bits holds the matrices that no mix narrows further in one architecture.
var keptAt8Bits = map[string]*regexp.Regexp{
	"glm5-next":  regexp.MustCompile(`attn_q_[ab]|nextn\.eh_proj`),
	"muse-spark": regexp.MustCompile(`ffn_latent|attn_gate\.weight`),
}

var expertNames = regexp.MustCompile(`_(ch)?exps\.`)

// typeOf returns the type of a matrix that is not spared, whether or not its rows fit.
func (m *mix) typeOf(t *model.Tensor) convert.DType {
	if isDiffusion(m.architecture) {
		return m.diffusionType(t)
	}
	if names := keptAt8Bits[m.architecture]; names != nil && names.MatchString(t.Name) {
		return convert.Q8_0
	}
	role, place := m.roleOf(t.Name), m.places[t]
	switch {
	case m.is(mxfp4MoE) && expertNames.MatchString(t.Name):
		return convert.MXFP4
	case m.is(mxfp4MoE):
		return convert.Q8_0
	case role == output, role == embedding && m.tied:
		return m.outputType(t)
	case role == embedding:
		return m.embeddingType()
	case m.belowThreeBits():
		return m.typeBelowThreeBits(role, place)
	case m.experts == 8 && (role == value || role == key):
		return convert.Q8_0 // Beside the experts these are small, so more bits cost little.
	case role == value:
		return m.valueType(place)
	case role == down && m.architecture == "falcon":
		return m.falconDownType(place)
	case role == down:
		return m.downType(place)
	case role == attentionOutput:
		return m.attentionOutputType()
	case (role == query || role == key) && m.is(convert.IQ3XXS):
		return convert.IQ2S
	case m.is(iq3XS) && (role == query || role == key || (role == gate || role == up) && !place.outer()):
		return convert.IQ3XXS
	}
	return m.base
}

func (m *mix) outputType(t *model.Tensor) convert.DType {
	switch {
	case m.architecture == "falcon", !fits(t, m.base):
		return convert.Q8_0
	case m.belowThreeBits(), m.is(convert.IQ3XXS):
		return convert.Q5K
	}
	return convert.Q6K
}

func (m *mix) embeddingType() convert.DType {
	switch {
	case m.is(convert.IQ2S, iq2M, convert.IQ3XXS):
		return convert.IQ3S
	case m.belowThreeBits():
		return convert.Q2K
	case m.is(convert.TQ1_0, convert.TQ2_0, convert.Q2_0):
		return convert.Q4K
	}
	return m.base
}

func (m *mix) typeBelowThreeBits(role role, p place) convert.DType {
	larger := m.is(convert.IQ2S, iq2M)
	favoured := role == value || role == down && p.ordinal < p.count/8
	switch {
	case role == value && (m.queriesPerKey >= 4 || m.experts >= 4), role == key && m.experts == 8:
		return convert.Q4K
	case role == attentionOutput && m.experts == 8:
		return convert.Q5K
	case larger && (favoured || role == attentionOutput):
		return convert.IQ3S
	case favoured:
		return convert.Q2K
	case role == attentionOutput && m.is(convert.IQ1S, convert.IQ1M):
		return convert.IQ2XXS
	}
	return m.base
}

func (m *mix) valueType(p place) convert.DType {
	chosen, shared := m.base, m.queriesPerKey >= 4
	switch {
	case m.is(q4KM, q5KM) && p.favoured():
		chosen = convert.Q6K
	case m.is(q3KL), m.is(q3KM) && p.index < 2, m.is(q4KS) && p.index < 4, shared && m.is(convert.IQ4NL, convert.IQ4XS):
		chosen = convert.Q5K
	case m.is(q3KM, iq3M), shared && m.is(convert.Q2K, q2KS, convert.IQ3XXS, iq3XS, convert.IQ3S):
		chosen = convert.Q4K
	case m.is(convert.Q2K):
		chosen = convert.Q3K
	case m.is(convert.IQ3XXS) && !m.weighed:
		chosen = convert.IQ3S
	}
	if m.is70B && (chosen == convert.Q3K || chosen == convert.Q4K) {
		return convert.Q5K
	}
	return chosen
}

func (m *mix) downType(p place) convert.DType {
	early := p.index < p.count/8
	switch {
	case m.is(q4KM, q5KM) && p.favoured():
		return convert.Q6K
	case m.is(q3KL), m.is(q3KM) && p.index < p.count/16,
		early && (m.is(q4KS) || m.is(convert.IQ4NL, convert.IQ4XS) && !m.weighed):
		return convert.Q5K
	case m.is(q3KM), m.is(iq3M) && m.experts == 8 && p.favoured(),
		early && (m.is(q2KS, iq3M) || m.is(convert.IQ3XXS) && !m.weighed):
		return convert.Q4K
	case m.is(convert.Q2K), m.is(convert.IQ3XXS) && !m.weighed:
		return convert.Q3K
	case m.is(convert.Q4_0) && early && m.weighed:
		return convert.Q4_1
	case m.is(convert.Q5_0) && early && m.weighed:
		return convert.Q5_1
	}
	return m.base
}

func (m *mix) falconDownType(p place) convert.DType {
	switch {
	case m.is(q4KS), m.is(q3KM) && !p.favoured():
		return m.base
	case m.is(q3KL):
		return convert.Q4K
	case m.is(q4KM) && p.index >= p.count/16 && p.favoured():
		return convert.Q5K
	}
	return m.downType(p)
}

func (m *mix) attentionOutputType() convert.DType {
	switch {
	case m.architecture == "falcon":
		if m.is(q3KL) {
			return convert.Q4K
		}
	case m.experts == 8:
		if m.is(convert.Q2K, q3KS, q3KM, q4KS, q4KM,
			convert.IQ3XXS, iq3XS, convert.IQ3S, iq3M, convert.IQ4NL, convert.IQ4XS) {
			return convert.Q5K
		}
	case m.is(convert.Q2K):
		return convert.Q3K
	case m.is(convert.IQ3XXS):
		return convert.IQ3S
	case m.is(q3KM, iq3M):
		return convert.Q4K
	case m.is(q3KL):
		return convert.Q5K
	}
	return m.base
}
