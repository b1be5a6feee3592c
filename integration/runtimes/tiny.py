"""Tiny seeded models of each family, with tokenizers trained on the spot."""

import io
import json
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCABULARY = 512
CORPUS = Path(json.__file__).read_text().splitlines()
TEMPLATE = "{% for m in messages %}<|turn|>{{ m['role'] }}\n{{ m['content'] }}\n{% endfor %}"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")


def _save(tokenizer: Tokenizer, folder: Path, **special: str) -> None:
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE, **special)
    fast.save_pretrained(folder)


def byte_level(folder: Path, pattern: str | None = None) -> None:
    tokenizer = Tokenizer(models.BPE(ignore_merges=pattern == LLAMA3))
    stages = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    stages.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(stages), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|endoftext|>", "<|turn|>"])
    tokenizer.add_tokens(["<tool>"])
    if pattern == LLAMA3:
        begin = [("<|begin|>", tokenizer.token_to_id("<|begin|>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<|begin|> $A", special_tokens=begin)
    _save(tokenizer, folder, bos_token="<|begin|>", eos_token="<|endoftext|>")
    (folder / "pre-tokenizer.txt").write_text({None: "gpt-2", LLAMA3: "llama-bpe", QWEN2: "qwen2"}[pattern])


def sentence_piece(folder: Path, prefix: bool = True, keep_model: bool = True) -> None:
    """Writes tokenizer.json as Llama 2 has it, or without the prefix as Gemma has it."""
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=trained,
        vocab_size=500,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=prefix,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())
    made = transformers.LlamaTokenizer.from_pretrained(folder, add_prefix_space=prefix)
    tokenizer = made.backend_tokenizer
    marks = [normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(marks), None
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(["<|turn|>"])
    _save(tokenizer, folder, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    # transformers 5 no longer writes this, and llama.cpp's converter looks nowhere else.
    (folder / "added_tokens.json").write_text(json.dumps({"<|turn|>": tokenizer.token_to_id("<|turn|>")}))
    if not keep_model:
        (folder / "tokenizer.model").unlink()


def word_piece(folder: Path) -> None:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    trainer = trainers.WordPieceTrainer(
        vocab_size=500, special_tokens=[*special.values()], show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    _save(tokenizer, folder, **special)
    (folder / "pre-tokenizer.txt").write_text("bert-bge")


DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
GEMMA = {**DECODER, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
EXPERTS = {**DECODER, "num_experts_per_tok": 2, "num_local_experts": 12}
QWEN_EXPERTS = {**EXPERTS, "moe_intermediate_size": 32, "norm_topk_prob": True}
TRAINED = {"original_max_position_embeddings": 64}
BANDS = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
FACTORS = {"short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5], "long_factor": [1.5, 2.0, 3.0, 4.0, 6.0, 8.0]}


def _llama3(folder: Path) -> None:
    byte_level(folder, LLAMA3)


def _qwen(folder: Path) -> None:
    byte_level(folder, QWEN2)


def _gemma(folder: Path) -> None:
    sentence_piece(folder, prefix=False)


def _json_alone(folder: Path) -> None:
    sentence_piece(folder, keep_model=False)


# Each case is a model_type, a tokenizer and settings.
CASES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "llama": ("llama", sentence_piece, {**DECODER, "attention_bias": True, "mlp_bias": True}),
    "llama3": (
        "llama",
        _llama3,
        {**DECODER, "head_dim": 32, "rope_parameters": {**BANDS, "rope_theta": 5e5}},
    ),
    "llama-odd-bands": (
        "llama",
        _llama3,
        {**DECODER, "rope_parameters": {**BANDS, "low_freq_factor": 0.7, "high_freq_factor": 9.0}},
    ),
    "mistral": (
        "mistral",
        _json_alone,
        {**DECODER, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mixtral": ("mixtral", sentence_piece, EXPERTS),
    "mixtral-fused": ("mixtral", sentence_piece, EXPERTS),
    "qwen2": ("qwen2", _qwen, {**DECODER, "tie_word_embeddings": True}),
    "qwen3": (
        "qwen3",
        _qwen,
        {**DECODER, "head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 4.0, **TRAINED}},
    ),
    "qwen3_moe": ("qwen3_moe", _qwen, QWEN_EXPERTS),
    "qwen3_moe-fused": ("qwen3_moe", _qwen, QWEN_EXPERTS),
    "gemma2": ("gemma2", _gemma, {**GEMMA, "attn_logit_softcapping": 5.0, "final_logit_softcapping": 8.0}),
    # llama.cpp knows the 27B by its layers, and then scales the queries by another rule.
    "gemma2-27b": ("gemma2", _gemma, {**GEMMA, "num_hidden_layers": 46, "query_pre_attn_scalar": 16}),
    "gemma3_text": ("gemma3_text", _gemma, {**GEMMA, "num_hidden_layers": 7}),
    "gemma3-odd-pattern": (
        "gemma3_text",
        _gemma,
        {
            **GEMMA,
            "num_hidden_layers": 4,
            "sliding_window_pattern": 3,
            "rope_local_base_freq": 500.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "phi3": ("phi3", sentence_piece, {**DECODER, "original_max_position_embeddings": 256}),
    "phi3-longrope": (
        "phi3",
        sentence_piece,
        {
            **DECODER,
            "max_position_embeddings": 2048,
            "original_max_position_embeddings": 512,
            "partial_rotary_factor": 0.75,
            "rope_scaling": {"rope_type": "longrope", **FACTORS},
        },
    ),
    "gpt2": ("gpt2", byte_level, {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256}),
    "bert": ("bert", word_piece, {key: value for key, value in DECODER.items() if "value" not in key}),
}


def auto_class(model_type: str) -> Any:
    return transformers.AutoModel if model_type == "bert" else transformers.AutoModelForCausalLM


def make(case: str, folder: Path) -> None:
    folder.mkdir()
    model_type, write_tokenizer, settings = CASES[case]
    write_tokenizer(folder)
    ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=VOCABULARY, **ids, **settings)
    model = auto_class(model_type).from_config(config)
    torch.manual_seed(0)
    # Norms and biases must be far from their initial values, or a wrong one would not show.
    # Gemma adds 1 to its scales itself.
    for name, parameter in model.named_parameters():
        is_scale = parameter.ndim == 1 and not name.endswith("bias") and "gemma" not in model_type
        parameter.data.normal_(mean=1.0 if is_scale else 0.0, std=0.2 if parameter.ndim == 1 else 0.12)
    model.save_pretrained(folder, save_original_format=not case.endswith("fused"))
