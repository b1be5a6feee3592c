"""The small models that the manual's examples read."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import onnx
import peft
import scipy.io
import scipy.sparse
import torch
import torch.distributed.checkpoint
import transformers

from runtimes import test_towers, tiny

# Rows of 256 fill the blocks of every quantized type.
LLAMA = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
TOKENS = {"vocab_size": tiny.VOCABULARY, "bos_token_id": 500, "eos_token_id": 501}
# llama-cli aborts on output that is not UTF-8, so the models must not favour these byte tokens.
NOT_ASCII = slice(94, 256)


def save_llama(folder: Path, seed: int) -> transformers.LlamaForCausalLM:
    torch.manual_seed(seed)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, **TOKENS)).bfloat16()
    model.lm_head.weight.data[NOT_ASCII] = 0
    model.save_pretrained(folder)
    tiny.byte_level(folder)
    (folder / "chat_template.jinja").write_text("You are SmolLM.\n" + tiny.TEMPLATE)
    return model


def save_models(folder: Path) -> None:
    model = save_llama(folder / "model", seed=0)
    weights = model.state_dict()
    torch.save({f"module.{name}": values for name, values in weights.items()}, folder / "checkpoint.pt")
    torch.distributed.checkpoint.save({"model": weights}, checkpoint_id=folder / "step-1000", no_dist=True)
    lora = peft.LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(model, lora).save_pretrained(folder / "adapter")

    for step in (1, 2, 3):
        save_llama(folder / f"run/checkpoint-{step}", seed=step)

    diverged = save_llama(folder / "diverged", seed=0)
    diverged.model.layers[3].mlp.up_proj.weight.data[5, 7] = torch.nan
    diverged.save_pretrained(folder / "diverged")

    test_towers.make("qwen3_vl", folder / "qwen-vl")
    (folder / "some.txt").write_text("\n".join(tiny.CORPUS)[:4000])


def save_arrays(folder: Path) -> None:
    matrix = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    np.savez(folder / "weights.npz", w=matrix)
    (folder / "weights.pkl").write_bytes(pickle.dumps({"w": matrix}))
    with h5py.File(folder / "model.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = matrix

    symmetric = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(8, 8))
    scipy.io.mmwrite(folder / "system.mtx", symmetric, symmetry="general")

    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1, 128] x) => (float[1, 128] y) {y = MatMul(x, w)}'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(matrix, "w"))
    onnx.save(graph, folder / "model.onnx")
