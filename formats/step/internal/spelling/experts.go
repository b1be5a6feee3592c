package spelling

import (
	"slices"

	"ztfs/formats/step/internal/spelling/fields"
)

const (
	expertsKey     = "expert_count"
	sharedInnerKey = "expert_shared_feed_forward_length"
	gatingKey      = "expert_gating_func"
	groupsKey      = "expert_group_count"
	expertInnerKey = "expert_feed_forward_length"
)

var (
	experts     = countOf(expertsKey)
	expertInner = countOf(expertInnerKey)
	sharedInner = countOr(sharedInnerKey, inner)
)

// expertCounts are how many experts there are, and how many a token uses. The first name is the one written.
func expertCounts(config, used string) setting {
	return all(setting{
		toGGUF: func(t *translation) {
			// transformers 5 saves the count under either name, whichever the family had before.
			name := config
			for _, other := range []string{"num_experts", "num_local_experts"} {
				if other != config && t.config.Has(other) {
					name = other
				}
			}
			t.config.Ignore(config)
			t.keys.Set(t.key(expertsKey), t.config.Count(name))
		},
		toConfig: count(config, expertsKey).toConfig,
	}, count(used, "expert_used_count"))
}

var (
	expertSize = count("moe_intermediate_size", expertInnerKey)
	// spareInnerSize is intermediate_size where every layer has experts, so that either side may lack it.
	spareInnerSize = countOrElse("intermediate_size", innerKey, expertInner)
	// sigmoidRouter scores each expert on its own, where the usual router takes a softmax.
	sigmoidRouter = all(derived(gatingKey, constant(sigmoidGating)), assumed("scoring_func", "sigmoid"))
	routerWeights = all(flag("norm_topk_prob", "expert_weights_norm"),
		numberOr("routed_scaling_factor", "expert_weights_scale", 1))
	leadingDense = after("leading_dense_block_count")
)

const softmaxGating, sigmoidGating = 1, 2

// expertGroups lets a token choose only among the best groups of experts. llama.cpp aborts if that is all of them.
var expertGroups = setting{
	toGGUF: func(t *translation) {
		if groups, used := t.config.CountOr("n_group", 1), t.config.CountOr("topk_group", 1); used < groups {
			t.keys.Set(t.key(groupsKey), groups)
			t.keys.Set(t.key("expert_group_used_count"), used)
		}
	},
	toConfig: all(countOrElse("n_group", groupsKey, one),
		countOrElse("topk_group", "expert_group_used_count", one)).toConfig,
}

// sparseSteps is Qwen's way to place experts: in every n-th layer, except those that are listed.
var sparseSteps = pattern{
	read: func(t *translation, s side) []bool {
		step, dense := s.CountOr("decoder_sparse_step", 1), s.Counts("mlp_only_layers")
		return perLayer(t, func(layer int) bool {
			return int64(layer+1)%step == 0 && !slices.Contains(dense, int64(layer))
		})
	},
	write: func(t *translation, s side, has []bool) {
		s.Set("decoder_sparse_step", 1)
		s.Set("mlp_only_layers", fields.List(indices(perLayer(t, func(layer int) bool { return !has[layer] }))))
	},
}

// projections are transformers' names for the gate, up and down of an MLP. One without a gate has "" for it.
type projections [3]string

var (
	usualNames   = projections{"gate_proj", "up_proj", "down_proj"}
	ungatedNames = projections{"", "up_proj", "down_proj"}
	mixtralNames = projections{"w1", "w3", "w2"}
)

// feedForward returns an MLP in a layer's block. kind ends its names in GGUF: "", "_exps" or "_shexp".
func feedForward(block string, names projections, kind string, inner size) modules {
	block = "layers.#." + block + "."
	list := join(
		weight(block+names[0], "blk.#.ffn_gate"+kind, inner, hidden),
		weight(block+names[1], "blk.#.ffn_up"+kind, inner, hidden),
		weight(block+names[2], "blk.#.ffn_down"+kind, hidden, inner),
	)
	if names[0] == "" {
		return list[1:]
	}
	return list
}

func router(torch string) modules {
	return weight("layers.#."+torch, "blk.#.ffn_gate_inp", experts, hidden).with(wide)
}

// mixture returns a router and its experts, which llama.cpp stacks.
func mixture(block string, names projections, inner size) modules {
	return join(router(block+".gate"), feedForward(block+".experts.*", names, "_exps", inner))
}

// choiceBias is added to the router's scores to choose experts, but not to weigh them.
func choiceBias(torch string) modules {
	return parameter("layers.#."+torch, "blk.#.exp_probs_b.bias", experts)
}

// gateAndUp is one tensor of transformers that holds both projections of each expert, in groups runs.
func gateAndUp(torch string, groups, inner size) modules {
	return parameter("layers.#."+torch, "", experts, twice(inner), hidden).cut(groups,
		part("blk.#.ffn_gate_exps.weight", experts, inner, hidden),
		part("blk.#.ffn_up_exps.weight", experts, inner, hidden))
}

// stackedDown is one tensor of transformers that holds each expert's down projection.
func stackedDown(torch string, inner size) modules {
	return parameter("layers.#."+torch, "blk.#.ffn_down_exps.weight", experts, hidden, inner)
}
