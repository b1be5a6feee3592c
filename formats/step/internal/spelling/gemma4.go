package spelling

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"ztfs/formats/model"
)

const (
	localHeadKey  = "attention.key_length_swa"
	sharedKeysKey = "attention.shared_kv_layers"
	layerInputKey = "embedding_length_per_layer_input"
	overridesKey  = "per_layer_config"
)

// gemma4Head is shorter in the layers that have a sliding window.
func gemma4Head(t *translation) int64 {
	if in(windowed)(t) {
		return countOf(localHeadKey)(t)
	}
	return head(t)
}

// borrowsKeys holds in the last layers, which attend to the keys and values of an earlier one.
func borrowsKeys(t *translation) bool {
	return int64(t.layer) >= layers(t)-t.keys.CountOr(t.key(sharedKeysKey), 0)
}

// ownValues holds unless the layer takes its keys for values.
func ownValues(t *translation) bool {
	return in(windowed)(t) || !t.config.Flag("attention_k_eq_v", false)
}

// inLayer returns the value of a size, or of a condition, in the given layer.
func inLayer[T any](t *translation, layer int, value func(*translation) T) T {
	defer func(outer int) { t.layer = outer }(t.layer)
	t.layer = layer
	return value(t)
}

// fullLayers returns the length of a head and the heads of keys in the layers that have no window.
// transformers has saved them under two keys of their own, and later for each such layer.
func (t *translation) fullLayers() (length, count int64) {
	length, count = t.config.CountOr("global_head_dim", 512), t.config.Count("num_key_value_heads")
	if global := t.config.CountOr("num_global_key_value_heads", count); t.config.Flag("attention_k_eq_v", false) {
		count = global
	}
	if !t.config.Has(overridesKey) {
		return length, count
	}
	overrides := t.config.Object(overridesKey)
	first := overrides.Nested(overridesKey, nil)
	for i, entry := range overrides.Entries {
		if i == 0 {
			first = overrides.Nested(entry.Key, entry.Value)
		}
		layer, err := strconv.Atoi(entry.Key)
		if err != nil || inLayer(t, layer, in(windowed)) ||
			!first.Entries.Equal(overrides.Nested(entry.Key, entry.Value).Entries) {
			overrides.Refuse(entry.Key, "ztfs knows only settings that all layers of full attention share")
		}
	}
	length = first.CountOr("head_dim", t.config.Count("head_dim"))
	count = first.CountOr("num_key_value_heads", t.config.Count("num_key_value_heads"))
	if len(first.Unused()) > 0 {
		t.config.Refuse(overridesKey, "ztfs knows only head_dim and num_key_value_heads there")
	}
	return length, count
}

var gemma4Heads = setting{
	toGGUF: func(t *translation) {
		length, count := t.fullLayers()
		for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
			t.keys.Set(t.key(key), length)
			t.keys.Set(t.key(key+"_swa"), t.config.Count("head_dim"))
		}
		counts := map[bool]int64{true: t.config.Count("num_key_value_heads"), false: count}
		t.keys.Set(t.key(keyHeadsKey), perLayer(t, func(layer int) any { return counts[t.traits[windowed][layer]] }))
	},
	toConfig: func(t *translation) {
		local, global := slices.Index(t.traits[windowed], true), slices.Index(t.traits[windowed], false)
		t.config.Set("head_dim", countOf(localHeadKey)(t))
		t.config.Set("global_head_dim", head(t))
		t.config.Set("num_key_value_heads", inLayer(t, max(local, 0), keyHeads))
		t.config.Set("num_global_key_value_heads", inLayer(t, global, keyHeads))
		t.config.Set("attention_k_eq_v", !hasTensor(fmt.Sprintf("blk.%d.attn_v.weight", global))(t))
		_, count := t.fullLayers()
		for layer, slides := range t.traits[windowed] {
			if want := map[bool]int64{true: t.config.Count("num_key_value_heads"), false: count}; inLayer(t, layer,
				keyHeads) != want[slides] {
				t.cannot(t.keys, t.key(keyHeadsKey), "transformers cannot give the layers those")
			}
		}
		all(derived("attention.value_length", head), derived("attention.value_length_swa", countOf(localHeadKey)),
			derived("rope.dimension_count", head), derived("rope.dimension_count_swa",
				countOf(localHeadKey))).toConfig(t)
	},
	pick: func(t *translation, _ []int) {
		old := t.config.Object(overridesKey).Entries
		if len(old) == 0 {
			return
		}
		overrides := model.Metadata{}
		for layer, slides := range t.traits[windowed] {
			if !slides {
				overrides = append(overrides, model.Entry{Key: strconv.Itoa(layer), Value: old[0].Value})
			}
		}
		t.config.Set(overridesKey, overrides)
	},
}

