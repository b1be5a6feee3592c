"""--lora and --blend take adapters as peft saves them, and the result gives peft's logits."""

import json

import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from runtimes.compare import check_there, error, llama_ids, sample, torch_outputs

TOKENS = torch.tensor([[4, 35, 28, 46, 31, 49, 7]])
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
CHAT_ML = "{% for m in messages %}<|start|>{{ m['role'] }}\n{{ m['content'] }}<|stop|>\n{% endfor %}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def make(family, auto=AutoModelForCausalLM, **settings):
    sizes = {**SIZES, "num_key_value_heads": 2, "head_dim": 8, "vocab_size": 50, "initializer_range": 0.2}
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    return auto.from_config(transformers.AutoConfig.for_model(family, **sizes | ids | settings))


def tune(model, **settings):
    """Returns the model with an adapter, of which every parameter has moved."""
    tuned = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6, **settings}))
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return tuned


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model.eval()(tokens).logits


def load(folder, auto=AutoModelForCausalLM):
    model, loading = auto.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return model


def merge(ztfs, folder, tuned, auto=AutoModelForCausalLM):
    """Merges the adapter into folder/base, and checks the logits."""
    tuned.save_pretrained(folder / "adapter")
    ztfs("convert", folder / "base", f"{folder}/merged/", "--lora", folder / "adapter")
    merged = load(folder / "merged", auto)
    torch.testing.assert_close(logits(merged), logits(tuned), atol=1e-4, rtol=0)
    return merged


