"""NumPy edits real bfloat16 and Q4_K_M weights in place, and the runtimes compute with the edit."""

import shutil

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from runtimes.compare import error, llama_outputs, sample, torch_outputs

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def edit(path, rows):
    weight = np.load(path, mmap_mode="r+")
    weight[rows] = 0
    weight.flush()


def test_transformers_computes_with_an_edited_bfloat16_weight(ztfs, mount, cache_folder, tmp_path):
    folder, name = (
        shutil.copytree(cache_folder(SMOLLM), tmp_path / "m"),
        "model.layers.3.mlp.down_proj.weight",
    )
    _, ids = sample(folder)
    original = torch_outputs(folder, ids)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        model.get_parameter(name)[5:200] = 0
        want = model(torch.tensor([ids])).logits[0].numpy()
    assert error(original, want) > 0.01

    root = mount(folder, "--rw")
    edit(root / f".npy/{name}.npy", slice(5, 200))
    assert error(torch_outputs(root / ".export", ids), want) < 1e-5
    ztfs("umount", root)
    assert error(torch_outputs(folder, ids), want) < 1e-5


def test_llama_cpp_computes_with_an_edited_q4_k_m_weight(ztfs, mount, cache_folder, tmp_path):
    model, by_hand, name = tmp_path / "m.gguf", tmp_path / "by-hand.gguf", "blk.3.ffn_down.weight"
    ztfs("convert", cache_folder(SMOLLM), model, "--for", "llama.cpp", "--dtype", "q4_k_m")
    text, _ = sample(cache_folder(SMOLLM))

    def logits(path):
        return np.array(llama_outputs(path, text, tmp_path, embeddings=False))

    shutil.copy(model, by_hand)
    [tensor] = (t for t in gguf.GGUFReader(by_hand, "r+").tensors if t.name == name)
    assert tensor.tensor_type == gguf.GGMLQuantizationType.Q4_K
    tensor.data[5:200] = 0
    want = logits(by_hand)
    assert error(logits(model), want) > 0.01

    root = mount(model, "--rw", "--in-place")
    edit(root / f".npy/{name}.npy", slice(5, 200))
    assert error(logits(root / ".export/model.gguf"), want) < 1e-5
    ztfs("umount", root)
    assert error(logits(model), want) < 1e-5
    [packed] = (t for t in gguf.GGUFReader(model).tensors if t.name == name)
    np.testing.assert_array_equal(packed.data[200:], tensor.data[200:])
