"""--for on real weights, and on what llama.cpp's own converter writes."""

import os
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from realmodels import published
from runtimes import test_t5, tiny
from runtimes.cases import KINDS
from runtimes.compare import (
    check_back,
    check_both_ways,
    encoder_of,
    error,
    llama_ids,
    llama_outputs,
    run,
    sample,
    torch_outputs,
)
from runtimes.test_t5 import check_t5, check_t5_back, make_t5

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# llama.cpp's converter loses a setting of these. Their families have other cases.
MISCONVERTED = {
    "gemma3-odd-pattern",  # sliding_window_pattern
    "gemma3-no-window",  # layer_types
    "qwen3-attention-factor",  # attention_factor
}
REFUSED = {
    "mixtral-fused",  # It knows Mixtral's experts only apart.
    "mistral-alternating",  # It does not know MinistralForCausalLM.
}
T5_CLASSES = ["T5ForConditionalGeneration", "T5EncoderModel"]  # It does not know UMT5EncoderModel.
CONVERTED = [*(case for case in tiny.CASES if case not in MISCONVERTED | REFUSED), "smollm"]


@pytest.fixture(scope="module")
def converted(cache_folder, tmp_path_factory):
    """Holds a folder for each of CONVERTED and T5_CLASSES, and NAME.gguf by llama.cpp's converter."""
    script = os.environ.get("LLAMA_CPP_CONVERTER") or pytest.skip(
        "set LLAMA_CPP_CONVERTER to llama.cpp's convert_hf_to_gguf.py"
    )
    root = tmp_path_factory.mktemp("converted")
    (root / "smollm").symlink_to(cache_folder(SMOLLM))
    for case in set(CONVERTED) & set(tiny.CASES):
        published.make(case, root / case)
    for name in T5_CLASSES:
        make_t5(root / name, name, "gated-gelu")
    folders = [root / case for case in CONVERTED + T5_CLASSES]
    run(sys.executable, Path(tiny.__file__).with_name("converter.py"), script, *folders)
    yield root
    (root / "smollm.gguf").unlink()


@pytest.mark.parametrize("case", [case for case in tiny.CASES if case not in KINDS])
def test_a_tiny_model_runs_alike(ztfs, tmp_path, case):
    tiny.make(case, tmp_path / "tiny")
    check_both_ways(ztfs, tmp_path / "tiny", tmp_path)


@pytest.mark.parametrize("case", CONVERTED)
def test_the_converter_s_gguf_goes_back(ztfs, converted, tmp_path, case):
    folder = converted / case
    want = torch_outputs(folder, sample(folder)[1])
    check_back(ztfs, folder, converted / f"{case}.gguf", tmp_path / "back", want)


# The converter loses the factor by which a T5 with a tied head scales its logits, so these are untied.
@pytest.mark.parametrize("name", T5_CLASSES)
def test_the_converter_s_t5_goes_back(ztfs, converted, tmp_path, name):
    ids = encoder_of(converted / name)(test_t5.TEXT)
    want = test_t5.outputs(converted / name, name, ids)
    check_t5_back(ztfs, converted / f"{name}.gguf", tmp_path / "back", name, ids, want)


def test_smollm_runs_alike(ztfs, cache_folder, tmp_path):
    check_both_ways(ztfs, cache_folder(SMOLLM), tmp_path, "--dtype", "float32")


@pytest.mark.parametrize("spec", ["0:26", "0:16,8:24"])
def test_smollm_loads_with_other_layers(ztfs, cache_folder, tmp_path, spec):
    source, folder = cache_folder(SMOLLM), tmp_path / "picked"
    ztfs("convert", source, f"{folder}/", "--layers", spec)
    ztfs("verify", folder)
    check_both_ways(ztfs, folder, tmp_path, "--dtype", "float32")
    ztfs("convert", source, tmp_path / "whole.gguf", "--dtype", "float32")
    ztfs("convert", tmp_path / "whole.gguf", tmp_path / "picked.gguf", "--layers", spec)
    ztfs("diff", tmp_path / "model.gguf", tmp_path / "picked.gguf")


def test_minilm_embeds_alike(ztfs, cache_folder, tmp_path):
    check_both_ways(ztfs, cache_folder("sentence-transformers/all-MiniLM-L6-v2"), tmp_path)


def test_xlm_roberta_embeds_alike(ztfs, cache_folder, tmp_path):
    folder, model = cache_folder("FacebookAI/xlm-roberta-base"), tmp_path / "model.gguf"
    text = "The capital of France is Paris, 東京 naïve."
    ids = encoder_of(folder)(text)
    want = torch_outputs(folder, ids)
    ztfs("convert", folder, model)
    assert llama_ids(model, text) == ids
    assert error(llama_outputs(model, text, tmp_path, embeddings=True), want) < 5e-3
    ztfs("convert", model, f"{tmp_path}/back/")
    assert encoder_of(tmp_path / "back")(text) == ids
    assert error(torch_outputs(tmp_path / "back", ids), want) < 1e-5


def test_t5_small_runs_alike(ztfs, cache_folder, tmp_path):
    check_t5(ztfs, cache_folder("google-t5/t5-small"), tmp_path, "T5ForConditionalGeneration")


def test_llama_generates_from_the_mount(mount, cache_folder):
    model = mount(cache_folder(SMOLLM)) / ".for/llama.cpp/.as/q4_k_m/.export/model.gguf"
    flags = ["--single-turn", "--temp", "0", "-n", "16", "-c", "256", "-t", "1"]
    assert "Paris" in run("llama-cli", "-m", model, *flags, "-p", "What is the capital of France?")


def test_transformers_runs_what_llama_quantized(mount, cache_folder, quantized_gguf):
    folder = mount(quantized_gguf) / ".for/transformers/.export"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = torch_outputs(folder, tokenizer("The capital of France is").input_ids)
    assert tokenizer.decode(logits[-1].argmax()) == " Paris"
