"""A vision tower becomes a projector that gives transformers' image embeddings in libmtmd, and comes back."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from runtimes import tiny
from runtimes.cases import DECODER
from runtimes.compare import error, run

PIXELS = np.random.default_rng(0).integers(0, 256, (192, 192, 3), np.uint8)
TEXT = {**DECODER, "head_dim": 16, "vocab_size": tiny.VOCABULARY, "pad_token_id": 0}
IDS = {"bos_token_id": None, "eos_token_id": None}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN = {"depth": 4, "num_heads": 2, "hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 64}
# llama.cpp interpolates learned positions in its own way, so there is one for each of the image's patches.
QWEN3 = {**QWEN, "num_position_embeddings": 144, "deepstack_visual_indexes": [0, 2]}
QWEN35 = {**QWEN, "num_position_embeddings": 144}
SECTIONS = {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
DELTA = {
    "num_hidden_layers": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5},
}
GEMMA4 = {"hidden_size_per_layer_input": 0, "global_head_dim": 16, "sliding_window": 8}
QWEN_IMAGES = ("Qwen2VL", {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.4], "patch_size": 16})
QWEN_TOKENS = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
# Each has its text_config, its vision_config, its other settings and its image processor.
CASES = {
    "qwen2_vl": (SECTIONS, {"depth": 2, "num_heads": 2, "embed_dim": 32, "hidden_size": 64}, {}, QWEN_IMAGES),
    "qwen2_5_vl": (SECTIONS, {**QWEN, "fullatt_block_indexes": [1, 3]}, {}, QWEN_IMAGES),
    "qwen3_vl": (SECTIONS, QWEN3, {}, QWEN_IMAGES),
    "qwen3_vl_moe": (SECTIONS | EXPERTS, QWEN3, {}, QWEN_IMAGES),
    "qwen3_5": (DELTA, QWEN35, {}, QWEN_IMAGES),
    "qwen3_5_moe": (DELTA | EXPERTS, QWEN35, {}, QWEN_IMAGES),
    "gemma3": (
        {"query_pre_attn_scalar": 16},
        {**TOWER, "image_size": 192, "vision_use_head": False},
        {"mm_tokens_per_image": 16},
        ("Gemma3", {"size": {"height": 192, "width": 192}}),
    ),
    "gemma4": (
        GEMMA4,
        {**TOWER, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 64}
        | {"use_clipped_linears": True, "standardize": True},
        {},
        ("Gemma4", {}),
    ),
    "mistral3": (
        {"model_type": "mistral", "sliding_window": None},
        {**TOWER, "model_type": "pixtral", "hidden_act": "silu", "image_size": 256},
        {"multimodal_projector_bias": True, "tie_word_embeddings": False},
        ("Pixtral", {}),
    ),
}
TOKENS = {
    "gemma3": ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
    "gemma4": ["<|image|>", "<|image>", "<image|>"],
    "mistral3": ["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
}


def make(family, folder):
    text, vision, outer, (processor, images) = CASES[family]
    folder.mkdir()
    tiny.byte_level(folder, tiny.QWEN2)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(TOKENS.get(family, QWEN_TOKENS), special_tokens=True)
    tokenizer.save_pretrained(folder)
    getattr(transformers, processor + "ImageProcessorPil")(**images).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        family, text_config=TEXT | IDS | text, vision_config={"patch_size": 16} | vision, **outer
    )
    model = AutoModelForImageTextToText.from_config(config)
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 0:
            tensor.fill_(-2 if name.endswith("min") else 2.5)
        else:
            is_scale = tensor.ndim == 1 and not name.endswith("bias")
            tensor.normal_(mean=float(is_scale), std=0.03 if "patch_" in name and tensor.ndim > 1 else 0.12)
    model.save_pretrained(folder)


@torch.no_grad()
def features(folder):
    """The embeddings of PIXELS, as llama.cpp lays them out, and the logits of a text."""
    model, loading = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    inputs = AutoImageProcessor.from_pretrained(folder)(
        Image.fromarray(PIXELS), do_resize=False, return_tensors="pt"
    )
    inputs.pop("num_soft_tokens_per_image", None)
    inputs.pop("num_crops", None)
    output = model.model.get_image_features(**inputs)
    deep = getattr(output, "deepstack_features", None) or []
    rows = torch.cat([output.pooler_output[0], *(d[0] if isinstance(d, tuple) else d for d in deep)], -1)
    if model.config.model_type == "mistral3":
        row_break = model.get_input_embeddings().weight[
            AutoTokenizer.from_pretrained(folder).vocab["[IMG_BREAK]"]
        ]
        rows = torch.cat([rows.view(6, 6, -1), row_break.expand(6, 1, -1)], 1).flatten(0, 1)[:-1]
    # Positions that differ by axis show whether the sections of RoPE have come back.
    positions = (
        {"position_ids": torch.arange(15).view(3, 1, 5) ** 2} if "qwen" in model.config.model_type else {}
    )
    return rows.numpy(), model(torch.tensor([[4, 35, 28, 46, 31]]), **positions).logits[0].numpy()


def mtmd_features(model, projector, scratch):
    np.save(scratch / "pixels.npy", PIXELS)
    script = Path(__file__).with_name("mtmd.py")
    run(sys.executable, script, model, projector, scratch / "pixels.npy", scratch / "features.npy")
    return np.load(scratch / "features.npy")


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3", "mistral3"])
def test_a_tower_runs_in_bfloat16(ztfs, tmp_path, family):
    make(family, tmp_path / "hf")
    ztfs("convert", tmp_path / "hf", f"{tmp_path}/narrow/", "--dtype", "bfloat16")
    ztfs("convert", tmp_path / "narrow", tmp_path / "m.gguf", "--dtype", "q8_0")
    got = mtmd_features(tmp_path / "m.gguf", tmp_path / "mmproj-m.gguf", tmp_path)
    assert error(got, features(tmp_path / "hf")[0]) < 0.05


@pytest.mark.parametrize("family", CASES)
def test_a_tower_sees_alike(ztfs, tmp_path, family):
    folder, model, back = tmp_path / "hf", tmp_path / "tiny.gguf", tmp_path / "back"
    make(family, folder)
    want, logits = features(folder)
    assert "left out: vis" not in ztfs("convert", folder, model).stderr
    got = mtmd_features(model, tmp_path / "mmproj-tiny.gguf", tmp_path)
    if family == "gemma4" and np.allclose((got**2).mean(1), 1):
        # Older builds normalize after the projection, and not before it, which changes each row's length.
        got *= np.sqrt((want**2).mean(1, keepdims=True))
    # ggml convolves in float16, and looks GELU up in a table of it.
    assert error(got, want) < 5e-3

    ztfs("convert", model, f"{back}/")
    returned = features(back)
    assert error(returned[0], want) < 1e-5
    assert error(returned[1], logits) < 1e-5


def test_a_projector_belongs_to_its_model(ztfs, tmp_path):
    folder, one, two = tmp_path / "hf", tmp_path / "one", tmp_path / "two"
    make("gemma3", folder)
    ztfs("convert", folder, f"{one}/", "--format", "gguf")
    exported = ztfs("cat", folder, ".for/llama.cpp/.export/mmproj-model.gguf", text=False).stdout
    assert exported == (one / "mmproj-model.gguf").read_bytes()

    def sees(source, *flags):
        config = ztfs("cat", source, "--for", "transformers", *flags, "__files__/config.json").stdout
        return "vision_config" in json.loads(config)

    (one / "mmproj-model.gguf").rename(one / "mmproj-F32.gguf")
    assert sees(one)
    assert sees(one / "model.gguf")
    shutil.copy(one / "mmproj-F32.gguf", one / "mmproj-F16.gguf")
    assert not sees(one)
    two.mkdir()
    shutil.copy(one / "model.gguf", two)
    assert not sees(two)
    assert sees(two, "--mmproj", one / "mmproj-F16.gguf")
    done = ztfs("ls", two, "--for", "transformers", "--mmproj", one / "model.gguf", check=False)
    assert (done.returncode, "no projector" in done.stderr) == (1, True)

    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["hidden_act"] = "relu"
    (folder / "config.json").write_text(json.dumps(config))
    said = ztfs("convert", folder, two / "blind.gguf").stderr
    assert "hidden_act" in said
    assert "the vision tower is left out" in said
    assert not (two / "mmproj-blind.gguf").exists()
