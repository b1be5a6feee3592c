"""The settings of the tiny models. Each differs from the defaults wherever that could hide a fault."""

from typing import Any

DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
GEMMA = {**DECODER, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
EXPERTS = {**DECODER, "num_experts_per_tok": 2, "num_local_experts": 12}
QWEN_EXPERTS = {**EXPERTS, "moe_intermediate_size": 32, "norm_topk_prob": True}
TRAINED = {"original_max_position_embeddings": 64}
BANDS = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
FACTORS = {"short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5], "long_factor": [1.5, 2.0, 3.0, 4.0, 6.0, 8.0]}
YARN = {"rope_type": "yarn", "factor": 4.0, **TRAINED}
UNGROUPED = {**DECODER, "num_key_value_heads": 4}
ENCODER = {key: value for key, value in DECODER.items() if "value" not in key}
WINDOWED = {**DECODER, "num_hidden_layers": 5, "sliding_window": 8}
NO_INNER = {key: value for key, value in DECODER.items() if key != "intermediate_size"}
SMALL_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = {**SMALL_EXPERTS, "shared_expert_intermediate_size": 40}
DELTA = {
    **NO_INNER,
    "num_hidden_layers": 4,
    "head_dim": 32,
    "full_attention_interval": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "mrope_section": [3, 3, 2]}}
QWEN35 = {**DELTA, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
# llama.cpp 9222 does not read this family's epsilon, and takes 0.
QWEN2_VL = {**DECODER, **SECTIONS, "rms_norm_eps": 1e-9}
QWEN_VL = {**DECODER, "head_dim": 16, **SECTIONS}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
DEEP_STACK = {"vision_config": {**QWEN_TOWER, "deepstack_visual_indexes": [0]}}
GEMMA4 = {
    **DECODER,
    "num_hidden_layers": 4,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": 512,
}
ROUTED = {
    "num_hidden_layers": 3,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "n_shared_experts": 2,
    "routed_scaling_factor": 1.5,
}
GROUPS = {**ROUTED, "n_group": 4, "topk_group": 2, "first_k_dense_replace": 1}
LATENT = {
    **UNGROUPED,
    "kv_lora_rank": 32,
    "q_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 12,
}
GRANITE = {
    **DECODER,
    "embedding_multiplier": 3.0,
    "logits_scaling": 2.0,
    "residual_multiplier": 0.7,
    "attention_multiplier": 0.2,
}
GRANITE_HYBRID = {
    **GRANITE,
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "mamba_n_heads": 8,
    "mamba_d_state": 16,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 40,
}
NEMOTRON_H = {
    **{key: value for key, value in DECODER.items() if "layers" not in key},
    "head_dim": 32,
    "ssm_state_size": 16,
    "mamba_num_heads": 8,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "chunk_size": 16,
}
LFM2 = {**DECODER, "num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
MAMBA = {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 16}


# Each case is a model_type, a tokenizer and settings.
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "llama": ("llama", "sentence_piece", {**DECODER, "attention_bias": True, "mlp_bias": True}),
    "llama3": (
        "llama",
        "llama3",
        {**DECODER, "head_dim": 32, "rope_parameters": {**BANDS, "rope_theta": 5e5}},
    ),
    "llama-odd-bands": (
        "llama",
        "llama3",
        {**DECODER, "rope_parameters": {**BANDS, "low_freq_factor": 0.7, "high_freq_factor": 9.0}},
    ),
    "mistral": (
        "mistral",
        "json_alone",
        {**DECODER, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mixtral": ("mixtral", "sentence_piece", EXPERTS),
    "mixtral-fused": ("mixtral", "sentence_piece", EXPERTS),
    "qwen2": ("qwen2", "qwen", {**DECODER, "tie_word_embeddings": True}),
    "qwen3": (
        "qwen3",
        "qwen",
        {**DECODER, "head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 4.0, **TRAINED}},
    ),
    "qwen3_moe": ("qwen3_moe", "qwen", QWEN_EXPERTS),
    "qwen3_moe-fused": ("qwen3_moe", "qwen", QWEN_EXPERTS),
    "gemma2": ("gemma2", "gemma", {**GEMMA, "attn_logit_softcapping": 5.0, "final_logit_softcapping": 8.0}),
    # llama.cpp knows the 27B by its layers, and then scales the queries by another rule.
    "gemma2-27b": ("gemma2", "gemma", {**GEMMA, "num_hidden_layers": 46, "query_pre_attn_scalar": 16}),
    "gemma3_text": ("gemma3_text", "gemma", {**GEMMA, "num_hidden_layers": 7}),
    "gemma3-odd-pattern": (
        "gemma3_text",
        "gemma",
        {
            **GEMMA,
            "num_hidden_layers": 4,
            "sliding_window_pattern": 3,
            "rope_local_base_freq": 500.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "phi3": ("phi3", "sentence_piece", {**DECODER, "original_max_position_embeddings": 256}),
    "phi3-longrope": (
        "phi3",
        "sentence_piece",
        {
            **DECODER,
            "max_position_embeddings": 2048,
            "original_max_position_embeddings": 512,
            "partial_rotary_factor": 0.75,
            "rope_scaling": {"rope_type": "longrope", **FACTORS},
        },
    ),
    "gpt2": ("gpt2", "gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256}),
    "bert": ("bert", "word_piece", {key: value for key, value in DECODER.items() if "value" not in key}),
    "mistral-alternating": (
        "ministral",
        "sentence_piece",
        {
            **DECODER,
            "head_dim": 16,
            "sliding_window": 200,
            "layer_types": ["full_attention", "sliding_attention"],
        },
    ),
    "gemma3-no-window": ("gemma3_text", "gemma", {**GEMMA, "layer_types": ["full_attention"] * 2}),
    "qwen3-attention-factor": (
        "qwen3",
        "qwen",
        {**DECODER, "rope_parameters": {**YARN, "attention_factor": 1.3}},
    ),
    "qwen3_5": (
        "qwen3_5",
        "qwen",
        {"text_config": {**QWEN35, "intermediate_size": 96}, "vision_config": QWEN_TOWER},
    ),
    "qwen3_5_moe": ("qwen3_5_moe_text", "qwen", {**QWEN35, **SHARED_EXPERT}),
    "qwen3_next": ("qwen3_next", "qwen", {**DELTA, **SHARED_EXPERT}),
    "qwen2_moe": ("qwen2_moe", "qwen", {**DECODER, **SHARED_EXPERT, "tie_word_embeddings": True}),
    "qwen2_vl": (
        "qwen2_vl",
        "qwen",
        {
            "text_config": QWEN2_VL,
            "vision_config": {"depth": 1, "embed_dim": 32, "num_heads": 2, "hidden_size": 64},
        },
    ),
    "qwen2_5_vl": ("qwen2_5_vl", "qwen", {"text_config": QWEN2_VL, "vision_config": QWEN_TOWER}),
    "qwen3_vl": ("qwen3_vl", "qwen", {"text_config": QWEN_VL, **DEEP_STACK}),
    "qwen3_vl_moe": ("qwen3_vl_moe", "qwen", {"text_config": {**QWEN_VL, **SMALL_EXPERTS}, **DEEP_STACK}),
    "gemma": ("gemma", "gemma", {**DECODER, "head_dim": 32}),
    "gemma-embedding": (
        "gemma3_text",
        "gemma",
        {**GEMMA, "num_hidden_layers": 7, "use_bidirectional_attention": True},
    ),
    "gemma4": (
        "gemma4_text",
        "gemma",
        {
            **GEMMA4,
            "hidden_size_per_layer_input": 8,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "final_logit_softcapping": 8.0,
        },
    ),
    "gemma4-experts": (
        "gemma4",
        "gemma",
        {
            "text_config": {
                **GEMMA4,
                "hidden_size_per_layer_input": 0,
                "pad_token_id": 0,
                "attention_k_eq_v": True,
                "num_global_key_value_heads": 1,
                "enable_moe_block": True,
                "num_experts": 6,
                "top_k_experts": 2,
                "moe_intermediate_size": 32,
            }
        },
    ),
    "gpt_oss": ("gpt_oss", "gpt2", {**EXPERTS, "head_dim": 32, "sliding_window": 8, "rope_parameters": YARN}),
    "deepseek_v2": ("deepseek_v2", "gpt2", {**LATENT, **ROUTED, "q_lora_rank": None}),
    "deepseek_v3": (
        "deepseek_v3",
        "gpt2",
        {
            **LATENT,
            **GROUPS,
            "scoring_func": "sigmoid",
            "rope_parameters": {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
        },
    ),
    "glm4_moe_lite": ("glm4_moe_lite", "gpt2", {**LATENT, **ROUTED, "rms_norm_eps": 1e-6}),
    "glm4_moe": (
        "glm4_moe",
        "gpt2",
        {**DECODER, **GROUPS, "head_dim": 32, "use_qk_norm": True, "attention_bias": True},
    ),
    "glm4": ("glm4", "gpt2", {**DECODER, "head_dim": 32}),
    "dots1": ("dots1", "gpt2", {**UNGROUPED, **GROUPS, "norm_topk_prob": True}),
    "ministral3": (
        "mistral3",
        "llama3",
        {
            "text_config": {
                **DECODER,
                "model_type": "ministral3",
                "head_dim": 32,
                "rope_parameters": {
                    **YARN,
                    "factor": 16.0,
                    "original_max_position_embeddings": 16,
                    "mscale": 1.0,
                    "mscale_all_dim": 1.0,
                    "llama_4_scaling_beta": 0.3,
                },
            },
            "vision_config": {
                "hidden_size": 32,
                "intermediate_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
            },
        },
    ),
    "llama4": (
        "llama4_text",
        "llama3",
        {
            **EXPERTS,
            "num_hidden_layers": 4,
            "head_dim": 16,
            "intermediate_size_mlp": 80,
            "interleave_moe_layer_step": 2,
            "rope_parameters": BANDS,
        },
    ),
    "minimax_m2": ("minimax_m2", "gpt2", {**EXPERTS, "head_dim": 32, "rotary_dim": 16}),
    "lfm2": ("lfm2", "llama3", {**LFM2, "block_multiple_of": 24}),
    "lfm2_moe": ("lfm2_moe", "llama3", {**LFM2, **SMALL_EXPERTS, "num_dense_layers": 1}),
    "granite": ("granite", "gpt2", GRANITE),
    "granitemoe": ("granitemoe", "gpt2", {**GRANITE, "num_local_experts": 6}),
    "granitemoehybrid": ("granitemoehybrid", "gpt2", {**GRANITE_HYBRID, "num_local_experts": 6}),
    "granitemoehybrid-dense": (
        "granitemoehybrid",
        "gpt2",
        {
            **GRANITE_HYBRID,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "position_embedding_type": "rope",
        },
    ),
    "nemotron": ("nemotron", "sentence_piece", DECODER),
    "nemotron_h": ("nemotron_h", "gpt2", {**NEMOTRON_H, "hybrid_override_pattern": "M-*-M"}),
    "nemotron_h_moe": (
        "nemotron_h",
        "gpt2",
        {
            **NEMOTRON_H,
            "hybrid_override_pattern": "ME*E",
            "moe_intermediate_size": 32,
            "moe_shared_expert_intermediate_size": 40,
            "routed_scaling_factor": 2.5,
        },
    ),
    "mamba": ("mamba", "gpt2", MAMBA),
    "mamba2": ("mamba2", "gpt2", {**MAMBA, "num_heads": 8, "head_dim": 16, "n_groups": 1, "chunk_size": 16}),
    "smollm3": ("smollm3", "llama3", {**DECODER, "num_hidden_layers": 5}),
    "olmo": ("olmo", "gpt2", {**DECODER, "clip_qkv": 1.5}),
    "olmo2": ("olmo2", "gpt2", DECODER),
    "olmo3": ("olmo3", "gpt2", {**WINDOWED, "rope_scaling": YARN}),
    "olmoe": ("olmoe", "gpt2", {**UNGROUPED, "num_experts": 6, "num_experts_per_tok": 2}),
    "cohere": ("cohere", "gpt2", DECODER),
    "cohere-plus": ("cohere", "gpt2", {**DECODER, "num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": ("cohere2", "gpt2", {**WINDOWED, "rotary_pct": 1.0}),
    "ernie4_5": ("ernie4_5", "sentence_piece", {**DECODER, "head_dim": 32}),
    "ernie4_5_moe": (
        "ernie4_5_moe",
        "sentence_piece",
        {**DECODER, "moe_num_experts": 6, "moe_k": 2, "moe_intermediate_size": 32},
    ),
    "exaone4": (
        "exaone4",
        "gpt2",
        {**DECODER, "sliding_window": None, "layer_types": ["full_attention"] * 2},
    ),
    "exaone4-32b": ("exaone4", "gpt2", {**WINDOWED, "num_hidden_layers": 64}),
    "hunyuan_v1_dense": (
        "hunyuan_v1_dense",
        "gpt2",
        {
            **DECODER,
            "head_dim": 32,
            "rope_parameters": {"rope_type": "dynamic", "alpha": 100.0, "factor": 1.0},
        },
    ),
    "seed_oss": ("seed_oss", "gpt2", {**DECODER, "head_dim": 32}),
    "arcee": ("arcee", "llama3", {**DECODER, "rope_parameters": YARN}),
    "stablelm": ("stablelm", "gpt2", {**DECODER, "use_qkv_bias": True}),
    "starcoder2": ("starcoder2", "gpt2", DECODER),
    "jais2": ("jais2", "gpt2", UNGROUPED),
    "phi": ("phi", "gpt2", {**UNGROUPED, "intermediate_size": 256}),
    "gpt_neox": ("gpt_neox", "gpt2", {**ENCODER, "rotary_pct": 0.5, "rotary_emb_base": 500}),
    "gpt_bigcode": ("gpt_bigcode", "gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}),
    "bloom": ("bloom", "gpt2", {"hidden_size": 64, "n_layer": 2, "n_head": 4}),
    "roberta": (
        "roberta",
        "word_piece",
        {**ENCODER, "max_position_embeddings": 258, "type_vocab_size": 1, "pad_token_id": 4},
    ),
    "distilbert": ("distilbert", "word_piece", {"dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4}),
    "modernbert": (
        "modernbert",
        "word_piece",
        {
            **ENCODER,
            "num_hidden_layers": 4,
            "local_attention": 8,
            "layer_norm_eps": 1e-5,
            "cls_token_id": 2,
            "sep_token_id": 3,
        },
    ),
    "eurobert": ("eurobert", "llama3", {**DECODER, "classifier_pooling": "mean", "mask_token_id": 3}),
}

# One family of each kind, which every change must pass. `make real-models` runs them all.
KINDS = [
    "llama",
    "llama3",
    "mixtral",
    "gemma3_text",
    "phi3-longrope",
    "gpt2",
    "bert",
    "qwen3_5",
    "qwen3_vl_moe",
    "gemma4",
    "gpt_oss",
    "deepseek_v3",
    "granitemoehybrid",
    "nemotron_h_moe",
    "lfm2",
    "modernbert",
]
