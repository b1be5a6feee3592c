"""Tiny seeded models of each family, with tokenizers trained on the spot."""

import copy
import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from runtimes.cases import CASES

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


def byte_level(
    folder: Path, pattern: str | None = None, template: str = "", more: Sequence[str] = ()
) -> None:
    tokenizer = Tokenizer(models.BPE(ignore_merges=pattern == LLAMA3))
    stages = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    stages.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(stages), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|endoftext|>", "<|turn|>", *more])
    tokenizer.add_tokens(["<tool>"])
    if template:
        ends = [(token, tokenizer.token_to_id(token)) for token in template.split() if token != "$A"]
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ends)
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


TOKENIZERS: dict[str, Callable[[Path], None]] = {
    "gpt2": byte_level,
    "llama3": partial(byte_level, pattern=LLAMA3, template="<|begin|> $A"),
    "enclosing": partial(byte_level, template="<|begin|> $A <|endoftext|>"),
    "glm": partial(byte_level, more=["[gMASK]", "<|user|>", "<|observation|>"]),
    "qwen": partial(byte_level, pattern=QWEN2),
    "sentence_piece": sentence_piece,
    "gemma": partial(sentence_piece, prefix=False),
    "json_alone": partial(sentence_piece, keep_model=False),
    "word_piece": word_piece,
}


def is_encoder(config: Any) -> bool:
    return "bert" in config.model_type or getattr(config, "use_bidirectional_attention", False) is True


def auto_class(config: Any) -> Any:
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModel if is_encoder(config) else transformers.AutoModelForCausalLM


def make(case: str, folder: Path, tokenizer: str | None = None, **changes: Any) -> None:
    folder.mkdir()
    model_type, usual_tokenizer, settings = copy.deepcopy(CASES[case])
    TOKENIZERS[tokenizer or usual_tokenizer](folder)
    text = settings.get("text_config", settings)
    text.update(changes)
    text.update(
        {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None} | text
    )
    config = transformers.AutoConfig.for_model(model_type, **settings)
    if isinstance(config.get_text_config().eos_token_id, list):  # GLM-4 fills in its own.
        config.eos_token_id = 0
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    # Norms and biases must be far from their initial values, or a wrong one would not show.
    for name, values in model.state_dict().items():
        if values.ndim == 1 and name.endswith(("weight", "scale", "scalar")):
            values.add_(0.2 * torch.randn_like(values))
        elif values.is_floating_point():
            values.normal_(std=0.2 if values.ndim == 1 else 0.12)
    model.save_pretrained(folder, save_original_format=not case.endswith("fused"))
