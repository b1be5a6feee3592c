package spelling

import (
	"ztfs/formats/step/internal/spelling/fields"
)

// A tower turns an image into embeddings. It is declared as a family is. Its config is vision_config with the
// model's outer settings, and its keys are those of a projector, which llama.cpp keeps in a GGUF of its own.
type tower struct {
	family
	// projector is llama.cpp's name for it.
	projector string
	// outer are the settings that lie outside vision_config.
	outer []string
	// more, if set, gives modules that depend on the settings in other ways than by layer.
	more func(*translation) modules
	// mean and deviation apply unless the image processor has others.
	mean, deviation []float64
	// processor gives the settings of the image processor on the way back.
	processor func(*translation) values
}

const (
	visionKeys   = "clip.vision"
	mergeSizeKey = "spatial_merge_size"
)

var (
	patch     = countOf("patch_size")
	imageSide = countOf("image_size")
	textWidth = countOf("projection_dim")
	colours   = constant(3)
	mergeSide = countOr(mergeSizeKey, one)
	// mergedWidth is that of a square of patches.
	mergedWidth = times(hidden, times(mergeSide, mergeSide))

	clipMean      = []float64{0.48145466, 0.4578275, 0.40821073}
	clipDeviation = []float64{0.26862954, 0.26130258, 0.27577711}
	halves        = []float64{0.5, 0.5, 0.5}
)

// keyOnly gives llama.cpp a value that transformers has built in.
func keyOnly(key string, value any) setting {
	return setting{toGGUF: func(t *translation) { t.keys.Set(t.key(key), value) }}
}

// towerActivation is that of the MLPs. With neither flag, llama.cpp takes quick_gelu.
func towerActivation(config, usualGELU string) setting {
	const geluKey, siluKey = "clip.use_gelu", "clip.use_silu"
	return setting{
		toGGUF: func(t *translation) {
			switch t.config.Text(config) {
			case "gelu", "gelu_pytorch_tanh", "gelu_new":
				t.keys.Set(geluKey, true)
			case "silu":
				t.keys.Set(siluKey, true)
			case "quick_gelu":
			default:
				t.config.Refuse(config, "llama.cpp's towers have gelu, silu and quick_gelu")
			}
		},
		toConfig: func(t *translation) {
			switch {
			case t.keys.Flag(geluKey, false):
				t.config.Set(config, usualGELU)
			case t.keys.Flag(siluKey, false):
				t.config.Set(config, "silu")
			default:
				t.config.Set(config, t.family.defaults[config])
			}
		},
	}
}

// towerRope checks the base of the rotations, which llama.cpp has built in.
func towerRope(theta float64) setting {
	return setting{toGGUF: func(t *translation) {
		for _, holder := range []*fields.Fields{t.config, t.config.Object("rope_parameters")} {
			if holder.NumberOr("rope_theta", theta) != theta {
				holder.Refuse("rope_theta", "llama.cpp's tower runs only with %g", theta)
			}
		}
	}}
}

// plainHeads checks that each head has its share of the width, and keys of its own.
var plainHeads = setting{toGGUF: func(t *translation) {
	assumed("head_dim", evenShare(t)).toGGUF(t)
	assumed("num_key_value_heads", heads(t)).toGGUF(t)
}}

var towerDimensions = all(
	layerCount("num_hidden_layers"), count("hidden_size", "embedding_length"), innerSize,
	count("num_attention_heads", "attention.head_count"), count("patch_size", "patch_size"), plainHeads,
)

// towerMLP has no gate if that is "".
func towerMLP(block, gate, up, down string) modules {
	list := join(
		weight(block+gate, "v.blk.#.ffn_gate", inner, hidden),
		weight(block+up, "v.blk.#.ffn_up", inner, hidden),
		weight(block+down, "v.blk.#.ffn_down", hidden, inner),
	)
	if gate == "" {
		return list[1:]
	}
	return list
}

var patchCount = times(over(imageSide, patch), over(imageSide, patch))

// towerAttention has the names of q, k, v and the output. rows, if set, orders those of q and k.
func towerAttention(block string, names [4]string, rows *order) modules {
	return join(
		join(
			weight(block+names[0], "v.blk.#.attn_q", hidden, hidden),
			weight(block+names[1], "v.blk.#.attn_k", hidden, hidden),
		).ordered(rows),
		weight(block+names[2], "v.blk.#.attn_v", hidden, hidden),
		weight(block+names[3], "v.blk.#.attn_out", hidden, hidden),
	)
}
