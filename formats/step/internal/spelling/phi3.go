package spelling

import "slices"

var phi3 = &family{
	modelType: "phi3", class: "Phi3ForCausalLM", architecture: "phi3", partialRotary: true,
	defaults: map[string]any{"max_position_embeddings": 4096, trainedSetting: 4096, "rms_norm_eps": 1e-5, "vocab_size": 32064},
	settings: extend(decoder, silu, evenHeads, noExperts, ignoredWindow,
		countOrElse(trainedSetting, trainedKey, positions), rope(longRope)),
	prefix: "model.", unused: frequencies,
	modules: slices.Concat(frame, []module{
		matrix("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", fusedRows, hidden), attended,
		matrix("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", times(constant(2), inner), hidden), down,
	}),
}
