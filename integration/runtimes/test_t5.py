"""T5: llama.cpp gives the decoder's logits, or the encoder's states, that transformers does."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from runtimes import tiny
from runtimes.compare import encoder_of, error, llama_ids, llama_outputs, run

TEXT, ANSWER = "translate English to German: The house is wonderful.", [0, 7, 40, 21]


def outputs(folder, name, ids):
    model, loading = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    answer = {} if "Encoder" in name else {"decoder_input_ids": torch.tensor([ANSWER])}
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids]), **answer)[0][0].numpy()


def check_t5(ztfs, folder, scratch, name):
    model, ids = scratch / "model.gguf", encoder_of(folder)(TEXT)
    want = outputs(folder, name, ids)
    assert "keys of config.json" not in ztfs("convert", folder, model).stderr
    # llama-tokenize adds the last token only to a text that gets a first one.
    assert llama_ids(model, TEXT) in (ids, ids[:-1])
    if "Encoder" in name:
        got = llama_outputs(model, TEXT, scratch, embeddings=True)
    else:
        lists = [",".join(map(str, tokens)) for tokens in (ids, ANSWER)]
        run(sys.executable, Path(__file__).with_name("encode_decode.py"), model, scratch / "logits", *lists)
        got = np.fromfile(scratch / "logits", np.float32)
    assert error(got, want) < 5e-3
    check_t5_back(ztfs, model, scratch / "back", name, ids, want)


def check_t5_back(ztfs, model, back, name, ids, want):
    ztfs("convert", model, f"{back}/")
    assert encoder_of(back)(TEXT) == ids
    assert error(outputs(back, name, ids), want) < 1e-5


def make_t5(folder, name, projection):
    model_class = getattr(transformers, name)
    folder.mkdir()
    tiny.sentence_piece(folder)
    sizes = {
        "vocab_size": tiny.VOCABULARY,
        "d_model": 64,
        "d_kv": 8,
        "d_ff": 96,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    }
    tied = projection == "relu"  # as in the first T5, and not in later ones
    config = model_class.config_class(**sizes, feed_forward_proj=projection, tie_word_embeddings=tied)
    torch.manual_seed(0)
    model = model_class(config)
    if not tied and "Encoder" not in name:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    for values in model.state_dict().values():
        values.normal_(mean=1.0 if values.ndim == 1 else 0.0, std=0.12)
    model.save_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "projection"),
    [
        ("T5ForConditionalGeneration", "relu"),
        ("T5ForConditionalGeneration", "gated-gelu"),
        ("T5EncoderModel", "gated-gelu"),
        ("UMT5EncoderModel", "gated-gelu"),
    ],
)
def test_a_tiny_t5_runs_alike(ztfs, tmp_path, name, projection):
    make_t5(tmp_path / "tiny", name, projection)
    check_t5(ztfs, tmp_path / "tiny", tmp_path, name)
