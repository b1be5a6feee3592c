"""Real weights: Hugging Face cache folders, and a GGUF that llama.cpp runs."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import gguf
import pytest
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

# transformers and bitsandbytes, which peft imports, would otherwise fetch code from the Hub and run it.
os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules["kernels"] = None

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["model.safetensors", "config.json", "tokenizer*.json", "vocab.json", "merges.txt"]


@pytest.fixture(scope="session")
def cache_folder():
    """Returns a function that gives the folder of a model in the Hugging Face cache."""
    return lambda name: Path(snapshot_download(name, allow_patterns=FILES))


def add_llama_settings(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves.
            weight = weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.ndim > 1 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())


@pytest.fixture(scope="session")
def real_gguf(cache_folder, tmp_path_factory):
    """The path of SmolLM2 as a float16 GGUF. Tests must not change it."""
    folder, path = cache_folder(SMOLLM), tmp_path_factory.mktemp("gguf") / "smollm-f16.gguf"
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    add_llama_settings(writer, config)
    add_vocabulary(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="session")
def quantized_gguf(real_gguf):
    """The path of real_gguf as llama.cpp quantizes it to Q4_K_M. Tests must not change it."""
    path = real_gguf.with_name("smollm-q4_k_m.gguf")
    subprocess.run(["llama-quantize", real_gguf, path, "Q4_K_M"], check=True, capture_output=True)
    return path


@pytest.fixture
def ollama_address(tmp_path, monkeypatch):
    """Points ztfs and Ollama to a free port of the loopback, and a store of their own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return host


@pytest.fixture
def ollama(ollama_address, tmp_path):
    """ollama(path, **fields) posts to the API of a running Ollama."""
    if not shutil.which("ollama"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ollama is not on the PATH")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **fields):
        with opener.open(
            f"http://{ollama_address}/api/{path}", json.dumps(fields).encode(), timeout=240
        ) as reply:
            return json.load(reply)

    environment = os.environ | {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen(["ollama", "serve"], env=environment) as server:
        try:
            for _ in range(600):
                try:
                    opener.open(f"http://{ollama_address}/api/version", timeout=60).close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield post
        finally:
            server.terminate()
