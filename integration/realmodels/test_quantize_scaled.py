"""transformers loads what --quantize writes, and computes what it computes from --dequant of that."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 64,
}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = {
    "llama": (transformers.LlamaForCausalLM, SIZES | {"tie_word_embeddings": True}),
    "narrow-keys": (transformers.Qwen2ForCausalLM, SIZES | {"num_key_value_heads": 1}),
    "odd-width": (transformers.LlamaForCausalLM, SIZES | {"hidden_size": 192}),
    "experts": (
        transformers.Qwen3MoeForCausalLM,
        SIZES | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    ),
    "vision": (
        transformers.LlavaForConditionalGeneration,
        {"text_config": SIZES, "vision_config": VISION, "image_token_index": 63},
    ),
}
# The relative error of normal values, with a little room.
ERRORS = {"fp8": 0.028, "fp8-block": 0.028, "nvfp4": 0.1}


@pytest.mark.parametrize("scheme", ERRORS)
@pytest.mark.parametrize("name", MODELS)
def test_transformers_loads_each_scheme(ztfs, tmp_path, name, scheme):
    torch.manual_seed(0)
    kind, settings = MODELS[name]
    kind(kind.config_class(**settings)).bfloat16().save_pretrained(tmp_path / "source")
    said = ztfs("convert", tmp_path / "source", f"{tmp_path}/quantized/", "--quantize", scheme).stderr
    ztfs("convert", tmp_path / "quantized", f"{tmp_path}/plain/", "--dequant")
    ztfs("verify", tmp_path / "quantized")

    source, stored, plain = (
        load_file(tmp_path / d / "model.safetensors") for d in ("source", "quantized", "plain")
    )
    assert set(plain) == set(source)
    changed = {key for key in source if f"{key}_scale" in stored}
    assert any(key.endswith("down_proj.weight") for key in changed)
    assert not [key for key in changed if any(word in key for word in ("embed", "head", "gate.", "vision"))]
    for key, want in source.items():
        limit = ERRORS[scheme] if key in changed else 0
        assert (plain[key].float() - want).norm() <= limit * want.float().norm(), key

    loaded, report = kind.from_pretrained(tmp_path / "quantized", output_loading_info=True)
    assert not any(report.values())
    want = kind.from_pretrained(tmp_path / "plain", dtype=torch.bfloat16)(TOKENS).logits.float()
    error = (loaded(TOKENS).logits.float() - want).norm() / want.norm()
    if (name, scheme) == ("experts", "nvfp4"):
        # transformers drops the experts' global scales. Once it keeps them, this fails and the notice can go.
        assert error > 0.01
        assert "transformers 5.27 misreads" in said
        return
    # compressed-tensors rounds NVFP4's scales to bfloat16 before it multiplies.
    assert error <= (0.01 if scheme == "nvfp4" else 0)


def test_a_view_is_what_convert_writes(ztfs, mount, tmp_path):
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).save_pretrained(tmp_path / "source")
    ztfs("convert", tmp_path / "source", f"{tmp_path}/quantized/", "--quantize", "nvfp4")
    export = mount(tmp_path / "source") / ".quant/nvfp4/.export"
    for file in "config.json", "model.safetensors":
        assert (export / file).read_bytes() == (tmp_path / "quantized" / file).read_bytes()
