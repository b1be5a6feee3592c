package spelling

import "ztfs/formats/model"

const convolutionKey = "shortconv.l_cache"

var lfm2Settings = all(dimensions, rmsEpsilon("norm_eps"), causal(true), evenHeads, rope(),
	formerly(model.TieKey, "tie_embedding"), count("conv_L_cache", convolutionKey), assumed("conv_bias", false),
	byLayer(recurrent, named(typesKey, "conv", fullLayer, inverse(among("full_attn_idxs", allLayers))),
		zeroIn(keyHeadsKey)),
	inert("full_attn_idxs", "block_dim", "block_norm_eps", "block_mlp_init_scale", "block_out_init_scale",
		"block_use_swiglu",
		"block_use_xavier_init", "conv_dim", "conv_dim_out", "conv_use_xavier_init", "num_heads", "use_pos_enc"),
)

// adjustedInnerSize is the width that transformers works out from the stated one.
var adjustedInnerSize = all(formerly("intermediate_size", "block_ff_dim"), innerSize, setting{
	toGGUF: func(t *translation) {
		if !t.config.Flag("block_auto_adjust_ff_dim", true) {
			return
		}
		width := 2 * inner(t) / 3
		if t.config.Has("block_ffn_dim_multiplier") {
			step := t.config.Count("block_multiple_of")
			width = (int64(t.config.Number("block_ffn_dim_multiplier")*float64(width)) + step - 1) / step * step
		}
		t.keys.Set(t.key(innerKey), width)
	},
	toConfig: func(t *translation) { t.config.Set("block_auto_adjust_ff_dim", false) },
})

var (
	lfm2Modules = join(ends, weight("embedding_norm", "token_embd_norm", hidden),
		layerNorm("operator_norm", "attn_norm"), layerNorm("ffn_norm", "ffn_norm"),
		join(
			query, key, value, weight("layers.#.self_attn.out_proj", "blk.#.attn_output", hidden, hidden),
			queryKeyNorms("q_layernorm", "k_layernorm", head, head),
		).only(not(in(recurrent))),
		join(
			convolution("layers.#.conv.conv", "blk.#.shortconv.conv", hidden, countOf(convolutionKey)),
			weight("layers.#.conv.in_proj", "blk.#.shortconv.in_proj", times(constant(3), hidden), hidden),
			weight("layers.#.conv.out_proj", "blk.#.shortconv.out_proj", hidden, hidden),
		).only(in(recurrent)),
		feedForward("feed_forward", mixtralNames, "", inner).only(not(in(routed))),
	)
	lfm2Defaults = values{
		"num_key_value_heads": 8, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3, model.TieKey: true,
		"block_multiple_of": 256, "block_ffn_dim_multiplier": 1.0, "num_dense_layers": 2,
	}
)

var lfm2 = &family{
	modelType: "lfm2", class: "Lfm2ForCausalLM", architecture: "lfm2",
	defaults: lfm2Defaults,
	settings: all(lfm2Settings, adjustedInnerSize),
	modules:  lfm2Modules,
}

var lfm2MoE = &family{
	modelType: "lfm2_moe", class: "Lfm2MoeForCausalLM", architecture: "lfm2moe",
	defaults: lfm2Defaults,
	settings: all(lfm2Settings, innerSize, expertCounts("num_experts", "num_experts_per_tok"), expertSize,
		sigmoidRouter,
		byLayer(routed, after("num_dense_layers"), leadingDense),
		assumed("use_expert_bias", true), assumed("norm_topk_prob", true), assumed("routed_scaling_factor", 1.0)),
	modules: join(lfm2Modules,
		join(mixture("feed_forward", mixtralNames, expertInner),
			choiceBias("feed_forward.expert_bias")).only(in(routed))),
}
