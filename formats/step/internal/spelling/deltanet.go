package spelling

// Qwen3-Next and Qwen3.5 replace the attention of most layers by a gated delta net.

const intervalKey = "full_attention_interval"

var (
	deltaKeyHeads, deltaValueHeads = stateGroups, stepRank
	deltaKeys                      = times(deltaKeyHeads, stateSize)
	deltaValues                    = stateInner
	deltaValueHead                 = over(deltaValues, deltaValueHeads)
	deltaChannels                  = plus(deltaKeys, deltaKeys, deltaValues)
)

var deltaNet = all(dimensions, rmsEpsilon("rms_norm_eps"), causal(true), silu, unbiased, rope(linear, yarn),
	count("linear_conv_kernel_dim", kernelKey), count("linear_key_head_dim", stateKey),
	count("linear_num_key_heads", stateGroupsKey), count("linear_num_value_heads", stepRankKey),
	headLength("linear_value_head_dim"),
	demand(equal(deltaValueHead, stateSize), "linear_value_head_dim", "it to equal linear_key_head_dim"),
	byLayer(recurrent, named(typesKey, linearLayer, fullLayer, exceptEvery(intervalKey, 4)),
		listed("attention.recurrent_layers", exceptEvery(intervalKey, 4))),
	assumed("attn_output_gate", true), unread(intervalKey),
	inert(intervalKey, "mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"),
)

// gatedAttention has a gate for each query, in the same matrix.
var gatedAttention = join(
	weight("layers.#.self_attn.q_proj", "blk.#.attn_q", twice(queryRows), hidden), key, value, attended,
	headNorms.with(offByOne),
).only(not(in(recurrent)))

var deltaFrame = join(ends, postAttentionNorms.with(offByOne), gatedAttention)

const deltaBlock = "layers.#.linear_attn."

var (
	deltaConvolution = convolution(deltaBlock+"conv1d", "blk.#.ssm_conv1d", deltaChannels, kernel)
	deltaNorm        = weight(deltaBlock+"norm", "blk.#.ssm_norm", deltaValueHead)
	deltaOutput      = weight(deltaBlock+"out_proj", "blk.#.ssm_out", hidden, deltaValues)
	deltaDecay       = join(
		parameter(deltaBlock+"A_log", "blk.#.ssm_a", deltaValueHeads).with(logarithmic),
		parameter(deltaBlock+"dt_bias", "blk.#.ssm_dt.bias", deltaValueHeads),
	)
)

var deltaDefaults = values{"head_dim": 256, "rms_norm_eps": 1e-6, partialSetting: 0.25}

var deltaExperts = all(qwenExperts, spareInnerSize, sharedSize, assumed("norm_topk_prob", true))

var qwen3Next = &family{
	modelType: "qwen3_next", class: "Qwen3NextForCausalLM", architecture: "qwen3next", partialRotary: true,
	defaults: deltaDefaults,
	settings: all(deltaNet, deltaExperts),
	modules: join(deltaFrame, qwenMixture, gatedSharedExpert, join(
		weight(deltaBlock+"in_proj_qkvz", "", plus(deltaChannels, deltaValues), hidden).cut(deltaKeyHeads,
			part("blk.#.attn_qkv", deltaKeys, hidden), part("blk.#.attn_qkv", deltaKeys, hidden),
			part("blk.#.attn_qkv", deltaValues, hidden), part("blk.#.attn_gate", deltaValues, hidden)),
		weight(deltaBlock+"in_proj_ba", "blk.#.ssm_ba", twice(deltaValueHeads), hidden),
		deltaConvolution, deltaDecay, deltaNorm, deltaOutput,
	).only(in(recurrent))),
}

// tiled reorders heads of values, each run long. transformers keeps those of one key together, and llama.cpp
// repeats the keys in turn.
func tiled(run size, columns bool) *order {
	return &order{down: deltaKeyHeads, across: over(deltaValueHeads, deltaKeyHeads), run: run, columns: columns}
}

// tiledValues moves only the last rows of a module, which follow those of the queries and keys.
func tiledValues(whole modules, columns size) modules {
	return whole.cut(one,
		part(whole[0].gguf, twice(deltaKeys), columns),
		part(whole[0].gguf, deltaValues, columns).ordered(tiled(deltaValueHead, false)))
}

var tiledDeltaNet = join(
	tiledValues(weight(deltaBlock+"in_proj_qkv", "blk.#.attn_qkv", deltaChannels, hidden), hidden),
	tiledValues(deltaConvolution, kernel),
	weight(deltaBlock+"in_proj_z", "blk.#.attn_gate", deltaValues, hidden).ordered(tiled(deltaValueHead, false)),
	join(
		weight(deltaBlock+"in_proj_a", "blk.#.ssm_alpha", deltaValueHeads, hidden),
		weight(deltaBlock+"in_proj_b", "blk.#.ssm_beta", deltaValueHeads, hidden),
		deltaDecay,
	).ordered(tiled(one, false)),
	deltaNorm, deltaOutput.ordered(tiled(deltaValueHead, true)),
).only(in(recurrent))

var qwen35 = &family{
	modelType: "qwen3_5_text", class: "Qwen3_5ForCausalLM", architecture: "qwen35", partialRotary: true,
	defaults: deltaDefaults,
	settings: all(deltaNet, innerSize, ropeSections(11, 11, 10), inert("mlp_only_layers")),
	modules:  join(deltaFrame, tiledDeltaNet, mlp),
}

var qwen35MoE = &family{
	modelType: "qwen3_5_moe_text", class: "Qwen3_5MoeForCausalLM", architecture: "qwen35moe", partialRotary: true,
	defaults: deltaDefaults,
	settings: all(deltaNet, deltaExperts, ropeSections(11, 11, 10)),
	modules:  join(deltaFrame, tiledDeltaNet, qwenMixture, gatedSharedExpert),
}
