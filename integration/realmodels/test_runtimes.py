"""--for: llama.cpp gives the token ids and logits that transformers does, and so does the way back."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer

from realmodels import tiny

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The JSON decoder's 12345 objects  don't serialize\n\n  to naïve strings, 東京 🦙 (e.g. __main__)."
TEXTS = [TEXT, "<|turn|>user\nHello<tool> world<|turn|> again", "  indented\ttab  "]
# ggml looks GELU up in a table of float16.
TOLERANCES = {"gemma2": 5e-3, "gemma3_text": 5e-3, "gpt2": 5e-3, "bert": 5e-3}
# llama.cpp's converter drops Gemma 3's pattern of layers, and refuses Mixtral's fused experts.
CONVERTED = [*(case for case in tiny.CASES if case not in ("gemma3-odd-pattern", "mixtral-fused")), "smollm"]
SPLITTERS = ["smollm", "llama-bpe", "dbrx", "qwen35", "seed-coder", "deepseek-coder", "tekken", "gpt-4o"]
EXACT = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", "256", "-t", "1", "--no-escape", "-fit", "off"]


def run(*command):
    words = list(map(str, command))
    done = subprocess.run(words, check=False, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def llama_ids(model, text):
    return json.loads(run("llama-tokenize", "-m", model, "-p", text, "--ids", "--no-escape"))


def llama_outputs(model, text, scratch, embeddings):
    """The logits at each position, or an encoder's last states."""
    if embeddings:
        flags = ["--embedding", "--pooling", "none", "--embd-normalize", "-1", "--save-logits"]
        run("llama-debug", "-m", model, "-p", text, *EXACT, *flags, "--logits-output-dir", scratch)
        return np.fromfile(next(scratch.glob("*-embeddings.bin")), np.float32)
    run("llama-results", "-m", model, "-p", text, *EXACT, "-o", scratch / "results.gguf")
    return next(t.data for t in gguf.GGUFReader(scratch / "results.gguf").tensors if t.name == "logits")


def torch_outputs(folder, ids):
    model_type = AutoConfig.from_pretrained(folder).model_type
    model, loading = tiny.auto_class(model_type).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not [key for key in loading["missing_keys"] if not key.startswith("pooler.")]
    with torch.no_grad():
        return model(torch.tensor([ids]))[0][0].numpy()


def error(got, want):
    """The relative error at the worst position."""
    return (np.linalg.norm(got.reshape(want.shape) - want, axis=1) / np.linalg.norm(want, axis=1)).max()


def encoder_of(folder):
    """Goes by tokenizer.json, from which AutoTokenizer departs for some classes."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return lambda text: tokenizer.encode(text).ids


def sample(folder):
    """Returns a text and its ids. llama-results aborts unless their number is a multiple of 4."""
    encode, text = encoder_of(folder), TEXT
    while len(encode(text)) % 4:
        text += " a"
    return text, encode(text)


def check_there(ztfs, folder, model, want, *flags):
    done = ztfs("convert", folder, model, "--for", "llama.cpp", *flags)
    assert "only the container" not in done.stderr
    assert "tokenizer.json," not in done.stderr
    encode = encoder_of(folder)
    assert [llama_ids(model, text) for text in TEXTS] == [encode(text) for text in TEXTS]
    model_type = AutoConfig.from_pretrained(folder).model_type
    got = llama_outputs(model, sample(folder)[0], model.parent, embeddings=model_type == "bert")
    assert error(got, want) < TOLERANCES.get(model_type, 1e-4)


def check_back(ztfs, folder, model, back, want):
    ztfs("convert", model, f"{back}/", "--for", "transformers")
    encode, (original, returned) = encoder_of(folder), map(AutoTokenizer.from_pretrained, (folder, back))
    assert [returned(text).input_ids for text in TEXTS] == [encode(text) for text in TEXTS]
    assert returned.chat_template == original.chat_template
    assert returned.eos_token_id == original.eos_token_id
    assert error(torch_outputs(back, sample(folder)[1]), want) < 1e-5


def check_both_ways(ztfs, folder, scratch, *flags):
    want, model, back = torch_outputs(folder, sample(folder)[1]), scratch / "model.gguf", scratch / "back"
    check_there(ztfs, folder, model, want, *flags)
    check_back(ztfs, folder, model, back, want)
    assert AutoConfig.from_pretrained(back).model_type == AutoConfig.from_pretrained(folder).model_type


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    """Holds a folder for each of tiny.CASES."""
    root = tmp_path_factory.mktemp("tiny")
    for case in tiny.CASES:
        tiny.make(case, root / case)
    return root


@pytest.fixture(scope="module")
def converted(tiny_models, cache_folder):
    """Adds to tiny_models SmolLM2, and NAME.gguf by llama.cpp's converter for each folder."""
    script = os.environ.get("LLAMA_CPP_CONVERTER") or pytest.skip(
        "set LLAMA_CPP_CONVERTER to llama.cpp's convert_hf_to_gguf.py"
    )
    (tiny_models / "smollm").symlink_to(cache_folder(SMOLLM))
    folders = [tiny_models / case for case in CONVERTED]
    run(sys.executable, Path(__file__).with_name("converter.py"), script, *folders)
    yield tiny_models
    (tiny_models / "smollm.gguf").unlink()


