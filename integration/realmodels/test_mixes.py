"""On real weights, ztfs chooses the types that llama-quantize does, and encodes as well as libggml."""

import subprocess

import gguf
import numpy as np
import pytest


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
