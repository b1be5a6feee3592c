"""Ollama runs what ztfs gives it, and ztfs reads that back from its store."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def address(tmp_path, monkeypatch):
    """Points ztfs and Ollama to a free port of the loopback, and a store of their own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return host


@pytest.fixture
def ollama(address, tmp_path):
    """ollama(path, **fields) posts to the API of a running Ollama."""
    if not shutil.which("ollama"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ollama is not on the PATH")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **fields):
        with opener.open(f"http://{address}/api/{path}", json.dumps(fields).encode(), timeout=240) as reply:
            return json.load(reply)

    environment = os.environ | {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen(["ollama", "serve"], env=environment) as server:
        try:
            for _ in range(600):
                try:
                    opener.open(f"http://{address}/api/version", timeout=60).close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield post
        finally:
            server.terminate()


def test_ollama_answers_a_chat(ztfs, ollama, cache_folder, tmp_path):
    folder, steps = cache_folder(SMOLLM), ["--dtype", "q8_0"]
    ztfs("convert", folder, "ollama:tuned", *steps, "--cache-dir", tmp_path)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    options = {"temperature": 0, "num_predict": 100, "num_thread": 1, "num_ctx": 256}
    answer = ollama("chat", model="tuned", messages=question, stream=False, options=options)
    assert "Paris" in answer["message"]["content"]
    assert answer["done_reason"] == "stop"

    ztfs("convert", folder, tmp_path / "same.gguf", *steps)
    ztfs("diff", "ollama:Tuned:latest", tmp_path / "same.gguf")
    assert "<|im_start|>" in ztfs("cat", "ollama:tuned", "__files__/template").stdout
    assert "--force" in ztfs("convert", folder, "ollama:tuned", check=False).stderr

    ollama("create", model="own", system="Be brief.", license="MIT", stream=False, **{"from": "tuned"})
    ztfs("convert", "ollama:own", "ollama:me/copy:v2", "--cache-dir", tmp_path)
    own, copy = (ollama("show", model=name) for name in ("own", "me/copy:v2"))
    assert all(own[field] == copy[field] for field in ("template", "system", "license", "parameters"))


def test_ollama_must_be_running(ztfs, address, cache_folder):
    done = ztfs("convert", cache_folder(SMOLLM), "ollama:tuned", check=False)
    assert f"Ollama is not running at http://{address}" in done.stderr
