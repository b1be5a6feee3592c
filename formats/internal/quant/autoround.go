package quant

import (
	"cmp"

	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// autoRoundTuningKeys record how AutoRound searched for the codes, and how it treats activations.
// It writes them in the configs that it exports for other libraries too.
const autoRoundTuningKeys keys = `autoround_version provider model_free data_type scale_dtype sym
	amp batch_size dataset iters lr minmax_lr nsamples n_samples seqlen train_bs gradient_accumulate_steps
	enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input low_gpu_mem_usage
	block_name_to_quantize to_quant_block_names quant_block_list modules_in_block_to_quantize
	act_bits act_data_type act_dynamic act_group_size act_sym attention_input_activations
	static_kv_dtype static_kv_granularity static_attention_dtype static_attention_granularity `

const (
	autoRoundLayerKeys = autoRoundTuningKeys + `bits group_size super_bits super_group_size `
	autoRoundKeys      = autoRoundLayerKeys + `packing_format backend extra_config regex_config`
)

// autoRoundFormat names the layout. Configs that are older than packing_format have it as their backend.
func autoRoundFormat(s settings) string {
	format := s.text("packing_format", "backend")
	if format == "" || format == "auto" {
		return "auto_round:auto_gptq"
	}
	return format
}

func checkAutoRound(s settings) error {
	return cmp.Or(
		oneOf("packing_format", autoRoundFormat(s),
			"auto_round", "auto_round:gptqmodel", "auto_round:auto_gptq", "auto_round:auto_awq"),
		oneOf("data_type", s.text("data_type"), "int"),
		s.object("extra_config").eachOnly(autoRoundLayerKeys),
	)
}

// autoRound reads AWQ's layout or GPTQ's. Unlike GPTQModel, it packs codes of any width as a plain stream.
func autoRound(l *layer) (*model.Tensor, error) {
	variant := gptqVariant{planar: func(int64) bool { return false }}
	switch autoRoundFormat(l.settings) {
	case "auto_round:auto_awq":
		return awq(l)
	case "auto_round:auto_gptq":
		variant.zeros = func(stored mmapio.Source, bits int, _ int64) (mmapio.Source, vector.Packing) {
			return stored, vector.Packing{Bits: bits, Offset: -1}
		}
	}
	return l.gptqLayout(variant)
}
