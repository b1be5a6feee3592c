"""ztfs chooses the types that llama-quantize does."""

import json
import re
import subprocess

import gguf
import numpy as np
import pytest

MIXES = [
    *(
        "q4_0",
        "q4_1",
        "q5_0",
        "q5_1",
        "q2_k",
        "q2_k_s",
        "q3_k",
        "q3_k_s",
        "q3_k_m",
        "q3_k_l",
        "q4_k",
        "q4_k_s",
    ),
    *(
        "q4_k_m",
        "q5_k",
        "q5_k_s",
        "q5_k_m",
        "q6_k",
        "iq4_nl",
        "iq4_xs",
        "iq3_xxs",
        "iq3_xs",
        "iq3_s",
        "iq3_m",
    ),
    *("iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq1_s", "iq1_m", "tq1_0", "tq2_0", "q1_0", "mxfp4_moe"),
]
FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
ATTENTION = ["attn_q", "attn_k", "attn_v", "attn_output"]
DENSE = [*ATTENTION, "ffn_gate", "ffn_up", "ffn_down"]
EXPERTS = [*ATTENTION, "ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"]
FUSED = ["attn_qkv", "attn_output", "ffn_up", "ffn_down"]
# llama-quantize goes by names and keys alone, so these skeletons need not be models that run.
SKELETONS = {
    "tied": {"tied": True},
    "narrow rows": {"row": 96},
    "odd rows": {"odd": "ffn_up"},
    "70B": {"layers": 80, "key_heads": 1},
    "shared keys": {"heads": 4, "key_heads": 1},
    "65B": {"layers": 80},
    "72B": {"architecture": "qwen2", "layers": 80},
    "8 experts": {"matrices": EXPERTS, "experts": 8},
    "shared experts": {"architecture": "qwen2moe", "matrices": [*EXPERTS, "ffn_down_shexp"], "experts": 4},
    "falcon": {"architecture": "falcon", "matrices": FUSED, "layers": 32},
    "fused": {"architecture": "gpt2", "matrices": FUSED},
}
DELICATE = [
    *("position_embd", "token_types", "blk.0.attn_q_norm", "blk.0.ssm_conv1d", "blk.0.shortconv.conv"),
    *("blk.0.time_mix_w1", "blk.0.time_mix_decay_w2", "blk.0.time_mix_key", "blk.0.altup_router"),
    *("enc.blk.0.attn_rel_b", "per_layer_model_proj", "v.patch_embd", "v.position_embd"),
]


def write_skeleton(
    path,
    architecture="llama",
    matrices=DENSE,
    layers=17,
    row=256,
    heads=2,
    key_heads=2,
    experts=0,
    tied=False,
    odd=None,
):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(8)
    writer.add_embedding_length(row)
    writer.add_feed_forward_length(row)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    shapes = {f"{name}.weight": (2, row) for name in ["token_embd", *DELICATE, *([] if tied else ["output"])]}
    shapes |= {"output_norm.weight": (row,), "one_row.weight": (1, row), "blk.0.ssm_a": (2, row)}
    # Out of order, since the rules count by layer.
    for layer in sorted(range(layers), key=str):
        for name in matrices:
            shape = (experts, 2, row) if name.endswith("_exps") else (2, 40 if name == odd else row)
            shapes[f"blk.{layer}.{name}.weight"] = shape
    for name, shape in shapes.items():
        writer.add_tensor(name, np.ones(shape, np.float32))
    return finish(writer, path)


def finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_matrix(path, source):
    """An importance matrix of ones, for every matrix of the layers."""
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in gguf.GGUFReader(source).tensors:
        if tensor.data.ndim > 1:
            experts = len(tensor.data) if tensor.data.ndim == 3 else 1
            writer.add_tensor(f"{tensor.name}.in_sum2", np.ones((experts, tensor.data.shape[-1]), np.float32))
            writer.add_tensor(f"{tensor.name}.counts", np.ones((experts, 1), np.float32))
    return finish(writer, path)


def our_types(ztfs, source, *flags):
    return {t["name"]: t["dtype"] for t in json.loads(ztfs("ls", "--json", source, *flags).stdout)["tensors"]}


def their_plan(source, name, *flags):
    """Returns the types that llama-quantize would write, and whether it would need a matrix."""
    command = ["llama-quantize", "--dry-run", *flags, source, name]
    said = subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stderr
    lines = re.findall(r"^\[.*?\] (\S+) +- \[.*type = +(\w+),.*?(?:\((\w+)\))?$", said, re.MULTILINE)
    types = {tensor: (new or old).lower() for tensor, old, new in lines}
    return {
        tensor: FLOATS.get(dtype, dtype) for tensor, dtype in types.items()
    }, "will require an imatrix" in said


@pytest.mark.parametrize("skeleton", SKELETONS)
def test_mixes_equal_llama_quantize(ztfs, tmp_path, skeleton):
    source = write_skeleton(tmp_path / "model.gguf", **SKELETONS[skeleton])
    flags = ["--imatrix", write_matrix(tmp_path / "imatrix.gguf", source)]
    for mix in MIXES:
        if skeleton == "odd rows" and mix.endswith(("_0", "_1", "_nl", "_moe")):
            continue  # This build of llama-quantize has no fallback for them.
        if skeleton == "narrow rows" and mix == "q1_0":
            continue
        assert our_types(ztfs, source, "--dtype", mix, *flags) == their_plan(source, mix, *flags)[0], mix


@pytest.mark.parametrize("skeleton", ["tied", "shared keys"])
def test_without_a_matrix_the_same_mixes_are_refused(ztfs, tmp_path, skeleton):
    source = write_skeleton(tmp_path / "model.gguf", **SKELETONS[skeleton])
    for mix in MIXES:
        types, needs_matrix = their_plan(source, mix)
        if needs_matrix:
            assert "llama-imatrix" in ztfs("ls", source, "--dtype", mix, check=False).stderr, mix
        else:
            assert our_types(ztfs, source, "--dtype", mix) == types, mix


@pytest.mark.parametrize("target", ["f16", "bf16", "q8_0", "q4_0", "q2_k", "q6_k", "iq4_xs"])
def test_one_type_spares_what_llama_quantize_does(ztfs, tmp_path, target):
    source = write_skeleton(tmp_path / "model.gguf", layers=1)
    assert our_types(ztfs, source, "--dtype", f"*={target}") == their_plan(source, target, "--pure")[0]


def test_the_labels_are_llama_quantize_s(ztfs, tmp_path):
    source = write_skeleton(tmp_path / "model.gguf", layers=1)
    ztfs("meta", "set", source, "general.file_type", 99)
    flags = ["--imatrix", write_matrix(tmp_path / "imatrix.gguf", source)]
    usage = subprocess.run(["llama-quantize"], check=False, capture_output=True, text=True).stdout
    labels = {
        name.lower(): number for number, name in re.findall(r"^ *(\d+) +or +(\w+)", usage, re.MULTILINE)
    }
    assert labels.keys() == {*MIXES, "q8_0", *FLOATS}
    for name, label in labels.items():
        ztfs("convert", source, tmp_path / f"{name}.gguf", "--dtype", name, *flags)
        assert ztfs("meta", "get", tmp_path / f"{name}.gguf", "general.file_type").stdout.strip() == label, (
            name
        )
