package gguf

import (
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
)

// keptWide matches the weights that llama-quantize spares in any architecture. They are
// small or delicate, and llama.cpp often aborts if one is narrowed.
var keptWide = regexp.MustCompile(`^(position_embd|token_types)\.weight$` +
	// Norms, routers, indexers and the small matrices of Gemma 3n.
	`|(_norm|ffn_gate_inp|ffn_gate_tid2eid|engram_gate|indexer\.[kq]_proj|attn_rel_b)\.weight|altup|laurel|per_layer_model_proj` +
	// Convolution kernels.
	`|ssm_conv1d|conv_dw|(shortconv\.conv|conv2d_spatial)\.weight|^a\.conv1d\.` +
	// RWKV.
	`|time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight` +
	// Vision and audio.
	`|\.(position_embd|rel_pos|patch_embd|patch_merger)|sam\.(pos_embd|neck\.|net_)` +
	`|a\.rvq\.codebook|mm\.a\.code_embd|^a\.gen\.wav\.quant\.`)

// keptWideIn holds what llama-quantize also spares in one architecture.
var keptWideIn = map[string]*regexp.Regexp{
	"glm5-next": regexp.MustCompile(`hc_|indexer\.(attn_q_b|attn_k|proj)|indexer_compressor_(gate|ape)` +
		`|(ssm_[fg]_[ab]|ssm_beta|attn_kv_a_mqa|attn_[kv]_b)\.weight`),
	"inkling2":       keptWideInInkling,
	"inkling2_loop":  keptWideInInkling,
	"kimi-k31":       regexp.MustCompile(`indexer\.(attn_q_b|attn_k|proj)`),
	"limite":         regexp.MustCompile(`attn_(ve_)?gate\.weight|mudd_`),
	"metis16":        regexp.MustCompile(`^(depth_mem|cont)_|stream_embd|attn_pass_lora|ffn_exp_embd|hc_`),
	"vllm-decision2": regexp.MustCompile(`^decision\.`),
	"xing4_0":        regexp.MustCompile(`hc_`),
	"zaya1":          regexp.MustCompile(`ffn_router_|cca_conv_grp`),
}

var keptWideInInkling = regexp.MustCompile(`(_conv|_clip|_res_query|attn_rel_bias)\.weight|\.loop_`)

// spared reports whether llama-quantize leaves t alone. Without an architecture, names mean nothing.
func spared(t *model.Tensor, architecture string) bool {
	if len(t.Shape) < 2 || architecture == "" {
		return len(t.Shape) < 2
	}
	oneRow := !slices.ContainsFunc(t.Shape[:len(t.Shape)-1], func(dim int64) bool { return dim > 1 })
	if oneRow || !strings.HasSuffix(t.Name, "weight") || keptWide.MatchString(t.Name) {
		return true
	}
	if isDiffusion(architecture) {
		return len(t.Shape) > 2 || keptWideInDiffusion[architecture].MatchString(t.Name)
	}
	own := keptWideIn[architecture]
	return own != nil && own.MatchString(t.Name)
}

// wideType returns the type of a spared tensor. llama.cpp aborts on 16-bit vectors, and on float64.
func wideType(t *model.Tensor, wanted convert.DType, architecture string) convert.DType {
	_, held := idOf(t.DType())
	held = held && (t.DType() != convert.Float8E4M3FN || wanted == t.DType())
	switch {
	case wanted == convert.Float64 || t.DType() == convert.Float64 && architecture == "":
		return convert.Float64
	case wanted == convert.Float32 || t.DType() == convert.Float64 || len(t.Shape) < 2 || !held:
		return convert.Float32
	}
	return t.DType()
}

// float32Matrices matches the tensors of rank 2 or more that llama.cpp adds or multiplies by element,
// or gives to a kernel that takes only float32.
var float32Matrices = regexp.MustCompile(`(_norm|^token_types|ssm_conv1d(_[qkv])?|shortconv\.conv)\.weight$` +
	`|(time_mix_(first|lerp_\w+|decay|[wva]0)|channel_mix_lerp_\w+)\.weight$` +
	`|^blk\.\d+\.(ssm_[ad]|\w+\.bias)$`)

// tooNarrow reports whether llama.cpp would abort on the type of t.
func tooNarrow(t *model.Tensor, architecture string) bool {
	is16Bit := t.DType() == convert.Float16 || t.DType() == convert.BFloat16
	if architecture == "" || isDiffusion(architecture) || !t.Plain() {
		return false
	}
	if len(t.Shape) < 2 {
		return is16Bit && strings.Contains(t.Name, ".") // llama.cpp reads no vector whose name lacks a dot.
	}
	return (is16Bit || t.DType().Kind() == convert.KindQuantized) && float32Matrices.MatchString(t.Name)
}

// Widened returns c with float32 wherever llama.cpp needs it. No value changes.
func Widened(c *model.Container) *model.Container {
	architecture := architectureOf(c.Metadata)
	result := c.WithTensors(slices.Clone(c.Tensors))
	for i, t := range c.Tensors {
		if !tooNarrow(t, architecture) {
			continue
		}
		if part, ok := compute.As(t.Parts[0], t.Shape, convert.Float32, nil); ok {
			wide := *t
			wide.Parts = []model.Part{part}
			result.Tensors[i] = &wide
		}
	}
	return result
}
