package spelling

import "ztfs/formats/model"

// ERNIE's RoPE pairs neighbours, so no rows move.
var ernie = &family{
	modelType: "ernie4_5", class: "Ernie4_5ForCausalLM", architecture: "ernie4_5",
	defaults: values{"num_key_value_heads": 2, "head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
		model.TieKey: true},
	settings: all(decoder, silu, assumed("use_bias", false), rope(linear)),
	modules:  join(frame, attention, mlp),
}

// expertSpan places experts in every n-th layer from a first to a last.
var expertSpan = pattern{
	read: func(t *translation, s side) []bool {
		first, step := s.CountOr("moe_layer_start_index", 0), s.CountOr("moe_layer_interval", 1)
		last := int64(s.NumberOr("moe_layer_end_index", -1))
		return perLayer(t, func(layer int) bool {
			n := int64(layer)
			return (n+1)%step == 0 && n >= first && (last < 0 || n <= last)
		})
	},
	write: func(t *translation, s side, has []bool) {
		after("moe_layer_start_index").write(t, s, has)
		s.Set("moe_layer_interval", 1)
		s.Set("moe_layer_end_index", len(has)-1)
	},
}

// sharedExperts are counted in transformers, and llama.cpp has their width.
var sharedExperts = setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key(sharedInnerKey), t.config.CountOr("moe_num_shared_experts", 0)*expertInner(t))
	},
	toConfig: func(t *translation) {
		t.config.Set("moe_num_shared_experts", t.keys.CountOr(t.key(sharedInnerKey), 0)/expertInner(t))
	},
}

var ernieMoE = &family{
	modelType: "ernie4_5_moe", class: "Ernie4_5_MoeForCausalLM", architecture: "ernie4_5-moe",
	defaults: values{
		"num_key_value_heads": 4, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "moe_num_shared_experts": 2,
		"moe_layer_start_index": 1, model.TieKey: true,
	},
	settings: all(ernie.settings, expertCounts("moe_num_experts", "moe_k"), expertSize, sharedExperts,
		byLayer(routed, expertSpan, leadingDense), derived(stepKey, one), unread("expert_shared_count"),
		inert("moe_norm_min", "moe_capacity", "moe_gate", "moe_use_aux_free")),
	modules: join(frame, attention, mlp.only(not(in(routed))), join(
		mixture("mlp", usualNames, expertInner),
		choiceBias("mlp.moe_statics.e_score_correction_bias").storedAs(one, experts),
		feedForward("mlp.shared_experts", usualNames, "_shexp", sharedInner).only(positive(sharedInnerKey)),
	).only(in(routed))),
}
