package spelling

import (
	"math"
	"strings"
)

const ropeInUseKey = "rope.scaling.finetuned"

var graniteSettings = all(decoder, silu, rope(linear),
	numberOr("logits_scaling", "logit_scale", 1), numberOr("embedding_multiplier", "embedding_scale", 1),
	numberOr("residual_multiplier", "residual_scale", 1),
	setting{
		toGGUF: number("attention_multiplier", "attention.scale").toGGUF,
		toConfig: func(t *translation) {
			numberOr("attention_multiplier", "attention.scale", 1/math.Sqrt(float64(head(t)))).toConfig(t)
		},
	},
)

// alwaysRope refuses the key by which llama.cpp's Granites turn RoPE off.
var alwaysRope = setting{toConfig: func(t *translation) {
	if !t.keys.Flag(t.key(ropeInUseKey), true) {
		t.cannot(t.keys, t.key(ropeInUseKey), "transformers' %s always has RoPE", t.family.modelType)
	}
}}

var graniteDefaults = values{
	"rms_norm_eps": 1e-6, "logits_scaling": 1, "embedding_multiplier": 1, "residual_multiplier": 1,
	"attention_multiplier": 1,
}

var granite = &family{
	modelType: "granite", class: "GraniteForCausalLM", architecture: "granite",
	defaults: graniteDefaults,
	settings: all(graniteSettings, alwaysRope, unread(sharedInnerKey)),
	modules:  llama.modules,
}

var (
	graniteExperts = join(router("block_sparse_moe.router.layer"),
		gateAndUp("block_sparse_moe.input_linear.weight", experts, inner),
		stackedDown("block_sparse_moe.output_linear.weight", inner))
	graniteNames = strings.NewReplacer("experts.gate_up_proj", "input_linear.weight",
		"experts.down_proj", "output_linear.weight", "router.weight", "router.layer.weight")
)

var graniteMoE = &family{
	modelType: "granitemoe", class: "GraniteMoeForCausalLM", architecture: "granitemoe",
	defaults: graniteDefaults,
	settings: all(graniteSettings, alwaysRope, expertCounts("num_local_experts", "num_experts_per_tok")),
	respell:  graniteNames,
	modules:  join(frame, rotatedAttention.biased("attention_bias"), graniteExperts),
}

// optionalRope is on only if config.json asks for it.
var optionalRope = setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key(ropeInUseKey), t.config.Text("position_embedding_type") == "rope")
	},
	toConfig: func(t *translation) {
		names := map[bool]string{true: "rope", false: "nope"}
		t.config.Set("position_embedding_type", names[t.keys.Flag(t.key(ropeInUseKey), true)])
	},
}

// optionalExperts lie beside a shared MLP. Without them, llama.cpp takes that for the layer's only one.
var optionalExperts = all(countOrNone("num_local_experts", expertsKey), setting{
	toGGUF: func(t *translation) {
		used, key := t.config.CountOr("num_experts_per_tok", 0), sharedInnerKey
		if !positive(expertsKey)(t) {
			used, key = 0, innerKey
		}
		t.keys.Set(t.key("expert_used_count"), used)
		t.keys.Set(t.key(key), t.config.Count("shared_intermediate_size"))
	},
	toConfig: func(t *translation) {
		t.config.Set("num_experts_per_tok", t.keys.CountOr(t.key("expert_used_count"), 0))
		t.config.Set("shared_intermediate_size", sharedInner(t))
	},
})

func graniteMLP(kind string) modules {
	return join(
		weight("layers.#.shared_mlp.input_linear", "", twice(sharedInner), hidden).cut(one,
			part("blk.#.ffn_gate"+kind, sharedInner, hidden), part("blk.#.ffn_up"+kind, sharedInner, hidden)),
		weight("layers.#.shared_mlp.output_linear", "blk.#.ffn_down"+kind, hidden, sharedInner),
	)
}

var graniteHybrid = &family{
	modelType: "granitemoehybrid", class: "GraniteMoeHybridForCausalLM", architecture: "granitehybrid",
	defaults: graniteDefaults,
	settings: all(graniteSettings, optionalRope, optionalExperts, unlimitedSteps,
		count("mamba_d_conv", kernelKey), count("mamba_d_state", stateKey), count("mamba_n_heads", stepRankKey),
		expansion("mamba_expand"), oneNormGroup("mamba_n_groups"), headLength("mamba_d_head").back(),
		assumed("mamba_conv_bias", true), assumed("mamba_proj_bias", false),
		inert("mamba_d_head", "normalization_function", "init_method"),
		byLayer(recurrent, named(typesKey, linearLayer, fullLayer, allLayers), zeroIn(keyHeadsKey))),
	respell: graniteNames,
	modules: join(frame,
		mamba2Layer("mamba").only(in(recurrent)), rotatedAttention.biased("attention_bias").only(not(in(recurrent))),
		join(graniteExperts, graniteMLP("_shexp")).only(positive(expertsKey)),
		graniteMLP("").only(not(positive(expertsKey)))),
}
