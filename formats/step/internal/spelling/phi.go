package spelling

var phi3 = &family{
	modelType: "phi3", class: "Phi3ForCausalLM", architecture: "phi3", partialRotary: true,
	defaults: values{"max_position_embeddings": 4096, trainedSetting: 4096, "rms_norm_eps": 1e-5, "vocab_size": 32064},
	settings: all(decoder, silu, evenHeads, ignoredWindow, countOrElse(trainedSetting, trainedKey, positions),
		rope(longRope)),
	modules: join(frame, weight("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", fusedRows, hidden), attended,
		fusedMLP),
}

var phi2 = &family{
	modelType: "phi", class: "PhiForCausalLM", architecture: "phi2", partialRotary: true,
	defaults: values{"layer_norm_eps": 1e-5, partialSetting: 0.5},
	settings: all(layerNormDecoder("layer_norm_eps"), gelu("hidden_act", "gelu_new"), assumed("qk_layernorm", false),
		rope()),
	modules: join(embeddings, join(
		output.with(headRequired), weight("final_layernorm", "output_norm", hidden), attentionNorm, query, key, value,
		weight("layers.#.self_attn.dense", "blk.#.attn_output", hidden, hidden),
		feedForward("mlp", projections{"", "fc1", "fc2"}, "", inner),
	).biased(always)),
}
