package spelling

import (
	"math"
	"regexp"
	"strings"
)

const poolKey = "projector.scale_factor"

// pooledTokens is what is left of an image's patches after squares of them are averaged.
var pooledTokens = setting{
	toGGUF: func(t *translation) {
		side := int64(math.Sqrt(float64(t.config.Count("mm_tokens_per_image"))))
		if imageSide(t)/patch(t)%side != 0 {
			t.config.Refuse("mm_tokens_per_image", "the patches must divide into as many squares")
		}
		t.keys.Set(t.key(poolKey), imageSide(t)/patch(t)/side)
	},
	toConfig: func(t *translation) { t.config.Set("mm_tokens_per_image", tokensPerImage(t)) },
}

var (
	pooledSide     = over(over(imageSide, patch), countOr(poolKey, constant(4)))
	tokensPerImage = times(pooledSide, pooledSide)
)

const encoderLayer = "vision_tower.encoder.layers.#."

var gemma3Tower = &tower{
	projector: "gemma3", mean: halves, deviation: halves, outer: []string{"mm_tokens_per_image"},
	processor: func(t *translation) values {
		return values{
			"image_processor_type": "Gemma3ImageProcessor", "image_seq_length": tokensPerImage(t),
			"size": values{"height": imageSide(t), "width": imageSide(t)},
		}
	},
	family: family{
		defaults: values{
			"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
			"image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
			"mm_tokens_per_image": 256,
		},
		settings: all(towerDimensions, count("image_size", "image_size"), normEpsilon("layer_norm_eps"), pooledTokens,
			towerActivation("hidden_act", "gelu_pytorch_tanh"),
			setting{toConfig: fixed("vision_use_head", false).toConfig}),
		unused: regexp.MustCompile(`^vision_tower\.head\.`),
		modules: join(
			weight("vision_tower.embeddings.position_embedding", "v.position_embd", patchCount, hidden).with(wide),
			join(
				weight("vision_tower.embeddings.patch_embedding", "v.patch_embd", hidden, colours, patch, patch).
					with(wide),
				weight(encoderLayer+"layer_norm1", "v.blk.#.ln1", hidden),
				weight(encoderLayer+"layer_norm2", "v.blk.#.ln2", hidden),
				towerAttention(encoderLayer+"self_attn.", [4]string{"q_proj", "k_proj", "v_proj", "out_proj"}, nil),
				towerMLP(encoderLayer+"mlp.", "", "fc1", "fc2"),
				weight("vision_tower.post_layernorm", "v.post_ln", hidden),
			).biased(always),
			weight("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", hidden).with(offByOne),
			parameter("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight", hidden,
				textWidth).with(wide),
		),
	},
}

var gemma4Linears = join(
	towerAttention(encoderLayer+"self_attn.", [4]string{"q_proj", "k_proj", "v_proj", "o_proj"}, nil),
	towerMLP(encoderLayer+"mlp.", "gate_proj", "up_proj", "down_proj"),
)

// bounds gives each of the linear layers the limits to which it clips its input and output.
func bounds(linears modules) (list modules) {
	for _, m := range linears {
		for _, bound := range []string{".input_min", ".input_max", ".output_min", ".output_max"} {
			list = join(list, parameter(m.torch+bound, m.gguf+bound, one))
		}
	}
	return list
}

// isBound reports whether a tensor is one of those limits, which transformers keeps as scalars.
func isBound(name string) bool {
	return strings.HasSuffix(name, "put_min") || strings.HasSuffix(name, "put_max")
}

// gemma4Tensors are the settings that a projector tells only by its tensors.
var gemma4Tensors = setting{toConfig: func(t *translation) {
	t.config.Set("use_clipped_linears", hasTensor(".input_min")(t))
	t.config.Set("standardize", hasTensor("v.std_bias")(t))
	t.config.Set("head_dim", evenShare(t))
	t.config.Set("num_key_value_heads", heads(t))
	if table := t.source["v.position_embd.weight"]; table != nil && len(table.Shape) == 3 {
		t.config.Set("position_embedding_size", table.Shape[1])
	}
}}

var gemma4Tower = &tower{
	projector: "gemma4v", mean: []float64{0, 0, 0}, deviation: []float64{1, 1, 1},
	processor: func(t *translation) values {
		return values{
			"image_processor_type": "Gemma4ImageProcessor", "patch_size": patch(t),
			"pooling_kernel_size": countOr(poolKey, constant(3))(t),
		}
	},
	family: family{
		defaults: values{
			"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
			"num_key_value_heads": 12, "head_dim": 64, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
			"patch_size": 16, "position_embedding_size": 10240,
		},
		settings: all(towerDimensions, normEpsilon("rms_norm_eps"), towerRope(100), keyOnly("image_size", 224),
			towerActivation("hidden_activation", "gelu_pytorch_tanh"), assumed("attention_bias", false),
			countOrElse("pooling_kernel_size", poolKey, constant(3)), gemma4Tensors),
		modules: join(
			// transformers has each pixel's colours together, and llama.cpp each colour's pixels.
			weight("vision_tower.patch_embedder.input_proj", "v.patch_embd", hidden, colours, patch, patch).with(wide).
				storedAs(hidden, times(colours, times(patch, patch))).
				ordered(&order{down: times(patch, patch), across: colours, run: one, columns: true}),
			parameter("vision_tower.patch_embedder.position_embedding_table", "v.position_embd.weight",
				constant(2), configured("position_embedding_size"), hidden).with(wide),
			gemma4Linears.each(func(m *module) { m.torch += ".linear" }),
			bounds(gemma4Linears).only(enabled("use_clipped_linears")),
			weight(encoderLayer+"self_attn.q_norm", "v.blk.#.attn_q_norm", evenShare),
			weight(encoderLayer+"self_attn.k_norm", "v.blk.#.attn_k_norm", evenShare),
			weight(encoderLayer+"input_layernorm", "v.blk.#.ln1", hidden),
			weight(encoderLayer+"post_attention_layernorm", "v.blk.#.attn_post_norm", hidden),
			weight(encoderLayer+"pre_feedforward_layernorm", "v.blk.#.ln2", hidden),
			weight(encoderLayer+"post_feedforward_layernorm", "v.blk.#.ffn_post_norm", hidden),
			join(
				parameter("vision_tower.std_bias", "v.std_bias", hidden),
				parameter("vision_tower.std_scale", "v.std_scale", hidden),
			).only(enabled("standardize")),
			weight("embed_vision.embedding_projection", "mm.input_projection", textWidth, hidden),
		),
	},
}
