"""--for through a mount: gguf-py reads the GGUF, and safetensors the way back."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

WIDTH = 256
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
    "vocab_size": 3,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
MATRICES = [*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down"))]
NORMS = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]


@pytest.fixture
def folder(tmp_path):
    shapes = {"embed_tokens": (3, WIDTH)} | dict.fromkeys(NORMS, WIDTH)
    shapes |= {f"layers.0.{name}": (WIDTH, WIDTH) for name in MATRICES}
    random, path = np.random.default_rng(0), tmp_path / "hf"
    path.mkdir()
    tensors = {f"model.{name}.weight": random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    save_file(tensors, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(CONFIG))
    (path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return path


def blocks(path):
    return {t.name: (t.tensor_type, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def test_the_view_is_the_converted_file_and_goes_back(ztfs, mount, folder, tmp_path):
    root, model = mount(folder), tmp_path / "m.gguf"
    ztfs("convert", folder, model, "--for", "llama.cpp", "--dtype", "q4_k_m")
    assert (root / ".for/llama.cpp/.as/q4_k_m/.export/model.gguf").read_bytes() == model.read_bytes()

    tensors, names = (
        load_file(folder / "model.safetensors"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1),
    )
    assert blocks(model).keys() == {names.get_name(name, try_suffixes=[".weight"]) for name in tensors}
    back = root / ".for/llama.cpp/.for/transformers/.export"
    assert json.loads((back / "config.json").read_text()).items() >= CONFIG.items()
    np.testing.assert_equal(load_file(back / "model.safetensors"), tensors)


def test_blocks_move_without_being_quantized_again(ztfs, mount, folder, tmp_path):
    model = tmp_path / "m.gguf"
    ztfs("convert", folder, model, "--for", "llama.cpp", "--dtype", "*=q4_k")
    assert blocks(mount(folder) / ".as/q4_k/.for/llama.cpp/.export/model.gguf") == blocks(model)
    assert blocks(mount(model) / ".for/transformers/.for/llama.cpp/.export/model.gguf") == blocks(model)


def test_a_container_that_the_runtime_does_not_read_is_warned_of(ztfs, folder, tmp_path):
    def warnings(source, dest, *flags):
        return ztfs("convert", source, f"{tmp_path}/{dest}", *flags).stderr

    assert "--for llama.cpp does that" in warnings(folder, "plain.gguf")
    assert "reads only GGUF" in warnings(folder, "out/", "--for", "llama.cpp")
    assert "warning" not in warnings(folder, "m.gguf", "--for", "llama.cpp")
    assert "no runtime takes it" in warnings(tmp_path / "m.gguf", "back.gguf", "--for", "transformers")
    assert "warning" not in warnings(tmp_path / "m.gguf", "back/", "--for", "transformers")


def test_diff_filters_the_names_that_it_compares(ztfs, folder, tmp_path):
    model = tmp_path / "m.gguf"
    ztfs("convert", folder, model, "--for", "llama.cpp", "--dtype", "float16")
    found = ztfs("diff", "--json", folder, model, "--for", "llama.cpp", "--include", "blk.0.attn_q.*", check=False)
    assert [change["name"] for change in json.loads(found.stdout)["changed"]] == ["blk.0.attn_q.weight"]
