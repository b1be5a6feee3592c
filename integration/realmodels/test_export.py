"""transformers and llama.cpp run real models from .export/, which exists on no disk."""

import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"


def logits(folder):
    tokens = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(**tokens).logits


@pytest.fixture(scope="module")
def sharded(cache_folder, tmp_path_factory):
    """A folder of shards, and the logits that it gives."""
    original, folder = cache_folder(MODEL), tmp_path_factory.mktemp("sharded")
    AutoModelForCausalLM.from_pretrained(original).save_pretrained(folder, max_shard_size="100MB")
    AutoTokenizer.from_pretrained(original).save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    return folder, logits(folder)


def test_transformers_loads_a_sharded_folder(mount, sharded):
    folder, want = sharded
    assert torch.equal(logits(mount(folder) / ".export"), want)


def test_transformers_loads_a_lossless_tsar(ztfs, mount, sharded, tmp_path):
    folder, want = sharded
    ztfs("convert", folder, tmp_path / "model.tsar")
    assert torch.equal(logits(mount(tmp_path / "model.tsar") / ".export"), want)


def complete(model):
    """What llama.cpp prints when it always takes the likeliest token."""
    command = ["llama-simple", "-m", model, "-n", "12", "-ngl", "0", PROMPT]
    return subprocess.run(command, check=True, capture_output=True).stdout


def test_llama_runs_a_compressed_zt(ztfs, mount, real_gguf, tmp_path):
    ztfs("convert", real_gguf, tmp_path / "model.zt", "--compress", "zstd")
    want = complete(real_gguf)
    assert b"Paris" in want
    assert complete(mount(tmp_path / "model.zt") / ".export/model.gguf") == want


def test_llama_runs_a_float16_model_as_q8_0(mount, real_gguf, tmp_path):
    quantized = tmp_path / "q8_0.gguf"
    subprocess.run(["llama-quantize", real_gguf, quantized, "Q8_0"], check=True, capture_output=True)
    exported = mount(real_gguf) / ".as/q8_0/.export/model.gguf"
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(exported).tensors} == {"Q8_0", "F32"}
    assert complete(exported) == complete(quantized)


def test_llama_sees_a_staged_edit(ztfs, mount, real_gguf, tmp_path):
    path = tmp_path / "model.gguf"
    ztfs("convert", real_gguf, path)
    root, written = mount(path), path.stat().st_mtime_ns
    before = complete(root / ".export/model.gguf")

    norm = np.fromfile(root / "output_norm.weight.bin", np.float32)
    (-norm).tofile(root / ".staging/output_norm.weight.bin")
    staged = complete(root / ".export/model.gguf")
    assert staged != before
    assert path.stat().st_mtime_ns == written

    ztfs("umount", root)
    assert complete(path) == staged


def test_llama_runs_a_model_that_was_patched_in_place(ztfs, real_gguf, tmp_path):
    patched, want = shutil.copy(real_gguf, tmp_path), complete(real_gguf)
    ztfs("meta", "set", "--in-place", patched, "general.description", "longer than its room " * 500)
    assert complete(patched) == want
    ztfs("meta", "rm", "--in-place", patched, "general.description")
    assert complete(patched) == want
