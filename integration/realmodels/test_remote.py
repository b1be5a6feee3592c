"""Real models where they lie on the Hub, and PyTorch's own files on a web server."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub.constants import HF_HUB_CACHE
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
MIB = 1 << 20


@pytest.fixture
def empty_caches(monkeypatch, tmp_path):
    """They are empty for ztfs alone: huggingface_hub has read its variables by now."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


def fetched(ztfs, root):
    return json.loads(ztfs("status", "--json", root).stdout)["models"][0]["fetched_bytes"]


def generate(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0])


def test_transformers_generates_from_the_hub(ztfs, mount, cache_folder, empty_caches):
    original = cache_folder(SMOLLM)
    root = mount(f"hf://{SMOLLM}")
    assert fetched(ztfs, root) < 2 * MIB
    text = generate(root / ".export")
    assert "Paris" in text
    assert text == generate(original)
    size = (original / "model.safetensors").stat().st_size
    assert size <= fetched(ztfs, root) < size + 8 * MIB

    again = mount(f"hf://{SMOLLM}")
    assert (again / ".export/model.safetensors").read_bytes() == (original / "model.safetensors").read_bytes()
    assert fetched(ztfs, again) == 0


def test_one_layer_costs_one_layer(ztfs, empty_caches):
    tensors = json.loads(ztfs("stats", "--json", f"hf://{GPT2}", "--include", "h.0.*").stdout)["tensors"]
    assert len(tensors) == 13
    assert 30 * MIB < json.loads(ztfs("cache", "--json").stdout)["bytes"] < 40 * MIB


def test_a_runtimes_spelling_is_the_same_from_the_hub(ztfs, cache_folder, empty_caches):
    def read(source):
        return ztfs("cat", source, ".for/llama.cpp/.as/q8_0/blk.7.attn_q.weight.bin", text=False).stdout

    assert read(f"hf://{SMOLLM}") == read(cache_folder(SMOLLM))


def test_a_downloaded_model_is_not_fetched_again(ztfs, mount, cache_folder, monkeypatch):
    # Importing gptqmodel points this variable elsewhere, after huggingface_hub has read it.
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    original = cache_folder(SMOLLM) / "model.safetensors"
    root = mount(f"hf://{SMOLLM}/model.safetensors", "--disk-cache-size", 0)
    assert (root / ".export/model.safetensors").read_bytes() == original.read_bytes()
    assert fetched(ztfs, root) < MIB


SAVERS = {
    "zipped.pt": torch.save,
    "legacy.pt": lambda tensors, path: torch.save(tensors, path, _use_new_zipfile_serialization=False),
    "checkpoint/.metadata": lambda tensors, path: dcp.save(tensors, checkpoint_id=path.parent, no_dist=True),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_checkpoint_is_listed_in_a_few_requests(index_cost, tmp_path, name):
    SAVERS[name]({f"layer.{i}": torch.rand(200, 64) for i in range(300)}, tmp_path / name)
    requests, size = index_cost(name)
    assert requests <= 8
    assert size < MIB / 4
