package spelling

import (
	"math"
	"slices"
	"strconv"

	"ztfs/formats/step/internal/spelling/fields"
)

var (
	qwenTower = all(
		layerCount("depth"), count("num_heads", "attention.head_count"), count("patch_size", "patch_size"),
		fixed(mergeSizeKey, int64(2)), fixed("temporal_patch_size", int64(2)), towerRope(10000),
		towerActivation("hidden_act", "gelu_pytorch_tanh"),
		keyOnly("image_size", 560), keyOnly("attention.layer_norm_epsilon", 1e-6),
		setting{toGGUF: setMergeSide, toConfig: setMergeSide},
	)
	qwenWidths = all(count("hidden_size", "embedding_length"), innerSize, count("out_hidden_size", "projection_dim"))

	// qwenPatches has a kernel for each of two frames.
	qwenPatches = parameter("visual.patch_embed.proj.weight", "", hidden, colours, constant(2), patch, patch).
			with(wide).cut(times(hidden, colours),
		part("v.patch_embd.weight", hidden, colours, patch, patch),
		part("v.patch_embd.weight.1", hidden, colours, patch, patch))
	qwenQKV = weight("visual.blocks.#.attn.qkv", "v.blk.#.attn_qkv", times(constant(3), hidden), hidden).
		biased(always)
	qwenSplit = weight("visual.blocks.#.attn.qkv", "", times(constant(3), hidden), hidden).biased(always).cut(one,
		part("v.blk.#.attn_q", hidden, hidden), part("v.blk.#.attn_k", hidden, hidden),
		part("v.blk.#.attn_v", hidden, hidden))
	qwenOut   = weight("visual.blocks.#.attn.proj", "v.blk.#.attn_out", hidden, hidden).biased(always)
	qwenNorms = join(
		weight("visual.blocks.#.norm1", "v.blk.#.ln1", hidden), weight("visual.blocks.#.norm2", "v.blk.#.ln2", hidden))
	qwenMerger = twoLayers("visual.merger.mlp.0", "visual.merger.mlp.2", "mm.0", "mm.2")
)

func setMergeSide(t *translation) { t.keys.Set(t.key(mergeSizeKey), 2) }

// twoLayers is the MLP that takes a square of patches to the language model's width.
func twoLayers(first, second, ggufFirst, ggufSecond string) modules {
	return join(
		weight(first, ggufFirst, mergedWidth, mergedWidth), weight(second, ggufSecond, textWidth, mergedWidth),
	).biased(always)
}

func qwenProcessor(t *translation) values {
	least := countOr(minPixelsKey, constant(56*56))(t)
	most := countOr(maxPixelsKey, constant(4096*4*patch(t)*patch(t)))(t)
	return values{
		"image_processor_type": "Qwen2VLImageProcessor", "patch_size": patch(t), "merge_size": 2,
		"temporal_patch_size": 2,
		"size":                values{"shortest_edge": least, "longest_edge": most},
	}
}

var qwen2Tower = &tower{
	projector: "qwen2vl_merger", mean: clipMean, deviation: clipDeviation, processor: qwenProcessor,
	family: family{
		defaults: values{
			"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "hidden_act": "quick_gelu", "mlp_ratio": 4,
			"num_heads": 16, "patch_size": 14,
		},
		settings: all(qwenTower, count("embed_dim", "embedding_length"), count("hidden_size", "projection_dim"),
			setting{
				toGGUF:   func(t *translation) { t.keys.Set(t.key(innerKey), hidden(t)*t.config.Count("mlp_ratio")) },
				toConfig: func(t *translation) { t.config.Set("mlp_ratio", inner(t)/hidden(t)) },
			}),
		modules: join(qwenPatches, qwenSplit, qwenOut, qwenMerger, join(
			qwenNorms, weight("visual.merger.ln_q", "v.post_ln", hidden),
			towerMLP("visual.blocks.#.mlp.", "", "fc1", "fc2"),
		).biased(always)),
	},
}

// fullAttention lists the layers that see the whole image. llama.cpp takes every n-th.
var fullAttention = setting{
	toGGUF: func(t *translation) {
		listed := t.config.Counts("fullatt_block_indexes")
		step := layers(t) + 1
		if len(listed) > 0 {
			step = listed[0] + 1
		}
		listed = slices.DeleteFunc(listed, func(layer int64) bool { return layer >= layers(t) })
		if !slices.Equal(listed, everyNth(step, layers(t))) {
			t.config.Refuse("fullatt_block_indexes", "llama.cpp needs them evenly spaced")
		}
		t.keys.Set(t.key("n_wa_pattern"), step)
	},
	toConfig: func(t *translation) {
		t.config.Set("fullatt_block_indexes", fields.List(everyNth(countOf("n_wa_pattern")(t), layers(t))))
	},
}

