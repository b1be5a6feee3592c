package gguf

import (
	"regexp"

	"ztfs/convert"
	"ztfs/formats/model"
)

// llama-quantize knows no diffusion model. These rules are those of ComfyUI-GGUF's quantizer.

// keptWideInDiffusion matches, by architecture, the layers for the input, the time step and the output.
var keptWideInDiffusion = map[string]*regexp.Regexp{
	"aura":    regexp.MustCompile(`(t_embedder|init_x_linear)\.|^(modF\.1|cond_seq_linear|final_linear)\.weight$`),
	"cosmos":  regexp.MustCompile(`(([ptx]|pos)_embedder|t_embedding_norm|final_layer)\.`),
	"flux":    keptWideInFlux,
	"hidream": regexp.MustCompile(`([ptx]_embedder|final_layer|caption_projection)\.|\.ff_i\.gate\.weight`),
	"hyvid":   keptWideInFlux,
	"ltxv":    regexp.MustCompile(`(adaln_single|caption_projection|patchify_proj|proj_out)\.|scale_shift_table`),
	"lumina2": regexp.MustCompile(`(([tx]|cap)_embedder|final_layer|(context|noise)_refiner)\.`),
	"sd1":     keptWideInUNet,
	"sd3":     regexp.MustCompile(`(final_layer|time_text_embed|(context|[txy])_embedder)\.|^proj_out\.weight$`),
	"sdxl":    keptWideInUNet,
	"wan":     regexp.MustCompile(`(modulation|(patch|text|time)_embedding|time_projection|img_emb|head)\.`),
	// ComfyUI-GGUF loads this one, but its quantizer has no rule for it. These are its layers of the same kinds.
	"qwen_image": regexp.MustCompile(`^(img_in|txt_in|time_text_embed|norm_out|proj_out)\.`),
}

var (
	keptWideInFlux = regexp.MustCompile(`((txt|img|time|vector|guidance)_in|final_layer)\.`)
	keptWideInUNet = regexp.MustCompile(`((class|time|add)_embedding|time_embed|label_emb|conv_in|conv_out)\.` +
		`|^(input_blocks\.0\.0|out\.2)\.weight$`)
)

var diffusionRoles = roleNames{
	{value, regexp.MustCompile(`(attn_v|\.to_v|\.v|\.attn\.w[12]v|_attn\.v_proj)\.weight`)},
	{fusedAttention, regexp.MustCompile(`(attn[_.]|attention\.)qkv\.weight`)},
	{down, regexp.MustCompile(`ffn_down|experts\..*w2\.weight` +
		`|\.(ffn\.2|ff\.net\.2|mlp\.layer2|adaln_modulation_mlp\.2|feed_forward\.w2)\.weight`)},
}

// diffusionTypes holds, by role and mix, the types that are larger than the mix's own.
var diffusionTypes = map[role]map[convert.DType]convert.DType{
	value: {
		convert.Q2K: convert.Q3K, q3KM: convert.Q4K, q3KL: convert.Q5K, q4KM: convert.Q6K, q5KM: convert.Q6K,
	},
	fusedAttention: {q3KM: convert.Q4K, q3KL: convert.Q4K, q4KM: convert.Q5K, q5KM: convert.Q6K},
	down: {
		q3KM: convert.Q4K, q3KL: convert.Q5K, q4KS: convert.Q5K, q4KM: convert.Q6K, q5KM: convert.Q6K,
		convert.Q4_0: convert.Q4_1, convert.Q5_0: convert.Q5_1,
	},
}

func isDiffusion(architecture string) bool { return keptWideInDiffusion[architecture] != nil }

func (m *mix) diffusionType(t *model.Tensor) convert.DType {
	role, index := m.roleOf(t.Name), m.places[t].index
	if role == value && (m.is(q3KM) && index < 2 || m.is(q4KS) && index < 4) {
		return convert.Q5K
	}
	if larger, ok := diffusionTypes[role][m.name]; ok {
		return larger
	}
	return m.base
}
