"""Runs a model in llama.cpp and in transformers, and compares what they give."""

import json
import re
import subprocess

import gguf
import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer

from runtimes import tiny

TEXT = "The JSON decoder's 12345 objects  don't serialize\n\n  to naïve strings, 東京 🦙 (e.g. __main__)."
TEXTS = [TEXT, "<|turn|>user\nHello<tool> world<|turn|> again", "  indented\ttab  "]
# ggml looks GELU up in a table of float16, and guards the norms of a delta net against 0 in its own way.
TOLERANCES = {
    "gemma|bert|gpt2|gpt_neox|gpt_bigcode|starcoder2|phi$|bloom": 5e-3,
    "qwen3_(5|next)": 5e-4,
    "": 1e-4,
}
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
    model, loading = tiny.auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not [key for key in loading["missing_keys"] if not key.startswith("pooler.")]
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids]))[0][0].numpy()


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
    assert "keys of config.json" not in done.stderr
    assert "tokenizer.json," not in done.stderr
    encode = encoder_of(folder)
    assert [llama_ids(model, text) for text in TEXTS] == [encode(text) for text in TEXTS]
    config = AutoConfig.from_pretrained(folder)
    got = llama_outputs(model, sample(folder)[0], model.parent, embeddings=tiny.is_encoder(config))
    tolerance = next(limit for types, limit in TOLERANCES.items() if re.search(types, config.model_type))
    assert error(got, want) < tolerance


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
    for spelled in (folder, model, back):
        assert "it fits" in ztfs("verify", spelled).stdout
