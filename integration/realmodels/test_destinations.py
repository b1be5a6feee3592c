"""What ztfs writes is taken by its own loader, and what libraries save into a mount is imported."""

import json
import subprocess

import numpy as np
import peft
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
TOKENS = torch.tensor([[504, 3575, 282, 4649, 314]])


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


@pytest.fixture(scope="module")
def smollm(cache_folder):
    return cache_folder(SMOLLM)


def test_transformers_loads_new_shards(ztfs, smollm, tmp_path):
    ztfs("convert", smollm, f"{tmp_path}/out/", "--dtype", "bf16", "--max-shard-size", "60MB")
    shards = list((tmp_path / "out").glob("model-*.safetensors"))
    assert len(shards) == 5
    assert all(sum(t.nbytes for t in load_file(shard).values()) <= 60e6 for shard in shards)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert loaded.dtype == torch.bfloat16
    assert torch.equal(logits(loaded), logits(AutoModelForCausalLM.from_pretrained(smollm)))
    assert AutoTokenizer.from_pretrained(tmp_path / "out")(PROMPT).input_ids == TOKENS[0].tolist()


def test_transformers_takes_the_new_dtype(ztfs, smollm, tmp_path):
    ztfs("convert", smollm, f"{tmp_path}/out/", "--dtype", "float16")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert loaded.dtype == torch.float16
    want = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float16)
    assert torch.equal(logits(loaded), logits(want))


def test_sentence_transformers_loads_a_converted_folder(ztfs, tmp_path):
    files = ["model.safetensors", "*.json", "vocab.txt"]
    source = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    ztfs("convert", source, f"{tmp_path}/out/", "--dtype", "float16")
    converted = SentenceTransformer(str(tmp_path / "out"))
    # Without the subfolders it would fall back on plain pooling, with no word of it.
    assert [type(module).__name__ for module in converted] == ["Transformer", "Pooling", "Normalize"]
    want = SentenceTransformer(source).encode([PROMPT])
    np.testing.assert_allclose(converted.encode([PROMPT]), want, atol=2e-3)


def test_peft_loads_an_exported_adapter(ztfs, mount, smollm, tmp_path):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(smollm), config).eval()
    tuned.save_pretrained(tmp_path / "pickled", safe_serialization=False)
    ztfs("convert", tmp_path / "pickled", f"{tmp_path}/written/")
    for adapter in mount(tmp_path / "pickled") / ".export", tmp_path / "written":
        assert not (adapter / "adapter_model.bin").exists()
        loaded = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(smollm), adapter)
        assert torch.equal(logits(loaded), logits(tuned))


def test_llama_runs_our_splits(ztfs, real_gguf, tmp_path):
    def complete(model):
        command = ["llama-simple", "-m", model, "-n", "12", "-ngl", "0", PROMPT]
        return subprocess.run(command, check=True, capture_output=True).stdout

    ztfs("convert", real_gguf, tmp_path / "m.gguf", "--max-shard-size", "100MB")
    first = tmp_path / "m-00001-of-00003.gguf"
    assert b"Paris" in complete(first)
    subprocess.run(["llama-gguf-split", "--merge", first, tmp_path / "merged.gguf"], check=True)
    assert complete(first) == complete(tmp_path / "merged.gguf") == complete(real_gguf)


@pytest.mark.parametrize("shard_size", ["100MB", "5GB"])
def test_save_pretrained_into_a_mount(ztfs, mount, smollm, tmp_path, shard_size):
    model = AutoModelForCausalLM.from_pretrained(smollm)
    root = mount(f"{tmp_path}/new/", "--create")
    model.save_pretrained(root, max_shard_size=shard_size)
    AutoTokenizer.from_pretrained(smollm).save_pretrained(root)
    ztfs("umount", root)
    assert json.loads((tmp_path / "new/config.json").read_text())["model_type"] == "llama"
    assert AutoTokenizer.from_pretrained(tmp_path / "new").chat_template
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(tmp_path / "new")), logits(model))


@pytest.mark.parametrize("name", ["checkpoint.pt", "pytorch_model.bin"])
def test_torch_save_into_a_mount(ztfs, mount, tmp_path, name):
    state = {"a.weight": torch.randn(5, 7).bfloat16().T, "steps": torch.arange(3)}
    root = mount(tmp_path / "new.safetensors", "--create")
    torch.save(state, root / name)
    ztfs("umount", root)
    torch.testing.assert_close(load_file(tmp_path / "new.safetensors"), state, rtol=0, atol=0)
