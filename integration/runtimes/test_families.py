"""--for: llama.cpp gives the token ids and logits that transformers does, and so does the way back."""

import json
import shutil

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from runtimes.cases import KINDS
from runtimes.compare import (
    check_both_ways,
    check_there,
    error,
    llama_outputs,
    sample,
    torch_outputs,
)


@pytest.mark.parametrize("case", KINDS)
def test_a_tiny_model_runs_alike(ztfs, tiny_model, tmp_path, case):
    check_both_ways(ztfs, tiny_model(case), tmp_path)


def test_a_quantized_checkpoint_runs_as_its_values(ztfs, tiny_model, tmp_path):
    plain, scaled = (shutil.copytree(tiny_model("llama3"), tmp_path / name) for name in ("plain", "scaled"))
    values, stored = load_file(plain / "model.safetensors"), load_file(plain / "model.safetensors")
    for name in [name for name in values if name.endswith("_proj.weight")]:
        scales = values[name].abs().amax(1, keepdim=True) / 448
        stored[name], stored[name + "_scale"] = (values[name] / scales).to(torch.float8_e4m3fn), scales
        values[name] = stored[name].float() * scales
    save_file(values, plain / "model.safetensors")
    save_file(stored, scaled / "model.safetensors")
    config = json.loads((scaled / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fbgemm_fp8"}
    (scaled / "config.json").write_text(json.dumps(config))
    check_there(ztfs, scaled, tmp_path / "model.gguf", torch_outputs(plain, sample(plain)[1]))


def test_mxfp4_experts_are_repacked_both_ways(ztfs, tiny_model, tmp_path):
    plain, packed = (shutil.copytree(tiny_model("gpt_oss"), tmp_path / name) for name in ("plain", "packed"))
    values, stored = load_file(plain / "model.safetensors"), load_file(plain / "model.safetensors")
    torch.manual_seed(0)
    for name in [name for name in values if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = stored.pop(name).shape
        codes = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, codes.shape[:-1], dtype=torch.uint8)
        stored[name + "_blocks"], stored[name + "_scales"] = codes, scales
        values[name] = convert_moe_packed_tensors(codes, scales, dtype=torch.float32).contiguous()
    save_file(values, plain / "model.safetensors")
    save_file(stored, packed / "model.safetensors")
    config = json.loads((packed / "config.json").read_text())
    (packed / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}})
    )

    model, wide, (text, ids) = tmp_path / "model.gguf", tmp_path / "wide.gguf", sample(plain)
    assert "dequantized" not in ztfs("convert", packed, model).stderr
    types = {t.tensor_type.name for t in gguf.GGUFReader(model).tensors if t.name.endswith("_exps.weight")}
    assert types == {"MXFP4"}
    # llama.cpp rounds what it multiplies such blocks by, so the exact comparison is of their values.
    ztfs("convert", model, wide, "--dtype", "float32")
    assert error(llama_outputs(wide, text, tmp_path, embeddings=False), torch_outputs(plain, ids)) < 1e-4
    ztfs("convert", model, f"{tmp_path}/back/")
    torch.testing.assert_close(load_file(tmp_path / "back/model.safetensors"), stored, rtol=0, atol=0)
    assert "it fits" in ztfs("verify", tmp_path / "back").stdout
