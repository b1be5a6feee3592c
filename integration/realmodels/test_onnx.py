"""A real ONNX model runs from a mounted tsar."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download


def embeddings(path):
    tokens = np.random.default_rng(0).integers(1000, 30_000, (4, 32))
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": tokens * 0}
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize(("error", "tolerance"), [("0", 0), ("1e-5", 1e-2)])
def test_minilm_gives_the_same_embeddings(ztfs, mount, tmp_path, error, tolerance):
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ztfs("convert", source, tmp_path / "model.tsar", "--max-error", error)
    got = embeddings(mount(tmp_path / "model.tsar") / ".export/model.onnx")
    np.testing.assert_allclose(got, embeddings(source), rtol=0, atol=tolerance, equal_nan=False)
