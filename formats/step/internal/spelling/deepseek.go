package spelling

// DeepSeek's experts, which other families have taken over.
var (
	sharedCount   = countOr("expert_shared_count", constant(0))
	routedExperts = all(expertCounts("n_routed_experts", "num_experts_per_tok"), expertSize,
		countOrNone("n_shared_experts", "expert_shared_count"), routerWeights, noDrafts,
		assumed("moe_layer_freq", 1.0), unread(sharedInnerKey), inert("ep_size", "seq_aux"))
	denseFirst    = byLayer(routed, after("first_k_dense_replace"), leadingDense)
	biasedRouting = all(sigmoidRouter, expertGroups, assumed("topk_method", "noaux_tc"))

	sharedMixture = join(
		mlp.only(not(in(routed))),
		mixture("mlp", usualNames, expertInner).only(in(routed)),
		feedForward("mlp.shared_experts", usualNames, "_shexp", times(sharedCount, expertInner)).
			only(in(routed), positive("expert_shared_count")),
	)
	biasedMixture = join(sharedMixture, choiceBias("mlp.gate.e_score_correction_bias").only(in(routed)))
)

// noDrafts says that the model comes back without its draft layers.
var noDrafts = setting{toConfig: func(t *translation) { t.config.Set("num_nextn_predict_layers", 0) }}

// In latent attention, keys and values are expanded from one short vector. llama.cpp attends on that vector itself,
// so its keys give that one's length. Older GGUFs have the heads' own lengths there, and the expansion in one piece.
const (
	queryRankKey = "attention.q_lora_rank"
	absorbedKey  = "attention.key_length_mla"
)

var (
	latent      = countOf("attention.kv_lora_rank")
	latentKey   = countOr(absorbedKey, head)
	latentValue = countOr("attention.value_length_mla", countOf("attention.value_length"))
	plainPart   = minus(latentKey, rotaryPart)
)

// isLite is how llama.cpp tells the models whose queries have no low-rank form.
func isLite(t *translation) bool {
	blocks := countOf(blocksKey)(t)
	return blocks == 26 || blocks == 27 || blocks == 48 && t.keys.CountOr(t.key("vocab_size"), 0) == 128256
}

func queryRank(t *translation) int64 {
	if t.fromGGUF && isLite(t) {
		return 0
	}
	return t.keys.CountOr(t.key(queryRankKey), 0)
}

func lowRankQuery(t *translation) bool { return queryRank(t) > 0 }

var latentLengths = setting{
	toGGUF: func(t *translation) {
		rotated := t.config.Count("qk_rope_head_dim")
		t.keys.Set(t.key(keyHeadsKey), 1)
		t.keys.Set(t.key("attention.key_length"), latent(t)+rotated)
		t.keys.Set(t.key("attention.value_length"), latent(t))
		t.keys.Set(t.key(absorbedKey), t.config.Count("qk_nope_head_dim")+rotated)
		t.keys.Set(t.key("attention.value_length_mla"), t.config.Count("v_head_dim"))
		t.keys.Set(t.key(queryRankKey), t.config.CountOr("q_lora_rank", 0))
		t.keys.Set(t.key("vocab_size"), vocabulary(t))
		if isLite(t) && lowRankQuery(t) {
			t.cannot(t.config, "q_lora_rank", "llama.cpp takes a model of %d layers to have none", layers(t))
		}
	},
	toConfig: func(t *translation) {
		t.keys.Ignore(t.key(keyHeadsKey), t.key(queryRankKey))
		t.config.Set("num_key_value_heads", heads(t))
		t.config.Set("qk_rope_head_dim", rotaryPart(t))
		t.config.Set("qk_nope_head_dim", plainPart(t))
		t.config.Set("v_head_dim", latentValue(t))
		t.keys.Ignore(t.key("attention.key_length"), t.key("attention.value_length"))
		t.config.Set("q_lora_rank", nil)
		if lowRankQuery(t) {
			t.config.Set("q_lora_rank", queryRank(t))
		}
	},
}

var latentSettings = all(layerCount("num_hidden_layers"), count("max_position_embeddings", "context_length"),
	count("hidden_size", "embedding_length"), count("num_attention_heads", "attention.head_count"), innerSize,
	count("kv_lora_rank", "attention.kv_lora_rank"), latentLengths, rmsEpsilon("rms_norm_eps"), causal(true), silu,
	unbiased, assumed("mlp_bias", false), assumed("rope_interleave", true), rope(deepseekYarn), routedExperts,
	demand(positive("expert_shared_count"), "n_shared_experts", "at least one"),
	inert("num_key_value_heads", "head_dim", "qk_head_dim"),
)