func everyNth(step, count int64) (layers []int64) {
	for layer := step - 1; layer < count; layer += step {
		layers = append(layers, layer)
	}
	return layers
}

var qwen25Tower = &tower{
	projector: "qwen2.5vl_merger", mean: clipMean, deviation: clipDeviation, processor: qwenProcessor,
	family: family{
		defaults: values{
			"depth": 32, "hidden_size": 3584, "hidden_act": "silu", "intermediate_size": 3420, "num_heads": 16,
			"patch_size": 14, "out_hidden_size": 3584, "tokens_per_second": 4,
			"fullatt_block_indexes": []any{int64(7), int64(15), int64(23), int64(31)},
		},
		settings: all(qwenTower, qwenWidths, fullAttention, fixed("window_size", int64(112)),
			countOrElse("tokens_per_second", "tokens_per_second", constant(2))),
		modules: join(qwenPatches, qwenSplit, qwenOut, qwenMerger, qwenNorms,
			weight("visual.merger.ln_q", "v.post_ln", hidden),
			towerMLP("visual.blocks.#.mlp.", "gate_proj", "up_proj", "down_proj").biased(always)),
	},
}

const deepStackSetting, deepStackKey = "deepstack_visual_indexes", "is_deepstack_layers"

// deepLayers are those whose output also goes to the language model.
var deepLayers = setting{
	toGGUF: func(t *translation) {
		listed := t.config.Counts(deepStackSetting)
		flags := perLayer(t, func(layer int) bool { return slices.Contains(listed, int64(layer)) })
		if len(indices(flags)) != len(listed) || !slices.IsSorted(listed) {
			t.config.Refuse(deepStackSetting, "llama.cpp needs layers of the tower, in order")
		}
		t.keys.Set(t.key(deepStackKey), fields.List(flags))
	},
	toConfig: func(t *translation) {
		var flags []bool
		if t.keys.Has(t.key(deepStackKey)) {
			flags = t.keys.Flags(t.key(deepStackKey))
		}
		t.config.Set(deepStackSetting, fields.List(indices(flags)))
	},
}

func deepMergers(t *translation) (list modules) {
	for i, layer := range t.config.Counts(deepStackSetting) {
		torch := "visual.deepstack_merger_list." + strconv.Itoa(i) + "."
		gguf := "v.deepstack." + strconv.FormatInt(layer, 10) + "."
		list = join(list, weight(torch+"norm", gguf+"norm", mergedWidth).biased(always),
			twoLayers(torch+"linear_fc1", torch+"linear_fc2", gguf+"fc1", gguf+"fc2"))
	}
	return list
}

// learnedPositions form a square, whose side llama.cpp takes from the size of an image.
var learnedPositions = setting{
	toGGUF: func(t *translation) {
		side := int64(math.Sqrt(float64(t.config.Count("num_position_embeddings"))))
		t.keys.Set(t.key("image_size"), side*patch(t))
	},
	toConfig: func(t *translation) { t.config.Set("num_position_embeddings", patchCount(t)) },
}

var qwen3Tower = &tower{
	projector: "qwen3vl_merger", mean: halves, deviation: halves, processor: qwenProcessor, more: deepMergers,
	family: family{
		defaults: values{
			"depth": 27, "hidden_size": 1152, "hidden_act": "gelu_pytorch_tanh", "intermediate_size": 4304,
			"num_heads": 16, "patch_size": 16, "out_hidden_size": 3584, "num_position_embeddings": 2304,
		},
		settings: all(qwenTower, qwenWidths, deepLayers, learnedPositions),
		modules: join(qwenPatches, qwenQKV, qwenOut,
			parameter("visual.patch_embed.proj.bias", "v.patch_embd.bias", hidden),
			weight("visual.pos_embed", "v.position_embd", patchCount, hidden).with(wide),
			twoLayers("visual.merger.linear_fc1", "visual.merger.linear_fc2", "mm.0", "mm.2"),
			join(qwenNorms, weight("visual.merger.norm", "v.post_ln", hidden),
				towerMLP("visual.blocks.#.mlp.", "", "linear_fc1", "linear_fc2")).biased(always)),
	},
}
