"""--for: llama.cpp gives the token ids and logits that transformers does, and so does the way back."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from runtimes.cases import KINDS
from runtimes.compare import (
    check_both_ways,
    check_there,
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
