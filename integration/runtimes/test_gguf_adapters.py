"""Adapters go to GGUF with --base, and --lora takes either kind on a base in either spelling."""

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from runtimes.compare import EXACT, error, llama_outputs, run, sample, torch_outputs
from runtimes.test_adapters import CHAT_ML, STACKS, logits, tune

LINEAR = {"target_modules": "all-linear"}
PROJECTIONS = ["q_proj", "k_proj", "o_proj", "gate", "gate_proj", "up_proj", "down_proj"]
ADAPTERS = {
    "llama": {"target_modules": [*PROJECTIONS, "embed_tokens", "lm_head"], "use_rslora": True},
    "llama3": LINEAR,
    "gemma4": {"target_modules": [*PROJECTIONS, "v_proj", "per_layer_input_gate", "per_layer_projection"]},
    "gpt2": {**LINEAR, "alpha_pattern": {"c_fc": 2}},
    "qwen3_next": {"target_modules": ["in_proj_qkvz", "in_proj_ba", "shared_expert_gate", "q_proj"]},
    "qwen3_moe": {"target_modules": PROJECTIONS},
    "mixtral-fused": {"target_modules": ["k_proj"], "target_parameters": STACKS},
}


def llama_logits(model, adapter, text, scratch):
    results = scratch / "adapted.gguf"
    run("llama-results", "-m", model, "--lora", adapter, "-p", text, *EXACT, "-o", results)
    return next(t.data for t in gguf.GGUFReader(results).tensors if t.name == "logits")


def trained(base, folder, **settings):
    """Saves an adapter, and returns its logits on the base's sample."""
    torch.manual_seed(0)
    tuned = tune(AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager"), **settings)
    tuned.save_pretrained(folder)
    return logits(tuned, torch.tensor([sample(base)[1]]))[0].numpy()


@pytest.mark.parametrize("case", ADAPTERS)
def test_each_kind_of_adapter_on_each_kind_of_base(ztfs, tiny_model, tmp_path, case):
    base, peft, model, adapter = tiny_model(case), *(tmp_path / name for name in ("peft", "m.gguf", "a.gguf"))
    want, (text, ids) = trained(base, peft, **ADAPTERS[case]), sample(base)
    tolerance = 5e-3 if case in {"gpt2", "gemma4"} else 2e-4
    ztfs("convert", base, model, "--for", "llama.cpp")
    ztfs("convert", peft, adapter, "--for", "llama.cpp", "--base", base)
    assert error(llama_logits(model, adapter, text, tmp_path), want) < tolerance
    ztfs("convert", peft, tmp_path / "same.gguf", "--for", "llama.cpp", "--base", model)
    ztfs("diff", adapter, tmp_path / "same.gguf")

    for kind in peft, adapter:
        ztfs("convert", model, tmp_path / "merged.gguf", "--lora", kind, "--force")
        assert error(llama_outputs(tmp_path / "merged.gguf", text, tmp_path, False), want) < tolerance
    ztfs("convert", base, f"{tmp_path}/merged/", "--lora", adapter)
    assert error(torch_outputs(tmp_path / "merged", ids), want) < 2e-4


def test_factors_that_llama_cpp_would_pass_over_are_refused(ztfs, tiny_model, tmp_path):
    trained(tiny_model("deepseek_v3"), tmp_path / "peft", target_modules=["q_b_proj"])
    done = ztfs("ls", tmp_path / "peft", "--base", tiny_model("deepseek_v3"), check=False)
    assert (done.returncode, "q_b_proj" in done.stderr) == (1, True)


def test_a_gguf_takes_what_only_peft_can_hold(ztfs, tiny_model, tmp_path):
    base, peft, model, merged = (
        tiny_model("qwen2"),
        *(tmp_path / name for name in ("peft", "m.gguf", "t.gguf")),
    )
    want = trained(base, peft, target_modules=["q_proj"], use_dora=True, modules_to_save=["lm_head"])
    AutoTokenizer.from_pretrained(base, chat_template=CHAT_ML).save_pretrained(peft)
    ztfs("convert", base, model, "--for", "llama.cpp")
    ztfs("convert", model, merged, "--lora", peft)
    assert error(llama_outputs(merged, sample(base)[0], tmp_path, False), want) < 2e-4
    assert ztfs("meta", "get", merged, "tokenizer.chat_template").stdout.strip() == CHAT_ML

    for flags, remedy in (["--base", model], "--lora"), ([], "--base"):
        done = ztfs("convert", peft, tmp_path / "a.gguf", "--for", "llama.cpp", *flags, check=False)
        assert (done.returncode, remedy in done.stderr) == (1, True), done.stderr
    ztfs("convert", model, tmp_path / "q8.gguf", "--dtype", "q8_0")
    assert "--dequant" in ztfs("ls", tmp_path / "q8.gguf", "--lora", peft, check=False).stderr
