package spelling

var phi3 = &family{
	modelType: "phi3", class: "Phi3ForCausalLM", architecture: "phi3", partialRotary: true,
	defaults: values{"max_position_embeddings": 4096, trainedSetting: 4096, "rms_norm_eps": 1e-5, "vocab_size": 32064},
	settings: all(decoder, silu, evenHeads, ignoredWindow, countOrElse(trainedSetting, trainedKey, positions),
		rope(longRope)),
	modules: join(frame, weight("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", fusedRows, hidden), attended, fusedMLP),
}
