"""The commands that look inside a model, on real weights."""

import json
import shutil
import sys

import gguf
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def printed(ztfs, *arguments):
    return json.loads(ztfs(*arguments, "--json", check=False).stdout)


def dequantized(path):
    return ((t.name, gguf.dequantize(t.data, t.tensor_type)) for t in gguf.GGUFReader(path).tensors)


def assert_stats(rows, arrays):
    by_name = {row["name"]: row for row in rows}
    for name, array in arrays:
        row, values = by_name.pop(name), array.astype(np.float64)
        want = [values.min(), values.max(), values.mean(), values.std(), (values == 0).sum(), 0]
        assert [row[key] for key in ("min", "max", "mean", "std", "zeros", "nan")] == pytest.approx(want), (
            name
        )
    assert not by_name


def test_info_counts_what_safetensors_loads(ztfs, cache_folder):
    tensors = load_file(cache_folder(SMOLLM) / "model.safetensors")
    want = {"family": "llama", "tensors": len(tensors), "parameters": sum(map(torch.numel, tensors.values()))}
    for source in ([cache_folder(SMOLLM)], [f"hf://{SMOLLM}"], [cache_folder(SMOLLM), "--for", "llama.cpp"]):
        info = printed(ztfs, "info", *source)
        assert {key: info[key] for key in want} == want
    assert "blk.[0-29].attn_q.weight" in [group["name"] for group in info["groups"]]


def test_stats_and_show_of_a_layer_on_the_hub(ztfs, cache_folder):
    name = "openai-community/gpt2"
    layer = {
        k: v.numpy() for k, v in load_file(cache_folder(name) / "model.safetensors").items() if "h.0." in k
    }
    assert_stats(printed(ztfs, "stats", f"hf://{name}", "--include", "h.0.*")["tensors"], layer.items())
    for key, values in layer.items():
        assert ztfs("show", cache_folder(name), key).stdout == f"{values}\n"


def test_a_model_that_llama_cpp_quantized(ztfs, real_gguf, quantized_gguf):
    assert_stats(printed(ztfs, "stats", quantized_gguf)["tensors"], dequantized(quantized_gguf))
    changes = {
        change["name"]: change for change in printed(ztfs, "diff", real_gguf, quantized_gguf)["changed"]
    }
    wide = {tensor.name: tensor.data for tensor in gguf.GGUFReader(real_gguf).tensors}
    for name, values in dequantized(quantized_gguf):
        if name.startswith("blk.0.") and values.ndim == 2:
            a, b, norm = wide[name].astype(float).ravel(), values.astype(float).ravel(), np.linalg.norm
            want = [norm(a - b) / norm(a), a @ b / norm(a) / norm(b)]
            assert [changes[name]["relative_error"], changes[name]["cosine"]] == pytest.approx(want)
            assert ztfs("show", quantized_gguf, name, "-1,:50").stdout == f"{values[-1, :50]}\n"


def test_meta_ls_lists_what_gguf_reads(ztfs, quantized_gguf):
    fields = gguf.GGUFReader(quantized_gguf).fields
    got = {row["key"]: row["value"] for row in printed(ztfs, "meta", "ls", quantized_gguf)["metadata"]}
    assert list(got) == [key for key in fields if not key.startswith("GGUF.")]
    assert got["tokenizer.ggml.tokens"] == fields["tokenizer.ggml.tokens"].contents()
    assert len(ztfs("meta", "ls", quantized_gguf).stdout.splitlines()) == len(got) + 1


def test_a_nan_is_found_and_drawn(ztfs, mount, cache_folder, tmp_path):
    tensors, name = load_file(cache_folder(SMOLLM) / "model.safetensors"), "model.embed_tokens.weight"
    tensors[name][24576, 288] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    result = ztfs("stats", "--check", tmp_path, check=False)
    assert result.returncode == 1 and f"{name}: 1 NaN, first at [24576, 288]" in result.stdout
    picture = Image.open(mount(tmp_path) / f".png/{name}.png").convert("RGB")
    assert picture.size == (288, 512) and picture.getpixel((144, 256)) == (0, 255, 0)
    assert len(picture.getcolors()) > 50


@pytest.mark.parametrize("saved_again", [False, True])
def test_transformers_reads_a_new_chat_template(ztfs, cache_folder, tmp_path, saved_again):
    folder = shutil.copytree(cache_folder(SMOLLM), tmp_path / "model")
    if saved_again:  # It moves the template to a file of its own.
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    ztfs("meta", "set", folder, "chat_template", '« {{ messages[0]["content"] }}\n»')
    messages = [{"role": "user", "content": "hi"}]
    assert AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, tokenize=False) == "« hi\n»"


def test_run_lends_a_mount_to_a_loader(ztfs, mount_points, cache_folder, tmp_path):
    folder, root = cache_folder(SMOLLM), tmp_path / "mount"
    mount_points.append(root)
    script = "import sys, numpy; print(numpy.load(sys.argv[1]).tolist())"
    result = ztfs(
        "run", folder, root, "--", sys.executable, "-c", script, root / ".npy/model.norm.weight.npy"
    )
    assert json.loads(result.stdout) == load_file(folder / "model.safetensors")["model.norm.weight"].tolist()
    assert not root.exists()
