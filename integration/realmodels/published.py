"""The tiny models as their publishers save them, which is all that llama.cpp's converter is written for."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from runtimes import tiny

Tensors = dict[str, torch.Tensor]

# The converter looks up special tokens by name, or takes the tokenizer to be of the published kind.
TOKENIZERS = {
    "glm4": "glm",
    "glm4_moe": "glm",
    "glm4_moe_lite": "glm",
    "mistral": "sentence_piece",
    "modernbert": "enclosing",
    "roberta": "enclosing",
}
# Settings that the converter takes for granted.
SETTINGS: dict[str, dict[str, Any]] = {
    # It takes the shared experts' width to be intermediate_size / num_key_value_heads.
    "ernie4_5_moe": {"intermediate_size": 128},
    # It does not state the router's sigmoid, which llama.cpp infers from these sizes.
    "glm4_moe_lite": {"num_hidden_layers": 47, "vocab_size": 154880},
    # It writes no RoPE base for GPT-NeoX, and turns RoPE off in every Granite that has Mamba layers.
    "gpt_neox": {"rotary_emb_base": 10000},
    "granitemoehybrid-dense": {"position_embedding_type": "nope", "shared_intermediate_size": 96},
    "hunyuan_v1_dense": {"max_position_embeddings": 32768, "eod_token_id": 501},
    "qwen2_moe": {"tie_word_embeddings": False},
    # transformers tells transposed experts by their shape, so they must not be square.
    "qwen3_vl_moe": {"moe_intermediate_size": 24},
}
# Keys of config.json that transformers 5 saves otherwise. None removes a key.
GRANITE = {"layer_types": ["mamba", "attention", "mamba"]}
NEMOTRON = {"layers_block_type": None, "rms_norm_eps": 1e-5, "num_nextn_predict_layers": None}
SPELLINGS: dict[str, dict[str, Any]] = {
    "glm4_moe": {"num_nextn_predict_layers": 1},
    "glm4_moe_lite": {"num_nextn_predict_layers": 1, "first_k_dense_replace": 1},
    "gpt_neox": {"rotary_pct": 0.5},
    "granitemoehybrid": GRANITE,
    "granitemoehybrid-dense": GRANITE,
    "nemotron_h": {
        **NEMOTRON,
        "hybrid_override_pattern": "M-*-M",
        "num_hidden_layers": 5,
        **dict.fromkeys(["num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"]),
    },
    "nemotron_h_moe": {**NEMOTRON, "hybrid_override_pattern": "ME*E", "num_hidden_layers": 4},
    "qwen3_5": {"mtp_num_hidden_layers": 1},
    "qwen3_5_moe": {"mtp_num_hidden_layers": 1},
    "qwen3_next": {"mtp_num_hidden_layers": 1},
}


def copy_of_layer(tensors: Tensors, layer: int, prefix: str) -> Tensors:
    mark = f".layers.{layer}."
    return {prefix + name.partition(mark)[2]: -values for name, values in tensors.items() if mark in name}


def glm_prediction_layer(tensors: Tensors) -> Tensors:
    layers = sum(name.endswith("input_layernorm.weight") for name in tensors)
    prefix = f"model.layers.{layers}."
    own = {name: torch.ones(64) for name in ("enorm", "hnorm", "shared_head.norm")}
    own |= {name: torch.ones_like(tensors["lm_head.weight"]) for name in ("embed_tokens", "shared_head.head")}
    own["eh_proj"] = torch.ones(64, 128)
    return copy_of_layer(tensors, layers - 1, prefix) | {f"{prefix}{name}.weight": own[name] for name in own}


def qwen_prediction_layer(tensors: Tensors) -> Tensors:
    own = {name: torch.ones(64) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    own["fc"] = torch.ones(64, 128)
    return copy_of_layer(tensors, 3, "mtp.layers.0.") | {f"mtp.{name}.weight": own[name] for name in own}


def transposed_experts(tensors: Tensors) -> Tensors:
    return {name: values.mT.contiguous() for name, values in tensors.items() if ".experts." in name}


# Tensors that transformers 5 leaves out or saves otherwise.
TENSORS: dict[str, Callable[[Tensors], Tensors]] = {
    "glm4_moe": glm_prediction_layer,
    "glm4_moe_lite": glm_prediction_layer,
    "qwen3_5": qwen_prediction_layer,
    "qwen3_5_moe": qwen_prediction_layer,
    "qwen3_next": qwen_prediction_layer,
    "qwen3_vl_moe": transposed_experts,
}


def make(case: str, folder: Path) -> None:
    tiny.make(case, folder, TOKENIZERS.get(case), **SETTINGS.get(case, {}))
    if case in SPELLINGS:
        config = json.loads((folder / "config.json").read_text())
        text = config.get("text_config", config)
        for key, value in SPELLINGS[case].items():
            text[key] = value
            if value is None:
                del text[key]
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "keep-spelling").touch()
    if case in TENSORS:
        tensors = load_file(folder / "model.safetensors")
        save_file(tensors | TENSORS[case](tensors), folder / "published.safetensors", {"format": "pt"})
        (folder / "published.safetensors").replace(folder / "model.safetensors")
