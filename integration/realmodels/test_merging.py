"""--lora gives what peft's own merge gives, alone and among the other steps."""

import subprocess

import gguf
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = torch.tensor([[4, 35, 28, 46, 31]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def logits(model):
    return model.eval()(TOKENS).logits


def llama(**settings):
    sizes = {"hidden_size": 32, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes, **settings))


def gpt2():
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4)
    )


def tune(model, deviation=0.05, **settings):
    """Returns the model with an adapter, of which every parameter has moved."""
    tuned = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6, **settings}))
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += deviation * torch.randn_like(parameter)
    return tuned


def with_vision(family, **vision):
    """Returns a model that transformers saves under other names than those of its modules."""
    sizes = {"hidden_size": 32, "intermediate_size": 72, "num_hidden_layers": 1, "num_attention_heads": 4}
    text = {**sizes, "vocab_size": 50, "num_key_value_heads": 2, "head_dim": 8}
    if family == "qwen2_5_vl":
        text["rope_parameters"] = {"rope_type": "default", "mrope_section": [2, 1, 1]}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=sizes | vision)
    return transformers.AutoModelForImageTextToText.from_config(config)


LINEAR = {"target_modules": "all-linear"}
PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"1\.mlp\..*": 7},
    "alpha_pattern": {r"0\..*q_proj": 3, "q_proj": 40},
}
ADAPTERS = {
    "plain": (llama, LINEAR),
    "rslora": (llama, {**LINEAR, "use_rslora": True}),
    "patterns": (llama, {**LINEAR, **PATTERNS}),
    "dora": (llama, {**LINEAR, **PATTERNS, "use_dora": True}),
    "embeddings": (llama, {"target_modules": ["embed_tokens", "lm_head"]}),
    "dora embeddings": (llama, {"target_modules": ["embed_tokens"], "use_dora": True}),
    "saved modules": (llama, {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm"]}),
    "trained biases": (lambda: llama(attention_bias=True), {"target_modules": ["v_proj"], "bias": "all"}),
    "lora_bias": (lambda: llama(attention_bias=True), {"target_modules": ["v_proj"], "lora_bias": True}),
    "tied, saved head": (
        lambda: llama(tie_word_embeddings=True),
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]},
    ),
    "tied, adapted head": (lambda: llama(tie_word_embeddings=True), {"target_modules": ["lm_head"]}),
    "gpt2": (gpt2, LINEAR),
    "gpt2 dora": (gpt2, {**LINEAR, "use_dora": True}),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_a_merged_model_runs_as_the_adapted_one(ztfs, tmp_path, kind):
    make, settings = ADAPTERS[kind]
    model = make()
    model.save_pretrained(tmp_path / "base")
    before, tuned = logits(model), tune(model, **settings)
    tuned.save_pretrained(tmp_path / "adapter")
    ztfs("convert", tmp_path / "base", f"{tmp_path}/merged/", "--lora", tmp_path / "adapter")
    got = logits(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"))
    assert not torch.allclose(got, before, atol=1e-3)
    torch.testing.assert_close(got, logits(tuned), atol=1e-5, rtol=0)


@pytest.mark.parametrize("old_names", [True, False])
@pytest.mark.parametrize(
    ("family", "vision"),
    [
        ("llava", {}),
        ("gemma3", {}),
        ("mistral3", {"head_dim": 8}),
        ("qwen2_5_vl", {"depth": 1, "num_heads": 4, "out_hidden_size": 32}),
    ],
)
def test_a_model_with_vision_takes_its_adapter(ztfs, tmp_path, family, vision, old_names):
    model = with_vision(family, **vision)
    model.save_pretrained(tmp_path / "base", save_original_format=old_names)
    tuned = tune(model, **LINEAR, modules_to_save=["lm_head"])
    tuned.save_pretrained(tmp_path / "adapter")
    ztfs("convert", tmp_path / "base", f"{tmp_path}/merged/", "--lora", tmp_path / "adapter")
    got = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(got.state_dict(), tuned.merge_and_unload().state_dict())


@pytest.mark.parametrize("dora", [False, True])
def test_weighted_adapters_merge_in_turn(ztfs, tmp_path, dora):
    model, flags = llama(), []
    model.save_pretrained(tmp_path / "base")
    for name, weight in ("first", 0.5), ("second", -2):
        tuned = tune(model, **LINEAR, use_dora=dora)
        tuned.save_pretrained(tmp_path / name, safe_serialization=name == "first")
        for layer in tuned.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.set_scale("default", weight)
        model, flags = tuned.merge_and_unload(), [*flags, "--lora", f"{weight}:{tmp_path / name}"]
    ztfs("convert", tmp_path / "base", tmp_path / "merged.safetensors", *flags)
    torch.testing.assert_close(load_file(tmp_path / "merged.safetensors"), model.state_dict())


@pytest.mark.parametrize("dora", [False, True])
def test_convolutions(ztfs, tmp_path, dora):
    layers = {"a": torch.nn.Conv2d(6, 10, 3), "b": torch.nn.Conv2d(6, 6, 1), "c": torch.nn.Conv1d(4, 7, 5)}
    model = torch.nn.ModuleDict({**layers, "d": torch.nn.Conv3d(3, 5, 2)})
    save_file(model.state_dict(), tmp_path / "base.safetensors")
    tuned = tune(model, target_modules=list(model), use_dora=dora)
    tuned.save_pretrained(tmp_path / "adapter")
    merged = tmp_path / "merged.safetensors"
    ztfs("convert", tmp_path / "base.safetensors", merged, "--lora", tmp_path / "adapter")
    torch.testing.assert_close(load_file(merged), tuned.merge_and_unload().state_dict())


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (peft.IA3Config(), "IA3"),
        (peft.LoHaConfig(target_modules=["q_proj"]), "LOHA"),
        (peft.LoraConfig(init_lora_weights="pissa"), "pissa"),
        (peft.LoraConfig(layer_replication=[(0, 2), (1, 2)]), "layer_replication"),
    ],
)
def test_other_kinds_are_refused_before_anything_is_written(ztfs, tmp_path, config, cause):
    model = llama()
    model.save_pretrained(tmp_path / "base")
    peft.get_peft_model(model, config).save_pretrained(tmp_path / "adapter")
    done = ztfs("convert", tmp_path / "base", f"{tmp_path}/out/", "--lora", tmp_path / "adapter", check=False)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"base", "adapter"}


