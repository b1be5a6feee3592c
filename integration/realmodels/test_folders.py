"""A folder means what transformers loads from it, and Hub snapshots open as they are downloaded."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer
from transformers import LlamaConfig, LlamaForCausalLM

CONFIG = {
    "vocab_size": 32,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def add(folder, kind):
    """Saves a model with weights of its own into folder, beside whatever is there."""
    model, scratch = LlamaForCausalLM(LlamaConfig(**CONFIG)), folder.with_name(kind)
    variant = "fp16" if "variant" in kind else None
    model.save_pretrained(scratch, variant=variant, max_shard_size="2KB" if "sharded" in kind else "1GB")
    if kind == "bin":
        (scratch / "model.safetensors").unlink()
        torch.save(model.state_dict(), scratch / "pytorch_model.bin")
    if kind == "configured":
        (scratch / "model.safetensors").rename(scratch / "chosen.safetensors")
        config = json.loads((scratch / "config.json").read_text())
        (scratch / "config.json").write_text(
            json.dumps({**config, "transformers_weights": "chosen.safetensors"})
        )
    shutil.copytree(scratch, folder, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "kinds",
    [
        ("sharded", "single"),
        ("single", "variant", "bin"),
        ("sharded", "sharded variant", "bin"),
        ("variant", "bin"),
        ("single", "configured"),
    ],
    ids="+".join,
)
def test_the_weights_are_those_that_transformers_loads(ztfs, tmp_path, kinds):
    folder = tmp_path / "model"
    for kind in kinds:
        add(folder, kind)
    want = LlamaForCausalLM.from_pretrained(folder).state_dict()
    exported = ztfs("cat", folder, ".export/model.safetensors", text=False)
    torch.testing.assert_close(safetensors.torch.load(exported.stdout), dict(want), rtol=0, atol=0)
    assert b"left out" in exported.stderr


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def assert_accounted_for(listing, snapshot, root):
    read = {tensor["file"] for tensor in listing["tensors"]}
    unnamed = (
        files_in(snapshot) - files_in(root / "__files__") - {part["name"] for part in listing["left_out"]}
    )
    assert {Path(name).name for name in unnamed} == read


def test_a_sentence_transformers_snapshot(ztfs, mount, tmp_path):
    snapshot = Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2"))
    assert_accounted_for(json.loads(ztfs("ls", "--json", snapshot).stdout), snapshot, mount(snapshot))
    ztfs("convert", snapshot, f"{tmp_path}/copy/")
    ztfs("diff", snapshot, tmp_path / "copy")
    got, want = (
        SentenceTransformer(str(path)).encode(["A folder."]) for path in (tmp_path / "copy", snapshot)
    )
    np.testing.assert_array_equal(got, want)


def test_a_snapshot_whose_model_is_in_onnx(ztfs, mount):
    snapshot = Path(snapshot_download("Xenova/all-MiniLM-L6-v2"))
    root = mount(snapshot)
    assert_accounted_for(json.loads(ztfs("ls", "--json", snapshot).stdout), snapshot, root)
    assert (root / "__files__/config.json").read_bytes() == (snapshot / "config.json").read_bytes()
    for tensor in onnx.load(snapshot / "onnx/model.onnx").graph.initializer:
        assert (root / f"{tensor.name}.bin").read_bytes() == onnx.numpy_helper.to_array(tensor).tobytes()


def test_transformers_loads_a_copy_of_weights_that_the_config_named(ztfs, tmp_path):
    folder, copy = tmp_path / "model", tmp_path / "copy"
    add(folder, "configured")
    ztfs("convert", folder, f"{copy}/")
    got, want = (LlamaForCausalLM.from_pretrained(path).state_dict() for path in (copy, folder))
    torch.testing.assert_close(got, want, rtol=0, atol=0)
