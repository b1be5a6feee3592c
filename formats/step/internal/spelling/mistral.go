package spelling

import "strings"

// A Mistral without a sliding window is a Llama, and comes back as one from llama.cpp's converter.
var mistral = &family{
	modelType: "mistral", aliases: []string{"ministral"}, class: "MistralForCausalLM", architecture: "llama",
	markedBy: hasKey(windowKey),
	defaults: values{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-6, "sliding_window": 4096,
		"vocab_size": 32000,
	},
	settings: all(decoder, silu, ignoredWindow, ignoredPattern, llamaRope),
	modules:  join(frame, rotatedAttention, mlp),
}

var mixtral = &family{
	modelType: "mixtral", class: "MixtralForCausalLM", architecture: "llama",
	markedBy: positive(expertsKey),
	defaults: values{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
		"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2,
	},
	settings: all(decoder, silu, ignoredWindow, llamaRope, expertCounts("num_local_experts", "num_experts_per_tok")),
	respell:  strings.NewReplacer(".mlp.", ".block_sparse_moe."),
	modules:  join(frame, rotatedAttention, mixture("block_sparse_moe", mixtralNames, inner)),
}

// queryTemperature sharpens attention as the text grows past the trained context.
var queryTemperature = setting{
	toGGUF: func(t *translation) {
		parameters := t.ropeParameters()
		t.keys.Set(t.key("attention.temperature_scale"), parameters.NumberOr(temperatureSetting, 0))
		t.keys.Set(t.key(trainedKey), parameters.CountOr(trainedSetting, positions(t)))
	},
	toConfig: func(t *translation) {
		t.addRopeParameter(temperatureSetting, t.keys.NumberOr(t.key("attention.temperature_scale"), 0))
		t.addRopeParameter(trainedSetting, countOr(trainedKey, positions)(t))
	},
}

var ministral3 = &family{
	modelType: "ministral3", class: "Ministral3ForCausalLM", architecture: "mistral3",
	defaults: values{
		"head_dim": 128, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
		"rope_parameters": unstatedRope,
	},
	settings: all(decoder, silu, ignoredWindow, rope(linear, mistralYarn), queryTemperature),
	modules:  join(frame, rotatedAttention, mlp),
}