// doubleWidth doubles the MLP of the layers that borrow their keys.
var doubleWidth = setting{
	toGGUF: func(t *translation) {
		width, double := t.config.Count("intermediate_size"), t.config.Flag("use_double_wide_mlp", false)
		t.keys.Set(t.key(innerKey), perLayer(t, func(layer int) any {
			if double && inLayer(t, layer, borrowsKeys) {
				return 2 * width
			}
			return width
		}))
	},
	toConfig: func(t *translation) {
		width := inLayer(t, 0, inner)
		double := inner(t) == 2*width
		t.config.Set("intermediate_size", width)
		t.config.Set("use_double_wide_mlp", double)
		for layer := range t.traits[windowed] {
			if got := inLayer(t, layer, inner); (got != width) != (double && inLayer(t, layer, borrowsKeys)) {
				t.cannot(t.keys, t.key(innerKey), "transformers can only double it in the layers that share keys")
			}
		}
	},
}

// stillFactor slows a frequency until it no longer turns.
const stillFactor = 1e30

// proportionalRope turns only the fastest pairs of a head, in the layers that have no window.
var proportionalRope = setting{
	toGGUF: func(t *translation) {
		parameters := t.config.Object("rope_parameters").Object(fullLayer)
		share := parameters.NumberOr(partialSetting, 1)
		if parameters.Text("rope_type") != "proportional" || parameters.NumberOr("factor", 1) != 1 {
			t.cannot(parameters, "rope_type", "llama.cpp's gemma4 has only proportional, with no factor")
		}
		t.keys.Set(t.key(thetaKey), parameters.NumberOr("rope_theta", 1e6))
		t.keys.Set(t.key(localThetaKey), t.localTheta(defaultTheta))
		if t.checkRotaryPart(); t.Err != nil {
			return
		}
		factors := slices.Repeat([]float64{stillFactor}, int(head(t)/2))
		for i := range min(int(share*float64(head(t))/2), len(factors)) {
			factors[i] = 1
		}
		t.addFactors(bandFactors, factors)
	},
	toConfig: func(t *translation) {
		if t.checkRotaryPart(); t.Err != nil {
			return
		}
		factors := t.takeFactors(bandFactors)
		turning := 0
		for i, factor := range factors {
			if factor == 1 && i == turning {
				turning++
			} else if factor < stillFactor/2 {
				t.Failf("tensor %q is not what a proportional RoPE gives, so transformers cannot express it",
					bandFactors)
			}
		}
		t.addRopeParameter("rope_type", "proportional")
		t.addRopeParameter(partialSetting, float64(turning)/float64(len(factors)))
		t.splitRope(t.keys.NumberOr(t.key(localThetaKey), defaultTheta))
	},
}

// lastIsFull is a pattern as transformers takes it, which never gives the last layer a window.
func lastIsFull(p pattern) pattern {
	return pattern{func(t *translation, s side) []bool {
		has := p.read(t, s)
		has[len(has)-1] = false
		return has
	}, p.write}
}

// besideExperts are experts that run beside the MLP of each layer, if there are any.
var besideExperts = setting{
	toGGUF: func(t *translation) {
		if t.config.Flag("enable_moe_block", false) {
			all(formerly("moe_intermediate_size", "expert_intermediate_size"), gemma4Experts).toGGUF(t)
		}
	},
	toConfig: func(t *translation) {
		t.keys.Ignore(t.key(expertInnerKey))
		if t.config.Set("enable_moe_block", positive(expertsKey)(t)); positive(expertsKey)(t) {
			gemma4Experts.toConfig(t)
		}
	},
}