def test_a_trained_chat_adapter_runs_alike_in_both_runtimes(ztfs, tiny_model, tmp_path):
    base, adapter, merged = tiny_model("llama3"), tmp_path / "adapter", tmp_path / "merged"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<word{i}>" for i in range(model.config.vocab_size + 1 - len(tokenizer))])
    tokenizer.add_special_tokens({"eos_token": "<|stop|>", "extra_special_tokens": ["<|start|>"]})
    tokenizer.chat_template = CHAT_ML
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    settings = {"target_modules": "all-linear", "modules_to_save": ["embed_tokens", "lm_head"]}
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=4, task_type="CAUSAL_LM", **settings))
    messages = [{"role": "user", "content": "Say <word3>"}, {"role": "assistant", "content": "<word3>"}]
    chat = tokenizer.apply_chat_template(messages, tokenize=False)
    ids = tokenizer(chat, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam([p for p in tuned.parameters() if p.requires_grad], lr=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        tuned(ids, labels=ids).loss.backward()
        optimizer.step()
    tuned.save_pretrained(adapter)
    tokenizer.save_pretrained(adapter)
    torch.save(optimizer.state_dict(), adapter / "optimizer.pt")

    ztfs("convert", base, f"{merged}/", "--lora", adapter)
    ours = AutoTokenizer.from_pretrained(merged)
    assert ours(ours.apply_chat_template(messages, tokenize=False)).input_ids == ids[0].tolist()
    assert GenerationConfig.from_pretrained(merged).eos_token_id == tokenizer.eos_token_id
    assert error(torch_outputs(merged, ids[0].tolist()), logits(tuned, ids)[0].numpy()) < 1e-5

    gguf = tmp_path / "merged.gguf"
    check_there(ztfs, merged, gguf, logits(tuned, torch.tensor([sample(merged)[1]]))[0].numpy())
    assert llama_ids(gguf, chat) == ids[0].tolist()
    assert int(ztfs("meta", "get", gguf, "tokenizer.ggml.eos_token_id").stdout) == tokenizer.eos_token_id
    assert ztfs("meta", "get", gguf, "tokenizer.chat_template").stdout.strip() == CHAT_ML


PLAIN = {"target_modules": ["v_proj"]}
# Each has peft's settings, and whether a tied head stays tied.
EMBEDDINGS = {
    "adapted embedding": ({"target_modules": ["embed_tokens"]}, False),
    "adapted head": ({"target_modules": ["lm_head"]}, False),
    "saved embedding": ({**PLAIN, "modules_to_save": ["embed_tokens"]}, False),
    "saved head": ({**PLAIN, "modules_to_save": ["lm_head"]}, False),
    "saved and tied": ({**PLAIN, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
    "adapted and tied": ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, True),
    "tokens": ({**PLAIN, "trainable_token_indices": [46, 4]}, True),
    "other tokens": ({**PLAIN, "trainable_token_indices": {"embed_tokens": [4], "lm_head": [7, 5]}}, False),
    "neither": (PLAIN, True),
}


@pytest.mark.parametrize(("tied", "size"), [(False, 53), (False, 50), (True, 53), (True, 50), (True, 56)])
@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_heads_and_embeddings(ztfs, tmp_path, kind, tied, size):
    settings, stays_tied = EMBEDDINGS[kind]
    make("llama", tie_word_embeddings=tied, vocab_size=53).save_pretrained(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(size, mean_resizing=False)
    merged = merge(ztfs, tmp_path, tune(model, **settings))
    assert merged.config.tie_word_embeddings == (tied and stays_tied)


EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
STACKS = ["experts.gate_up_proj", "experts.down_proj"]


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("family", "width", "settings"),
    [
        ("qwen3_moe", 16, {"target_modules": ["q_proj", "gate", "gate_proj", "up_proj", "down_proj"]}),
        ("qwen3_moe", 24, {"target_modules": [], "target_parameters": STACKS[:1], "use_rslora": True}),
        ("qwen3_moe", 24, {**PLAIN, "modules_to_save": ["experts"]}),
        ("mixtral", 32, {"target_modules": ["w1", "w2", "w3"]}),
        ("gpt_oss", 32, {**PLAIN, "target_parameters": STACKS}),
    ],
)
def test_stacked_experts(ztfs, tmp_path, family, width, settings, apart):
    model = make(family, **EXPERTS, intermediate_size=width, moe_intermediate_size=width)
    model.save_pretrained(tmp_path / "base", save_original_format=apart)
    merge(ztfs, tmp_path, tune(model, **settings))


@pytest.mark.parametrize(
    ("family", "base", "task"),
    [
        ("llama", "CausalLM", "SEQ_CLS"),
        ("gpt2", "CausalLM", "TOKEN_CLS"),
        ("llama", "SequenceClassification", "SEQ_CLS"),
        ("roberta", "MaskedLM", "SEQ_CLS"),
    ],
)
def test_a_new_head(ztfs, tmp_path, family, base, task):
    make(family, getattr(transformers, f"AutoModelFor{base}")).save_pretrained(tmp_path / "base")
    kind = {"SEQ_CLS": "Sequence", "TOKEN_CLS": "Token"}[task]
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    model = auto.from_pretrained(tmp_path / "base", num_labels=3, ignore_mismatched_sizes=True)
    merge(ztfs, tmp_path, tune(model, task_type=task), auto)
    assert json.loads((tmp_path / "merged/config.json").read_text())["architectures"] == [
        type(model).__name__
    ]


def test_a_blend_of_adapters_loads_in_peft(ztfs, tmp_path):
    make("llama").save_pretrained(tmp_path / "base")
    adapters = {
        "first": {"target_modules": ["q_proj", "v_proj"], "use_rslora": True, "alpha_pattern": {"v_proj": 3}},
        "second": {"target_modules": ["v_proj", "up_proj"], "r": 3},
    }
    states = []
    for name, settings in adapters.items():
        tuned = tune(load(tmp_path / "base"), **settings, modules_to_save=["norm"])
        tuned.save_pretrained(tmp_path / name)
        states.append(tuned.merge_and_unload().state_dict())
    ztfs("convert", tmp_path / "first", f"{tmp_path}/blend/", "--blend", f"0.25:{tmp_path}/second")
    got = peft.PeftModel.from_pretrained(load(tmp_path / "base"), tmp_path / "blend").merge_and_unload()
    want = {name: 0.75 * value + 0.25 * states[1][name] for name, value in states[0].items()}
    torch.testing.assert_close(got.state_dict(), want)


@pytest.mark.parametrize("apart", [False, True])
def test_a_blend_matches_names_as_the_loader_does(ztfs, tmp_path, apart):
    first, second = (make("mixtral", **EXPERTS, tie_word_embeddings=tied) for tied in (apart, not apart))
    first.save_pretrained(tmp_path / "first", save_original_format=apart)
    second.save_pretrained(tmp_path / "second", save_original_format=not apart)
    ztfs("convert", tmp_path / "first", f"{tmp_path}/blend/", "--blend", tmp_path / "second")
    want = {name: (value + second.state_dict()[name]) / 2 for name, value in first.state_dict().items()}
    torch.testing.assert_close(load(tmp_path / "blend").state_dict(), want)
