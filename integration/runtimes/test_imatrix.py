"""A matrix that llama-imatrix measures on a mount weighs ztfs's encoders, and llama.cpp runs the results."""

import json
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest

from runtimes import compare, tiny
from runtimes.cases import DECODER
from runtimes.test_mixes import MIXES

WIDE = {**DECODER, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
WEIGHED_TYPES = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"),
    *("iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"),
]
LLAMA_NAMES = {"iq2_s": "iq2_m"}  # The mix iq2_s is mostly of the type iq2_xs.


@pytest.fixture(scope="module")
def measured(ztfs, tmp_path_factory):
    """A folder with a model of four experts as hf/ and model.gguf, and its matrix in both formats."""
    root = tmp_path_factory.mktemp("imatrix")
    settings = {**WIDE, "num_experts_per_tok": 2, "num_local_experts": 4}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiny.CASES, "wide", ("mixtral", tiny.CASES["llama"][1], settings))
        tiny.make("wide", root / "hf")
    ztfs("convert", root / "hf", root / "model.gguf", "--for", "llama.cpp")
    (root / "text.txt").write_text(topics["assignment"])
    flags = ["-f", root / "text.txt", "-c", 128, "--chunks", 2, "-t", 1, "--no-ppl"]
    for kind in ("gguf", "dat"):
        output = ["-o", root / f"imatrix.{kind}", "--output-format", kind]
        compare.run("llama-imatrix", "-m", root / "model.gguf", *flags, *output)
    return root


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def weighted_errors(path, root):
    originals, sums = tensors_of(root / "model.gguf"), tensors_of(root / "imatrix.gguf")
    errors = {}
    for name, tensor in tensors_of(path).items():
        if f"{name}.in_sum2" in sums and tensor.tensor_type != gguf.GGMLQuantizationType.F32:
            misses = gguf.dequantize(tensor.data, tensor.tensor_type) - originals[name].data
            importance = sums[f"{name}.in_sum2"].data.reshape(-1, 1, misses.shape[-1])
            errors[name] = (importance * misses**2).sum()
    return errors


@pytest.mark.parametrize("target", WEIGHED_TYPES)
def test_weighted_errors_are_within_libggml_s(ztfs, measured, tmp_path, target):
    source, flags = measured / "model.gguf", ["--imatrix", measured / "imatrix.gguf"]
    ztfs("convert", source, tmp_path / "ours.gguf", "--dtype", f"blk.*={target}", *flags)
    wide = ["--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"]
    name = LLAMA_NAMES.get(target, target)
    compare.run("llama-quantize", "--pure", *wide, *flags, source, tmp_path / "theirs.gguf", name, 1)
    ours, theirs = (weighted_errors(tmp_path / f"{whose}.gguf", measured) for whose in ("ours", "theirs"))
    assert len(ours) == 7
    assert sum(ours[name] / theirs[name] for name in theirs) / len(theirs) <= 1.005


def test_llama_cpp_runs_every_mix_from_a_mount(mount, measured, tmp_path):
    views = mount(measured / "hf", "--imatrix", measured / "imatrix.gguf") / ".for/llama.cpp/.as"
    text = compare.sample(measured / "hf")[0]

    def logits(name):
        return np.array(
            compare.llama_outputs(views / name / ".export/model.gguf", text, tmp_path, False)
        ).ravel()

    for mix in MIXES:
        # llama.cpp quantizes the activations too, so the same weights as floats give slightly other logits.
        assert np.corrcoef(logits(mix), logits(f"{mix}/.as/float32"))[0, 1] > 0.9, mix


def test_both_formats_weigh_alike_and_are_recorded(ztfs, measured, tmp_path):
    errors = []
    for kind in ("gguf", "dat"):
        path, matrix = tmp_path / f"{kind}.gguf", measured / f"imatrix.{kind}"
        ztfs("convert", measured / "hf", path, "--for", "llama.cpp", "--dtype", "iq3_m", "--imatrix", matrix)
        errors.append(weighted_errors(path, measured))
        fields = gguf.GGUFReader(path).fields
        record = [fields[f"quantize.imatrix.{key}"].contents() for key in ("file", "dataset", "chunks_count")]
        assert record == [matrix.name, "text.txt", 2]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)

    again = ztfs("convert", path, tmp_path / "again.gguf", "--dtype", "q4_0")
    assert "quantized again" in again.stderr
    assert "quantize.imatrix.file" not in gguf.GGUFReader(tmp_path / "again.gguf").fields


def test_the_command_in_the_refusal_works(ztfs, mount_points, measured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert = ["convert", measured / "hf", "small.gguf", "--for", "llama.cpp", "--dtype", "iq2_xs"]
    command = ztfs(*convert, check=False).stderr.split("`")[1].split()
    filled_in = {"SOURCE": measured / "hf", "TEXT": measured / "text.txt"}
    ztfs(*(filled_in.get(word, word) for word in command[1:]), "-c", 128, "--chunks", 2, "-t", 1)
    ztfs(*convert, "--imatrix", "imatrix.gguf")


def test_types_from_copies_a_recipe(ztfs, measured, tmp_path):
    source, theirs, ours = measured / "model.gguf", tmp_path / "theirs.gguf", tmp_path / "ours.gguf"
    compare.run("llama-quantize", "--tensor-type", "ffn_up=q5_1", source, theirs, "q3_k_l", 1)

    def recipe(path, *flags):
        return {
            t["name"]: t["dtype"] for t in json.loads(ztfs("ls", "--json", path, *flags).stdout)["tensors"]
        }

    ztfs("convert", measured / "hf", ours, "--for", "llama.cpp", "--types-from", theirs)
    assert recipe(ours) == recipe(theirs) == recipe(source, "--types-from", theirs)
    assert ztfs("meta", "get", ours, "general.file_type").stdout.strip() == "13"

    flags = ["--types-from", theirs, "--dtype", "q4_0", "--dtype", "*attn_[qk].*=q8_0", "--keep", "*attn_q.*"]
    ztfs("convert", source, ours, "--force", *flags)
    assert recipe(ours) == recipe(theirs) | {"blk.0.attn_q.weight": "float32", "blk.0.attn_k.weight": "q8_0"}
