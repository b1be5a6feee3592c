"""Ollama runs what ztfs gives it, and ztfs reads that back from its store."""

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


def test_ollama_must_be_running(ztfs, ollama_address, cache_folder):
    done = ztfs("convert", cache_folder(SMOLLM), "ollama:tuned", check=False)
    assert f"Ollama is not running at http://{ollama_address}" in done.stderr