var expansionRows = times(heads, plus(plainPart, latentValue))

var latentAttention = join(
	weight("layers.#.self_attn.q_proj", "blk.#.attn_q", times(heads, latentKey), hidden).only(not(lowRankQuery)),
	join(
		weight("layers.#.self_attn.q_a_proj", "blk.#.attn_q_a", queryRank, hidden),
		weight("layers.#.self_attn.q_a_layernorm", "blk.#.attn_q_a_norm", queryRank),
		weight("layers.#.self_attn.q_b_proj", "blk.#.attn_q_b", times(heads, latentKey), queryRank),
	).only(lowRankQuery),
	weight("layers.#.self_attn.kv_a_proj_with_mqa", "blk.#.attn_kv_a_mqa", plus(latent, rotaryPart), hidden),
	weight("layers.#.self_attn.kv_a_layernorm", "blk.#.attn_kv_a_norm", latent),
	weight("layers.#.self_attn.kv_b_proj", "blk.#.attn_kv_b", expansionRows, latent).only(not(hasKey(absorbedKey))),
	weight("layers.#.self_attn.kv_b_proj", "", expansionRows, latent).only(hasKey(absorbedKey)).cut(heads,
		part("blk.#.attn_k_b", heads, latent, plainPart).with(transposed),
		part("blk.#.attn_v_b", heads, latentValue, latent)),
	weight("layers.#.self_attn.o_proj", "blk.#.attn_output", hidden, times(heads, latentValue)),
)

func hasSoftmaxRouter(t *translation) bool {
	return !hasTensor("exp_probs_b.bias")(t) && t.keys.CountOr(t.key(gatingKey), softmaxGating) == softmaxGating
}

var deepseekV2 = &family{
	modelType: "deepseek_v2", class: "DeepseekV2ForCausalLM", architecture: "deepseek2",
	markedBy: hasSoftmaxRouter, rotaryHead: configured("qk_rope_head_dim"),
	defaults: values{"rms_norm_eps": 1e-6, "q_lora_rank": 1536, "routed_scaling_factor": 1},
	// llama.cpp ranks groups of experts only as DeepSeek-V3 does.
	settings: all(latentSettings, denseFirst, derived(gatingKey, constant(softmaxGating)),
		assumed("scoring_func", "softmax"),
		assumed("norm_topk_prob", false), fixed("topk_method", "greedy"), inert("n_group", "topk_group"),
		derived(groupsKey, one).back(), unread("expert_group_used_count"),
		setting{toConfig: func(t *translation) {
			if key := t.key("expert_weights_norm"); t.keys.Flag(key, false) {
				t.cannot(t.keys, key, "transformers' deepseek_v2 does not norm its experts' weights")
			}
		}}),
	modules: join(frame, latentAttention, sharedMixture),
}

// statedGating refuses a router with a bias that llama.cpp would run with a softmax. It knows GLM's by its size.
var statedGating = setting{toConfig: func(t *translation) {
	blocks := countOf(blocksKey)(t)
	isGLM := (blocks == 47 || blocks == 48) && t.keys.CountOr(t.key("vocab_size"), 0) == 154880
	if !hasKey(gatingKey)(t) && !isGLM {
		t.cannot(t.keys, t.key(gatingKey), "transformers' deepseek_v3 runs only with 2, the sigmoid")
	}
}}

var deepseekV3 = &family{
	modelType: "deepseek_v3", class: "DeepseekV3ForCausalLM", architecture: "deepseek2",
	rotaryHead: configured("qk_rope_head_dim"),
	defaults: values{
		"rms_norm_eps": 1e-6, "q_lora_rank": 1536, "routed_scaling_factor": 2.5, "norm_topk_prob": true, "n_group": 8,
		"topk_group": 4, "n_shared_experts": 1, "first_k_dense_replace": 3, "num_mtp_layers": 1,
	},
	settings: all(latentSettings, denseFirst, biasedRouting, statedGating),
	modules:  join(frame, latentAttention, biasedMixture),
}

var dots1 = &family{
	modelType: "dots1", class: "Dots1ForCausalLM", architecture: "dots1",
	defaults: values{"num_key_value_heads": 32, "rms_norm_eps": 1e-6, "routed_scaling_factor": 1,
		"max_window_layers": 62},
	settings: all(decoder, silu, ungrouped, unbiased, rope(linear, yarn), routedExperts, denseFirst, biasedRouting,
		byLayer(windowed, slidingTypes(after("max_window_layers")), noLayers), inert("sliding_window")),
	modules: join(untiedFrame, attention, headNorms, biasedMixture),
}
