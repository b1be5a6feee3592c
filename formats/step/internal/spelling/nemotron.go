package spelling

import (
	"cmp"
	"strings"
)

var nemotron = &family{
	modelType: "nemotron", class: "NemotronForCausalLM", architecture: "nemotron", partialRotary: true,
	defaults: values{"norm_eps": 1e-5, partialSetting: 0.5},
	settings: all(layerNormDecoder("norm_eps"), squaredReLU, rope(linear), unread("attention.layer_norm_rms_epsilon")),
	modules: join(embeddings, output.with(headRequired), norms.with(offByOne).biased(always),
		attention.biased("attention_bias"), ungatedMLP.biased("mlp_bias")),
}

// Each layer of a Nemotron-H is one thing alone. config.json has a letter for each, or a name.
const (
	lettersKey, kindsKey = "hybrid_override_pattern", "layers_block_type"
	// The letters.
	mambaKind, attentionKind, mlpKind, expertsKind = "M", "*", "-", "E"
)

var kindNames = map[string]string{mambaKind: linearLayer, attentionKind: fullLayer, mlpKind: "mlp", expertsKind: "moe"}

// kinds returns the letters of the layers.
func (t *translation) kinds() string {
	if !t.config.Has(kindsKey) {
		return t.config.Text(lettersKey)
	}
	var letters strings.Builder
	for _, name := range t.config.Texts(kindsKey) {
		letter := "?"
		for kind, known := range kindNames {
			if known == cmp.Or(olderLayerNames[name], name) {
				letter = kind
			}
		}
		letters.WriteString(letter)
	}
	return letters.String()
}

// ofKind reads one letter. It writes none, since that takes every trait, but any placing can be written.
func ofKind(letter string, name trait) pattern {
	return rule(func(t *translation, layer int) bool {
		if t.fromGGUF {
			return t.traits[name][layer]
		}
		kinds := t.kinds()
		return layer < len(kinds) && kinds[layer:layer+1] == letter
	})
}

// layerKinds is for a family whose feed-forward layers are all of one kind.
func layerKinds(feed string) setting {
	write := func(t *translation) {
		letters := perLayer(t, func(layer int) string {
			switch {
			case t.traits[feeding][layer]:
				return feed
			case t.traits[attending][layer]:
				return attentionKind
			}
			return mambaKind
		})
		if t.config.Has(kindsKey) {
			t.config.Set(kindsKey, perLayer(t, func(layer int) string { return kindNames[letters[layer]] }))
		} else {
			t.config.Set(lettersKey, strings.Join(letters, ""))
		}
	}
	return all(
		byLayer(attending, ofKind(attentionKind, attending), inverse(zeroIn(keyHeadsKey))),
		byLayer(feeding, ofKind(feed, feeding), inverse(zeroIn(innerKey))),
		setting{
			toGGUF: func(t *translation) {
				if other := strings.Trim(t.kinds(), mambaKind+attentionKind+feed); other != "" {
					t.Failf("config.json: llama.cpp's %s has no layers of the kind %.1q", t.family.architecture, other)
				}
			},
			toConfig: write, pick: func(t *translation, _ []int) { write(t) },
		},
	)
}

var nemotronHSettings = all(
	setting{toGGUF: func(t *translation) { t.config.Set("num_hidden_layers", len(t.kinds())) }},
	formerly("head_dim", "attention_head_dim"), dimensions, rmsEpsilon("layer_norm_epsilon"), causal(true),
	formerly("n_groups", "mamba_n_groups"), formerly("conv_kernel", "mamba_d_conv"),
	count("conv_kernel", kernelKey), count("ssm_state_size", stateKey), count("n_groups", stateGroupsKey),
	count("mamba_num_heads", stepRankKey), headLength("mamba_head_dim"), unlimitedSteps, unbiased,
	fixed("mlp_hidden_act", "relu2"), fixed("mamba_hidden_act", "silu"), assumed("sliding_window", nil),
	assumed("use_conv_bias", true), assumed("use_bias", false), assumed("mamba_proj_bias", false),
	assumed("mlp_bias", false),
	inert("expand", "num_logits_to_keep", "norm_eps", "rms_norm_eps", "rope_theta", partialSetting,
		"mamba_ssm_cache_dtype",
		"mtp_layers_block_type", "mtp_hybrid_override_pattern", "moe_shared_expert_overlap", "n_shared_experts"),
	unread(thetaKey, "rope.dimension_count", ropeInUseKey, "attention.layer_norm_epsilon"),
)

var nemotronHModules = join(backbone,
	mamba2Layer("mixer").only(not(in(attending)), not(in(feeding))),
	attention.each(func(m *module) { m.torch = strings.Replace(m.torch, "self_attn", "mixer", 1) }).only(in(attending)),
)

var nemotronHNames = strings.NewReplacer("model.", "backbone.", "embedding.", "embeddings.")

var nemotronH = &family{
	modelType: "nemotron_h", class: "NemotronHForCausalLM", architecture: "nemotron_h",
	defaults: values{"num_key_value_heads": 8, "head_dim": 128, "layer_norm_epsilon": 1e-5, "n_groups": 8,
		"conv_kernel": 4},
	settings: all(nemotronHSettings, innerSize, layerKinds(mlpKind),
		inert("n_routed_experts", "num_experts_per_tok", "moe_intermediate_size", "moe_shared_expert_intermediate_size",
			"routed_scaling_factor", "n_group", "topk_group", "norm_topk_prob")),
	prefix: "backbone.", respell: nemotronHNames,
	modules: join(nemotronHModules, feedForward("mixer", ungatedNames, "", inner).only(in(feeding))),
}

var nemotronHMoE = &family{
	modelType: "nemotron_h", class: "NemotronHForCausalLM", architecture: "nemotron_h_moe",
	chosenBy: func(t *translation) bool { return strings.Contains(t.kinds(), expertsKind) },
	defaults: nemotronH.defaults,
	settings: all(nemotronHSettings, expertSize, count("moe_intermediate_size", innerKey), layerKinds(expertsKind),
		expertCounts("n_routed_experts", "num_experts_per_tok"),
		count("moe_shared_expert_intermediate_size", sharedInnerKey),
		routerWeights, expertGroups, assumed("moe_latent_size", nil), inert("intermediate_size"),
		unread("expert_shared_count")),
	prefix: "backbone.", respell: nemotronHNames,
	modules: join(nemotronHModules, join(
		mixture("mixer", ungatedNames, expertInner), choiceBias("mixer.gate.e_score_correction_bias"),
		feedForward("mixer.shared_experts", ungatedNames, "_shexp", sharedInner),
	).only(in(feeding))),
}
