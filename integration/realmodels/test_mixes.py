"""ztfs chooses the types that llama-quantize does, and encodes as well as libggml."""

import subprocess

import gguf
import numpy as np
import pytest

MIXES = ["q3_k_m", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m"]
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
    writer.add_head_count(2)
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
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def choices(path):
    reader = gguf.GGUFReader(path)
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    return types | {"file type": reader.fields["general.file_type"].contents()}


def quantize_both(ztfs, source, target, *flags):
    """Returns the paths of ztfs's result and of llama-quantize's."""
    ours, theirs = source.with_name(f"ours.{target}.gguf"), source.with_name(f"theirs.{target}.gguf")
    ztfs("convert", source, ours, "--dtype", f"*={target}" if "--pure" in flags else target)
    name = "mxfp4_moe" if target == "mxfp4" else target
    subprocess.run(["llama-quantize", *flags, source, theirs, name], check=True, capture_output=True)
    return ours, theirs


@pytest.mark.parametrize("skeleton", SKELETONS)
def test_mixes_equal_llama_quantize(ztfs, tmp_path, skeleton):
    source = write_skeleton(tmp_path / "model.gguf", **SKELETONS[skeleton])
    for mix in MIXES:
        ours, theirs = quantize_both(ztfs, source, mix)
        assert choices(ours) == choices(theirs), mix


@pytest.mark.parametrize("target", ["f16", "bf16", "q8_0", "q4_0", "q2_k", "q6_k", "iq4_xs"])
def test_one_type_spares_what_llama_quantize_does(ztfs, tmp_path, target):
    source = write_skeleton(tmp_path / "model.gguf", layers=1)
    ours, theirs = quantize_both(ztfs, source, target, "--pure")
    assert choices(ours) == choices(theirs)


@pytest.fixture(scope="module")
def real_rows(ztfs, real_gguf, tmp_path_factory):
    """Some rows of SmolLM2's matrices whose rows fill blocks of 256, and their values."""
    path = tmp_path_factory.mktemp("rows") / "model.gguf"
    rows = ztfs("cat", real_gguf, ".only/blk.?.ffn_down.weight/.slice/::9/.export/model.gguf", text=False)
    path.write_bytes(rows.stdout)
    for key in ("tokens", "merges", "token_type"):  # gguf-py takes seconds over them.
        ztfs("meta", "rm", path, f"tokenizer.ggml.{key}")
    ztfs("meta", "set", path, "llama.vocab_size", 1)
    return path, {tensor.name: tensor.data.astype(np.float32) for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("target", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "mxfp4"])
def test_errors_are_within_libggml_s(ztfs, real_rows, target):
    source, values = real_rows

    def errors(path):
        tensors = gguf.GGUFReader(path).tensors
        assert {t.tensor_type.name.lower() for t in tensors} == {target}
        return {
            t.name: np.linalg.norm(gguf.dequantize(t.data, t.tensor_type) - values[t.name]) for t in tensors
        }

    ours, theirs = map(errors, quantize_both(ztfs, source, target, "--pure"))
    assert len(ours) == 10
    assert max(ours[name] / theirs[name] for name in values) <= 1.01


def test_a_real_model_gets_llama_quantize_s_types(mount, real_gguf, quantized_gguf):
    exported = mount(real_gguf) / ".as/q4_k_m/.export/model.gguf"
    assert choices(exported) == choices(quantized_gguf)