var (
	gemma4Experts  = all(expertCounts("num_experts", "top_k_experts"), expertSize)
	layerInput     = countOf(layerInputKey)
	allLayerInputs = times(layers, layerInput)
)

var gemma4 = &family{
	modelType: "gemma4_text", class: "Gemma4ForCausalLM", architecture: "gemma4",
	defaults: values{
		"num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6, "sliding_window": 512,
		"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144, model.TieKey: true,
	},
	settings: all(layerCount("num_hidden_layers"), count("max_position_embeddings", "context_length"),
		count("hidden_size", "embedding_length"), count("num_attention_heads", "attention.head_count"),
		rmsEpsilon("rms_norm_eps"), causal(true), gelu("hidden_activation", "gelu_pytorch_tanh"), unbiased,
		windowSize(0),
		byLayer(windowed, lastIsFull(slidingTypes(exceptEvery("sliding_window_pattern", 6))),
			flagged(windowPatternKey, noLayers)),
		countOrNone("num_kv_shared_layers", sharedKeysKey), countOrNone("hidden_size_per_layer_input", layerInputKey),
		gemma4Heads, doubleWidth, proportionalRope, besideExperts, softcap("final_logit_softcapping", 0),
		assumed("use_bidirectional_attention", "vision"),
		setting{toConfig: func(t *translation) {
			vocabularySize.toConfig(t)
			t.config.Set("vocab_size_per_layer_input", vocabulary(t))
		}},
		unmovable(positive(layerInputKey), "each has its own columns of the embeddings"),
		unmovable(positive(sharedKeysKey), "some attend to the keys of others")),
	// The published weights have keys and values in the layers that borrow theirs.
	unused: regexp.MustCompile(`\.(self_attn\.(k_proj|v_proj|k_norm)|attn_(k|v|k_norm))\.weight$`),
	modules: join(ends, sandwichNorms, mlp,
		parameter("layers.#.layer_scalar", "blk.#.layer_output_scale.weight", one),
		weight("layers.#.self_attn.q_proj", "blk.#.attn_q", times(heads, gemma4Head), hidden),
		weight("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", gemma4Head),
		weight("layers.#.self_attn.o_proj", "blk.#.attn_output", hidden, times(heads, gemma4Head)),
		join(
			weight("layers.#.self_attn.k_proj", "blk.#.attn_k", times(keyHeads, gemma4Head), hidden),
			weight("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", gemma4Head),
			weight("layers.#.self_attn.v_proj", "blk.#.attn_v", times(keyHeads, gemma4Head), hidden).only(ownValues),
		).only(not(borrowsKeys)),
		join(
			weight("embed_tokens_per_layer", "per_layer_token_embd", vocabulary, allLayerInputs),
			weight("per_layer_model_projection", "per_layer_model_proj", allLayerInputs, hidden),
			weight("per_layer_projection_norm", "per_layer_proj_norm", layerInput),
			weight("layers.#.per_layer_input_gate", "blk.#.inp_gate", layerInput, hidden),
			weight("layers.#.per_layer_projection", "blk.#.proj", hidden, layerInput),
			layerNorm("post_per_layer_input_norm", "post_norm"),
		).only(positive(layerInputKey)),
		join(
			router("router.proj"), parameter("layers.#.router.scale", "blk.#.ffn_gate_inp.scale", hidden),
			parameter("layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale", experts),
			parameter("layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight", experts, twice(expertInner),
				hidden),
			stackedDown("experts.down_proj", expertInner), layerNorm("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
			layerNorm("post_feedforward_layernorm_1", "post_ffw_norm_1"),
			layerNorm("post_feedforward_layernorm_2", "post_ffw_norm_2"),
		).only(positive(expertsKey)),
	),
}