def test_smollm_has_the_logits_of_pefts_merge(mount, cache_folder, tmp_path):
    base = cache_folder(SMOLLM)
    tuned = tune(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), 0.01, r=16, **LINEAR)
    tuned.save_pretrained(tmp_path / "adapter")
    want = tuned.merge_and_unload().to(torch.bfloat16)
    ours = AutoModelForCausalLM.from_pretrained(mount(base, "--lora", tmp_path / "adapter") / ".export")
    assert ours.dtype == torch.bfloat16
    # Sums taken in another order may fall on the other side of a rounding, and seldom do.
    torch.testing.assert_close(ours.state_dict(), want.state_dict(), atol=1e-8, rtol=2**-7)
    differing = sum(int((a != b).sum()) for a, b in zip(ours.parameters(), want.parameters(), strict=True))
    assert differing < 1e-4 * want.num_parameters()
    want.model.rotary_emb = ours.model.rotary_emb  # The cast above has rounded its frequencies.
    torch.testing.assert_close(logits(ours.float()), logits(want.float()), atol=1e-2, rtol=0)


def test_an_adapter_over_a_quantized_model_runs_in_llama_cpp(ztfs, cache_folder, tmp_path):
    base, ours, theirs = cache_folder(SMOLLM), tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=config, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model.save_pretrained(tmp_path / "int8")
    tokenizer.save_pretrained(tmp_path / "int8")
    ztfs("convert", tmp_path / "int8", f"{tmp_path}/plain/", "--dequant")
    tuned = tune(AutoModelForCausalLM.from_pretrained(tmp_path / "plain"), 0.01, **LINEAR)
    tuned.save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    tokenizer.save_pretrained(tmp_path / "merged")

    target = ["--for", "llama.cpp", "--dtype", "q4_k_m"]
    ztfs("convert", tmp_path / "int8", ours, "--dequant", "--lora", tmp_path / "adapter", *target)
    ztfs("convert", tmp_path / "merged", theirs, *target)
    for got, want in zip(gguf.GGUFReader(ours).tensors, gguf.GGUFReader(theirs).tensors, strict=True):
        assert (got.name, got.tensor_type) == (want.name, want.tensor_type)
        assert (got.data != want.data).mean() < 0.01, got.name
    command = ["llama-simple", "-m", ours, "-n", "4", "The capital of France is"]
    assert "Paris" in subprocess.run(command, check=True, capture_output=True, text=True).stdout
