package gguf

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"ztfs/formats/model"
)

// A role is what a matrix does in its model, as far as mixes care.
type role uint8

const (
	otherRole role = iota
	embedding
	output
	query
	key
	value
	// fusedAttention is told from value only in a diffusion model.
	fusedAttention
	attentionOutput
	up
	gate
	down
)

// roleNames gives roles by name. The first match wins.
type roleNames []struct {
	role  role
	names *regexp.Regexp
}

func (roles roleNames) of(name string) role {
	for _, candidate := range roles {
		if candidate.names.MatchString(name) {
			return candidate.role
		}
	}
	return otherRole
}

var llamaRoles = roleNames{
	{output, regexp.MustCompile(`^output\.weight$`)},
	{embedding, regexp.MustCompile(`^(per_layer_)?token_embd\.weight$`)},
	{value, regexp.MustCompile(`attn_(v|qkv|qkv_gate|kv_b)\.weight`)},
	{key, regexp.MustCompile(`attn_k\.weight`)},
	{query, regexp.MustCompile(`attn_q\.weight`)},
	{attentionOutput, regexp.MustCompile(`attn_output\.weight`)},
	{up, regexp.MustCompile(`ffn_up`)},
	{gate, regexp.MustCompile(`ffn_gate`)},
	{down, regexp.MustCompile(`ffn_down`)},
}

// A place is where a tensor stands among those of its role.
type place struct {
	// ordinal counts tensors from the first layer. index is the same, but is the
	// layer for the feed-forward matrices of a model with experts, where a layer may have several.
	ordinal, index, count int64
}

// outer reports whether the place is in the first or last eighth.
func (p place) outer() bool { return p.index < p.count/8 || p.index >= 7*p.count/8 }

// favoured reports whether the place is an outer one, or every third of the rest.
func (p place) favoured() bool { return p.outer() || (p.index-p.count/8)%3 == 2 }

// An outline is what a mix needs to know of a model.
type outline struct {
	architecture           string
	experts, queriesPerKey int64
	// tied says that the embeddings are also the output matrix.
	tied  bool
	is70B bool
	// places has the tensors that are not spared.
	places map[*model.Tensor]place
}

func outlineOf(c *model.Container) outline {
	architecture, keys := architectureOf(c.Metadata), typeKeys(c.Metadata)
	number := func(key string) int64 {
		setting := keys.Get(architecture + key)
		if byLayer, ok := setting.([]any); ok && len(byLayer) > 0 {
			setting = byLayer[0]
		}
		n, _ := setting.(int64)
		return n
	}
	o := outline{architecture: architecture, experts: number(".expert_count"), places: map[*model.Tensor]place{}}
	o.tied = !slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return t.Name == "output.weight" })
	if keyHeads := number(".attention.head_count_kv"); keyHeads > 0 {
		o.queriesPerKey = number(".attention.head_count") / keyHeads
	}
	layers := number(".block_count")
	switch architecture {
	case "llama", "llama-embed": // With as many key heads as query heads, it is the older 65B.
		o.is70B = layers == 80 && o.queriesPerKey > 1
	case "qwen2", "deci", "olmo":
		o.is70B = layers == 80
	case "jais2":
		o.is70B = layers == 68
	}
	o.place(c.Tensors, layers)
	return o
}

func (o *outline) roleOf(name string) role {
	if isDiffusion(o.architecture) {
		return diffusionRoles.of(name)
	}
	return llamaRoles.of(name)
}

func (o *outline) place(tensors []*model.Tensor, layers int64) {
	byRole := map[role][]*model.Tensor{}
	for _, t := range tensors {
		if role := o.roleOf(t.Name); !spared(t, o.architecture) {
			byRole[role] = append(byRole[role], t)
		}
	}
	for role, tensors := range byRole {
		slices.SortFunc(tensors, func(a, b *model.Tensor) int {
			return cmp.Or(cmp.Compare(layerOf(a), layerOf(b)), cmp.Compare(a.Name, b.Name))
		})
		for i, t := range tensors {
			p := place{ordinal: int64(i), index: int64(i), count: layers}
			if role == value {
				p.count = int64(len(tensors))
			} else if o.experts > 1 {
				p.index = layerOf(t)
			}
			o.places[t] = p
		}
	}
}

func layerOf(t *model.Tensor) int64 {
	layer := int64(-1)
	_, _ = fmt.Sscanf(t.Name, "blk.%d.", &layer) // A tensor of no layer comes first.
	return layer
}
