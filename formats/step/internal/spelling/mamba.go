package spelling

import (
	"math"
	"slices"
	"strings"

	"ztfs/formats/model"
)

const (
	kernelKey      = "ssm.conv_kernel"
	stateKey       = "ssm.state_size"
	stateInnerKey  = "ssm.inner_size"
	stateGroupsKey = "ssm.group_count"
	// stepRankKey is the number of heads, in all but the first Mamba.
	stepRankKey = "ssm.time_step_rank"
)

var (
	kernel      = countOf(kernelKey)
	stateSize   = countOf(stateKey)
	stateInner  = countOf(stateInnerKey)
	stateGroups = countOf(stateGroupsKey)
	stepRank    = countOf(stepRankKey)
)

// convolution has a kernel for each channel.
func convolution(torch, gguf string, channels, length size) modules {
	return weight(torch, gguf, channels, length).storedAs(channels, one, length).with(wide)
}

// headLength is the length of a recurrent head, of which GGUF has the sum.
func headLength(config string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(stateInnerKey), stepRank(t)*t.config.Count(config)) },
		toConfig: func(t *translation) { t.config.Set(config, over(stateInner, stepRank)(t)) },
	}
}

// expansion is the width of a recurrent layer, as a multiple of the model's.
func expansion(config string) setting {
	return all(setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(stateInnerKey), hidden(t)*t.config.CountOr(config, 2)) },
		toConfig: func(t *translation) { t.config.Set(config, over(stateInner, hidden)(t)) },
	}, demand(equal(stateInner, twice(hidden)), config, "2"))
}

// unlimitedSteps refuses bounds on the time step, which llama.cpp does not apply.
var unlimitedSteps = all(
	inert("time_step_min", "time_step_max", "time_step_floor", "time_step_scale", "time_step_init_scheme", "chunk_size",
		"mamba_chunk_size", "residual_in_fp32", "rescale_prenorm_residual", "use_mamba_kernels",
		"use_associative_scan"),
	demand(func(t *translation) bool {
		limits, _ := t.config.Get("time_step_limit").([]any)
		return !slices.ContainsFunc(limits, func(limit any) bool {
			// Infinity may also be written as an object.
			bound, isNumber := limit.(float64)
			whole, _ := limit.(int64)
			return whole != 0 || isNumber && bound != 0 && !math.IsInf(bound, 1)
		})
	}, "time_step_limit", "0 to infinity"),
)

// oneNormGroup is for a family whose norm spans all groups in transformers, and each alone in llama.cpp.
func oneNormGroup(config string) setting {
	return all(count(config, stateGroupsKey), derived(stateGroupsKey, one).back(),
		demand(equal(stateGroups, one), config, "1, or it norms otherwise"))
}

// mamba2Layer returns the modules of a Mamba-2 layer in the given block.
func mamba2Layer(block string) modules {
	block = "layers.#." + block + "."
	channels := plus(stateInner, twice(times(stateGroups, stateSize)))
	return join(
		weight(block+"in_proj", "blk.#.ssm_in", plus(stateInner, channels, stepRank), hidden),
		convolution(block+"conv1d", "blk.#.ssm_conv1d", channels, kernel).biased(always),
		parameter(block+"dt_bias", "blk.#.ssm_dt.bias", stepRank),
		join(
			parameter(block+"A_log", "blk.#.ssm_a", stepRank, one).with(logarithmic),
			parameter(block+"D", "blk.#.ssm_d", stepRank, one),
		).storedAs(stepRank).with(wide),
		weight(block+"norm", "blk.#.ssm_norm", stateGroups,
			over(stateInner, stateGroups)).storedAs(stateInner).with(wide),
		weight(block+"out_proj", "blk.#.ssm_out", hidden, stateInner),
	)
}

// anyLength is the context of a model that has no positions.
var anyLength = all(derived("context_length", constant(1<<20)).there(), unread("context_length"))

var mambaSettings = all(layerCount("num_hidden_layers"), anyLength, count("hidden_size", "embedding_length"),
	derived(innerKey, constant(0)), rmsEpsilon("layer_norm_epsilon"),
	count("conv_kernel", kernelKey), count("state_size", stateKey), expansion("expand"), silu, unlimitedSteps,
	assumed("use_bias", false), assumed("use_conv_bias", true),
	inert("intermediate_size", "d_inner", "d_model", "n_layer", "fused_add_norm", "rms_norm", "ssm_cfg",
		"pad_vocab_size_multiple", "norm_before_gate"),
)

// backbone is what lies around the layers of a Mamba.
var backbone = join(weight("embeddings", "token_embd", vocabulary, hidden), output.with(headOptional),
	weight("norm_f", "output_norm", hidden), layerNorm("norm", "attn_norm"))

var mambaRank = setting{
	toGGUF: func(t *translation) {
		if t.config.Get("time_step_rank") == "auto" {
			t.config.Set("time_step_rank", (hidden(t)+15)/16)
		}
		t.keys.Set(t.key(stepRankKey), t.config.Count("time_step_rank"))
	},
	toConfig: func(t *translation) {
		t.config.Set("time_step_rank", stepRank(t))
		if key := t.key("ssm.dt_b_c_rms"); t.keys.Flag(key, false) {
			t.cannot(t.keys, key, "only Falcon Mamba has those norms")
		}
	},
}

var mamba = &family{
	modelType: "mamba", class: "MambaForCausalLM", architecture: "mamba",
	defaults: values{
		"state_size": 16, "conv_kernel": 4, "layer_norm_epsilon": 1e-5, "time_step_rank": "auto", model.TieKey: true,
	},
	settings: all(mambaSettings, mambaRank, derived("attention.head_count", constant(0))),
	prefix:   "backbone.", respell: strings.NewReplacer("embedding.", "embeddings."),
	modules: join(backbone,
		weight("layers.#.mixer.in_proj", "blk.#.ssm_in", twice(stateInner), hidden),
		convolution("layers.#.mixer.conv1d", "blk.#.ssm_conv1d", stateInner, kernel).biased(always),
		weight("layers.#.mixer.x_proj", "blk.#.ssm_x", plus(stepRank, twice(stateSize)), stateInner),
		weight("layers.#.mixer.dt_proj", "blk.#.ssm_dt", stateInner, stepRank).biased(always),
		parameter("layers.#.mixer.A_log", "blk.#.ssm_a", stateInner, stateSize).with(logarithmic),
		parameter("layers.#.mixer.D", "blk.#.ssm_d", stateInner),
		weight("layers.#.mixer.out_proj", "blk.#.ssm_out", hidden, stateInner),
	),
}

var mamba2 = &family{
	modelType: "mamba2", class: "Mamba2ForCausalLM", architecture: "mamba2",
	defaults: values{"state_size": 128, "conv_kernel": 4, "layer_norm_epsilon": 1e-5, "n_groups": 8},
	settings: all(mambaSettings, count("num_heads", stepRankKey), headLength("head_dim"), oneNormGroup("n_groups"),
		inert("time_step_rank"),
		// llama.cpp 9222 takes the number of heads from here, though its converter writes 0.
		derived("attention.head_count", stepRank).there(), unread("attention.head_count")),
	prefix: "backbone.", respell: mamba.respell,
	modules: join(backbone, mamba2Layer("mixer")),
}
