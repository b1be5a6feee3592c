package spelling

const (
	pixtralLayer  = "vision_tower.transformer.layers.#."
	projectorBias = "multimodal_projector_bias"
	// rowBreak is the embedding that llama.cpp puts after each row of an image.
	rowBreak = "v.token_embd.img_break"
)

var pixtralTower = &tower{
	projector: "pixtral", mean: clipMean, deviation: clipDeviation,
	outer: []string{mergeSizeKey, projectorBias, "projector_hidden_act", "vision_feature_layer"},
	processor: func(t *translation) values {
		return values{
			"image_processor_type": "PixtralImageProcessor", "patch_size": patch(t), mergeSizeKey: mergeSide(t),
			"size": values{"longest_edge": imageSide(t)},
		}
	},
	family: family{
		defaults: values{
			"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
			"image_size": 1024, "patch_size": 16, "hidden_act": "gelu", mergeSizeKey: 2,
		},
		settings: all(towerDimensions, count("image_size", "image_size"), count(mergeSizeKey, mergeSizeKey),
			towerRope(10000), towerActivation("hidden_act", "gelu"), keyOnly("attention.layer_norm_epsilon", 1e-5),
			gelu("projector_hidden_act", "gelu"), fixed("vision_feature_layer", int64(-1)),
			setting{toConfig: func(t *translation) { t.config.Set(projectorBias, hasTensor("mm.1.bias")(t)) }}),
		modules: join(
			weight("vision_tower.patch_conv", "v.patch_embd", hidden, colours, patch, patch).with(wide),
			weight("vision_tower.ln_pre", "v.pre_ln", hidden),
			weight(pixtralLayer+"attention_norm", "v.blk.#.ln1", hidden),
			weight(pixtralLayer+"ffn_norm", "v.blk.#.ln2", hidden),
			towerAttention(pixtralLayer+"attention.", [4]string{"q_proj", "k_proj", "v_proj", "o_proj"}, rotated),
			towerMLP(pixtralLayer+"feed_forward.", "gate_proj", "up_proj", "down_proj"),
			weight("multi_modal_projector.norm", "mm.input_norm", hidden),
			weight("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", hidden, mergedWidth).
				with(wide),
			join(
				weight("multi_modal_projector.linear_1", "mm.1", textWidth, hidden),
				weight("multi_modal_projector.linear_2", "mm.2", textWidth, textWidth),
			).biased(projectorBias),
		),
	},
}
