package gguf

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

// llama.cpp's mixes. They go where a type does, but no tensor has one.
const (
	q3KM convert.DType = "q3_k_m"
	q4KS convert.DType = "q4_k_s"
	q4KM convert.DType = "q4_k_m"
	q5KS convert.DType = "q5_k_s"
	q5KM convert.DType = "q5_k_m"
)

// Mixes returns the names that [Format]'s Retype takes besides types.
func Mixes() []convert.DType { return []convert.DType{q3KM, q4KS, q4KM, q5KS, q5KM} }

// baseTypes holds the type of most of a mix's matrices.
var baseTypes = map[convert.DType]convert.DType{
	q3KM: convert.Q3K, q4KS: convert.Q4K, q4KM: convert.Q4K, q5KS: convert.Q5K, q5KM: convert.Q5K,
}

var valueNames = regexp.MustCompile(`attn_(v|qkv|qkv_gate|kv_b)\.weight`)

// A place is which of its kind a tensor is, counted from the first layer.
type place struct{ index, count int64 }

// favoured reports whether the place is in the first or last eighth, or is every third of the rest.
func (p place) favoured() bool {
	return p.index < p.count/8 || p.index >= 7*p.count/8 || (p.index-p.count/8)%3 == 2
}

// mix chooses the types that llama-quantize does without an importance matrix.
type mix struct {
	name, base   convert.DType
	architecture string
	// tied says that the embeddings are also the output matrix.
	tied bool
	// Models of 70B and of eight experts have small attention matrices, so more bits there cost little.
	is70B, eightExperts bool
	// values and downs hold the places of the attention's value matrices, and of the feed-forward's last ones.
	values, downs map[*model.Tensor]place
}

// newMix returns nil if name is not that of a mix.
func newMix(c *model.Container, name convert.DType) *mix {
	if baseTypes[name] == "" {
		return nil
	}
	architecture, keys := architectureOf(c.Metadata), typeKeys(c.Metadata)
	number := func(key string) int64 {
		n, _ := keys.Get(architecture + key).(int64)
		return n
	}
	layers, experts := number(".block_count"), number(".expert_count")
	m := &mix{
		name: name, base: baseTypes[name], architecture: architecture, tied: true, eightExperts: experts == 8,
		values: map[*model.Tensor]place{}, downs: map[*model.Tensor]place{},
	}
	switch architecture {
	case "llama", "llama-embed": // With as many key heads as query heads, it is the older 65B.
		m.is70B = layers == 80 && !slices.Contains([]int64{0, number(".attention.head_count")}, number(".attention.head_count_kv"))
	case "qwen2", "deci", "olmo":
		m.is70B = layers == 80
	case "jais2":
		m.is70B = layers == 68
	}

	var values, downs []*model.Tensor
	for _, t := range c.Tensors {
		switch {
		case t.Name == "output.weight":
			m.tied = false
		case valueNames.MatchString(t.Name):
			values = append(values, t)
		case strings.Contains(t.Name, "ffn_down"):
			downs = append(downs, t)
		}
	}
	for i, t := range m.inOrder(values) {
		m.values[t] = place{int64(i), int64(len(values))}
	}
	for i, t := range m.inOrder(downs) {
		if m.downs[t] = (place{int64(i), layers}); experts > 1 { // A layer may have several.
			m.downs[t] = place{layerOf(t), layers}
		}
	}
	return m
}

// inOrder returns the tensors that are not spared, by layer and then by name.
func (m *mix) inOrder(tensors []*model.Tensor) []*model.Tensor {
	tensors = slices.DeleteFunc(slices.Clone(tensors), func(t *model.Tensor) bool { return spared(t, m.architecture) })
	slices.SortFunc(tensors, func(a, b *model.Tensor) int {
		return cmp.Or(cmp.Compare(layerOf(a), layerOf(b)), cmp.Compare(a.Name, b.Name))
	})
	return tensors
}

func layerOf(t *model.Tensor) int64 {
	layer := int64(-1)
	_, _ = fmt.Sscanf(t.Name, "blk.%d.", &layer) // A tensor of no layer comes first.
	return layer
}

// keptAt8Bits holds the matrices that no mix narrows further in one architecture.
var keptAt8Bits = map[string]*regexp.Regexp{
	"glm5-next":  regexp.MustCompile(`attn_q_[ab]|nextn\.eh_proj`),
	"muse-spark": regexp.MustCompile(`ffn_latent|attn_gate\.weight`),
}

// typeOf returns the type of a matrix that is not spared, whether or not its rows fit.
func (m *mix) typeOf(t *model.Tensor) convert.DType {
	if names := keptAt8Bits[m.architecture]; names != nil && names.MatchString(t.Name) {
		return convert.Q8_0
	}
	value, isValue := m.values[t]
	down, isDown := m.downs[t]
	isOutput := t.Name == "output.weight" || m.tied && (t.Name == "token_embd.weight" || t.Name == "per_layer_token_embd.weight")
	falcon := m.architecture == "falcon"
	switch {
	case isOutput && falcon, m.eightExperts && (isValue || strings.Contains(t.Name, "attn_k.weight")):
		return convert.Q8_0
	case isOutput:
		return convert.Q6K
	case isValue:
		return m.valueType(value)
	case isDown && falcon:
		return m.falconDownType(down)
	case isDown:
		return m.downType(down)
	case falcon || !strings.Contains(t.Name, "attn_output.weight"):
		return m.base
	case m.eightExperts:
		return convert.Q5K
	case m.name == q3KM:
		return convert.Q4K
	}
	return m.base
}

func (m *mix) valueType(p place) convert.DType {
	switch {
	case (m.name == q4KM || m.name == q5KM) && p.favoured():
		return convert.Q6K
	case m.is70B, m.name == q3KM && p.index < 2, m.name == q4KS && p.index < 4:
		return convert.Q5K
	case m.name == q3KM:
		return convert.Q4K
	}
	return m.base
}

func (m *mix) downType(p place) convert.DType {
	switch {
	case (m.name == q4KM || m.name == q5KM) && p.favoured():
		return convert.Q6K
	case m.name == q3KM && p.index < p.count/16, m.name == q4KS && p.index < p.count/8:
		return convert.Q5K
	case m.name == q3KM:
		return convert.Q4K
	}
	return m.base
}

func (m *mix) falconDownType(p place) convert.DType {
	switch {
	case m.name == q4KS, m.name == q3KM && !p.favoured():
		return m.base
	case m.name == q4KM && p.index >= p.count/16 && p.favoured():
		return convert.Q5K
	}
	return m.downType(p)
}
