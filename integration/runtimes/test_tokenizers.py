"""Each pre-tokenizer and tokenizer model gives the same ids in llama.cpp as in transformers."""

import itertools
import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from runtimes import tiny
from runtimes.compare import encoder_of, llama_ids

# Every splitter cuts this in its own way.
TEXT = (
    "He'S said: it's 1234567 camelCaseWords, (x+=y)/\n/path.to$\r\n\n  end!\n"
    "東京タワーへ 한국어 漢字abc नमस्ते мир ª… 3.14 a\tb   \n ;\n\nx"
)
# Each name that ztfs writes, with some that mean the same.
SPLITTERS = {
    "gpt-2": ["modern-bert", "roberta-bpe"],
    "smollm": [],
    "llama-bpe": ["lfm2", "falcon-h1"],
    "dbrx": [],
    "qwen2": ["hunyuan"],
    "qwen35": [],
    "seed-coder": [],
    "deepseek-coder": [],
    "deepseek-llm": [],
    "deepseek-v3": [],
    "tekken": [],
    "gpt-4o": ["llama4", "minimax-m2"],
    "kimi-k2": [],
    "bloom": [],
}


def with_tokenizer(model, tokenizer, folder, **special):
    folder.mkdir()
    for name in "config.json", "model.safetensors":
        shutil.copy(model / name, folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def unsplit(ztfs, tiny_model, tmp_path_factory):
    """A GGUF whose merges were learned with no splitter, so that they cross every cut."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=tiny.VOCABULARY - 1, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*TEXT, *TEXT, *map("".join, itertools.pairwise(TEXT))], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    root = tmp_path_factory.mktemp("unsplit")
    folder = with_tokenizer(tiny_model("gpt2"), tokenizer, root / "model", eos_token="<|endoftext|>")
    ztfs("convert", folder, root / "model.gguf", "--for", "llama.cpp")
    return root / "model.gguf"


def test_each_pre_tokenizer_splits_as_in_llama(ztfs, unsplit, tmp_path):
    seen = {}
    for written, others in SPLITTERS.items():
        for name in written, *others:
            model, back, again = shutil.copy(unsplit, tmp_path), tmp_path / name, tmp_path / f"{name}.gguf"
            ztfs("meta", "set", model, "tokenizer.ggml.pre", name)
            ztfs("convert", model, f"{back}/", "--for", "transformers")
            # llama.cpp's rewrite of these patterns ends a word at a combining mark.
            text = TEXT.replace("नमस्ते", "") if written in {"tekken", "gpt-4o", "kimi-k2"} else TEXT
            assert encoder_of(back)(text) == llama_ids(model, text), name
            ztfs("convert", back, again, "--for", "llama.cpp")
            assert ztfs("meta", "get", again, "tokenizer.ggml.pre").stdout.strip() == written
        seen.setdefault(tuple(encoder_of(back)(TEXT)), []).append(written)
    # These differ only in ignore_merges.
    assert [names for names in seen.values() if len(names) > 1] in ([], [["llama-bpe", "dbrx"]])


def gemma4():
    """BPE that was not derived from SentencePiece, so that only its list of merges gives its ids."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Replace(" ", "▁"), decoders.ByteFallback()
    trainer = trainers.BpeTrainer(
        vocab_size=250, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False
    )
    tokenizer.train_from_iterator([*tiny.CORPUS, *["\n\n"] * 1000], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    pipeline = json.loads(tokenizer.to_str())
    vocabulary = pipeline["model"]["vocab"]
    for text in [f"<0x{byte:02X}>" for byte in range(256)] + ["Zq", "Z", "q"]:
        vocabulary.setdefault(text, len(vocabulary))
    return Tokenizer.from_str(json.dumps(pipeline))


def xlm_roberta():
    tokenizer = Tokenizer(models.Unigram())
    stages = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(stages)
    special = {"special_tokens": ["<unk>", "<s>", "</s>"], "unk_token": "<unk>"}
    tokenizer.train_from_iterator(
        tiny.CORPUS, trainers.UnigramTrainer(vocab_size=400, show_progress=False, **special)
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return tokenizer


def roberta():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    settings = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=["<unk>", "<s>", "</s>"], **settings)
    tokenizer.train_from_iterator(tiny.CORPUS, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), add_prefix_space=False)
    return tokenizer


@pytest.mark.parametrize(("make", "name"), [(gemma4, "gemma4"), (xlm_roberta, "t5"), (roberta, "gpt2")])
def test_each_tokenizer_model(ztfs, tiny_model, tmp_path, make, name):
    tokenizer, model, back = make(), tmp_path / "model.gguf", tmp_path / "back"
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    ztfs(
        "convert",
        with_tokenizer(tiny_model("gpt2"), tokenizer, tmp_path / "in", **special),
        model,
        "--for",
        "llama.cpp",
    )
    assert ztfs("meta", "get", model, "tokenizer.ggml.model").stdout.strip() == name
    ztfs("convert", model, f"{back}/", "--for", "transformers")
    returned = transformers.AutoTokenizer.from_pretrained(back)
    for text in TEXT + " Zq", "  two</s> parts<s>again ", "\n".join(tiny.CORPUS[:60]):
        assert llama_ids(model, text) == tokenizer.encode(text).ids
        assert returned(text).input_ids == tokenizer.encode(text).ids
    if name != "gemma4":
        assert returned("one", "two").input_ids == tokenizer.encode("one", "two").ids
