"""Real weights read through a mount as their own libraries load them."""

import filecmp
import json
import subprocess

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_cache_folder_equals_what_safetensors_loads(mount, cache_folder, name):
    folder = cache_folder(name)
    root, tensors = mount(folder), load_file(folder / "model.safetensors")
    assert {path.stem for path in root.glob("*.bin")} == set(tensors)
    assert (root / "__files__/config.json").read_bytes() == (folder / "config.json").read_bytes()
    for key, want in tensors.items():
        sidecar = json.loads((root / f"{key}.json").read_text())
        assert (f"torch.{sidecar['dtype']}", sidecar["shape"]) == (str(want.dtype), list(want.shape))
        got = np.memmap(root / f"{key}.bin", np.uint8, "r")
        assert np.array_equal(got, want.flatten().view(torch.uint8).numpy()), key


def test_quantized_weights_equal_what_gguf_dequantizes(mount, quantized_gguf):
    root, tensors = mount(quantized_gguf), gguf.GGUFReader(quantized_gguf).tensors
    assert {"Q4_K", "Q6_K"} <= {tensor.tensor_type.name for tensor in tensors}
    for tensor in tensors:
        want = gguf.dequantize(tensor.data, tensor.tensor_type).ravel()
        got = np.memmap(root / f".as/float32/{tensor.name}.bin", np.uint32, "r")
        assert np.array_equal(got, want.view(np.uint32)), tensor.name


def test_a_file_from_llama_cpp_converts_to_the_same_bytes(ztfs, quantized_gguf, tmp_path):
    ztfs("convert", quantized_gguf, tmp_path / "copy.gguf")
    assert filecmp.cmp(quantized_gguf, tmp_path / "copy.gguf", shallow=False)


def test_llama_cpp_merges_a_split_model_that_was_edited(ztfs, mount, quantized_gguf, tmp_path):
    def split(*arguments):
        subprocess.run(["llama-gguf-split", *arguments], check=True, capture_output=True)

    split("--split-max-tensors", "100", quantized_gguf, tmp_path / "model")
    first, merged = min(tmp_path.glob("*.gguf")), tmp_path / "merged.gguf"
    root = mount(first, "--rw")
    np.save(root / "extra.npy", np.ones((2, 3), np.float32))
    ztfs("umount", root, "--allow", "mismatch")  # llama.cpp has no place for such a tensor.
    split("--merge", first, merged)
    ztfs("diff", first, merged)
    assert len(gguf.GGUFReader(merged).tensors) == len(gguf.GGUFReader(quantized_gguf).tensors) + 1