@pytest.mark.parametrize("case", tiny.CASES)
def test_a_tiny_model_runs_alike(ztfs, tiny_models, tmp_path, case):
    check_both_ways(ztfs, tiny_models / case, tmp_path)


@pytest.mark.parametrize("case", CONVERTED)
def test_the_converter_s_gguf_goes_back(ztfs, converted, tmp_path, case):
    folder = converted / case
    want = torch_outputs(folder, sample(folder)[1])
    check_back(ztfs, folder, converted / f"{case}.gguf", tmp_path / "back", want)


@pytest.mark.parametrize("name", SPLITTERS)
def test_each_pre_tokenizer_splits_as_in_llama(ztfs, tiny_models, tmp_path, name):
    model, back = tmp_path / "model.gguf", tmp_path / "back"
    ztfs("convert", tiny_models / "gpt2", model, "--for", "llama.cpp")
    ztfs("meta", "set", model, "tokenizer.ggml.pre", name)
    ztfs("convert", model, f"{back}/", "--for", "transformers")
    text = TEXT + "\n".join(tiny.CORPUS[:100])
    assert encoder_of(back)(text) == llama_ids(model, text)


def test_a_quantized_checkpoint_runs_as_its_values(ztfs, tiny_models, tmp_path):
    plain, scaled = (shutil.copytree(tiny_models / "llama3", tmp_path / name) for name in ("plain", "scaled"))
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


def test_smollm_runs_alike(ztfs, cache_folder, tmp_path):
    check_both_ways(ztfs, cache_folder(SMOLLM), tmp_path, "--dtype", "float32")


def test_minilm_embeds_alike(ztfs, cache_folder, tmp_path):
    check_both_ways(ztfs, cache_folder("sentence-transformers/all-MiniLM-L6-v2"), tmp_path)


def test_llama_generates_from_the_mount(mount, cache_folder):
    model = mount(cache_folder(SMOLLM)) / ".for/llama.cpp/.as/q4_k_m/.export/model.gguf"
    flags = ["--single-turn", "--temp", "0", "-n", "16", "-c", "256", "-t", "1"]
    assert "Paris" in run("llama-cli", "-m", model, *flags, "-p", "What is the capital of France?")


def test_transformers_runs_what_llama_quantized(mount, cache_folder, quantized_gguf):
    folder = mount(quantized_gguf) / ".for/transformers/.export"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = torch_outputs(folder, tokenizer("The capital of France is").input_ids)
    assert tokenizer.decode(logits[-1].argmax()) == " Paris"
