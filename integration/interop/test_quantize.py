"""gguf-py decodes what ztfs's own encoders write, and reads the keys and shapes of its GGUFs."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGUFValueType
from safetensors.numpy import load_file, save_file

# libggml's relative errors on normal values.
ERRORS = {
    "q2_k": 0.297,
    "q3_k": 0.151,
    "q4_k": 0.0715,
    "q5_k": 0.0362,
    "q6_k": 0.0178,
    "iq4_nl": 0.0763,
    "iq4_xs": 0.0769,
    "mxfp4": 0.115,
}


def weights(*shape):
    return np.random.default_rng(0).normal(0, 0.02, shape).astype(np.float32)


def write_gguf(path, architecture, tensors, arrays=()):
    writer = gguf.GGUFWriter(path, architecture)
    for key, values in arrays:
        writer.add_array(key, values)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def typed_keys(path):
    return {key: (field.contents(), *field.types) for key, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("target", ERRORS)
def test_encoders_are_close_and_alike_at_any_offset(ztfs, mount, tmp_path, target):
    values, source = weights(1024, 768), tmp_path / "m.safetensors"
    save_file({"w": values}, source)
    ztfs("convert", source, tmp_path / "m.gguf", "--dtype", target)
    [tensor] = gguf.GGUFReader(tmp_path / "m.gguf").tensors
    assert tensor.tensor_type.name.lower() == target
    decoded = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert np.linalg.norm(decoded - values) / np.linalg.norm(values) < ERRORS[target]

    want = tensor.data.tobytes()
    with open(mount(source) / f".as/{target}/w.bin", "rb", buffering=0) as file:
        for start in range(len(want) - 999, 0, -50_001):
            file.seek(start)
            assert file.read(999) == want[start : start + 999]


@pytest.mark.parametrize("target", ["tq1_0", "tq2_0"])
def test_ternary_types_have_ggml_s_bytes(ztfs, tmp_path, target):
    values = weights(64, 512)
    save_file({"w": values}, tmp_path / "m.safetensors")
    ztfs("convert", tmp_path / "m.safetensors", tmp_path / "m.gguf", "--dtype", target)
    [tensor] = gguf.GGUFReader(tmp_path / "m.gguf").tensors
    assert tensor.tensor_type.name.lower() == target
    np.testing.assert_array_equal(tensor.data, gguf.quantize(values, tensor.tensor_type))


def test_a_mix_shows_in_the_view_and_in_the_keys(ztfs, mount, tmp_path):
    tensors = {"token_embd.weight": weights(4, 256), "blk.0.attn_q.weight": weights(4, 256)}
    source = write_gguf(tmp_path / "m.gguf", "llama", tensors)
    view = mount(source) / ".as/q4_k_m"
    assert [json.loads((view / f"{name}.json").read_text())["dtype"] for name in tensors] == ["q6_k", "q4_k"]
    ztfs("convert", source, tmp_path / "o.gguf", "--dtype", "Q4_K_M")
    assert (view / ".export/model.gguf").read_bytes() == (tmp_path / "o.gguf").read_bytes()
    keys = typed_keys(tmp_path / "o.gguf")
    assert keys["general.file_type"] == (gguf.LlamaFileType.MOSTLY_Q4_K_M, GGUFValueType.UINT32)
    assert keys["general.quantization_version"] == (gguf.GGML_QUANT_VERSION, GGUFValueType.UINT32)


def test_known_keys_get_their_types(ztfs, mount, tmp_path):
    source, path = tmp_path / "m.safetensors", tmp_path / "m.gguf"
    texts = {"general.architecture": "llama", "llama.block_count": "2", "llama.rope.freq_base": "10000"}
    save_file({"w": weights(2)}, source, texts)
    ztfs("convert", source, path)
    ztfs("diff", source, path)

    root = mount(path, "--rw")
    document = json.loads((root / "__metadata__.json").read_text())
    document["metadata"] |= {"llama.logit_scale": 8, "tokenizer.ggml.token_type": [1, 3]}
    (root / "__metadata__.json").write_text(json.dumps(document))
    ztfs("umount", root)
    ztfs("meta", "set", path, "general.version", "1.10")
    ztfs("meta", "set", path, "general.sampling.top_k", "40")
    assert "uint32" in ztfs("meta", "set", path, "llama.context_length", "long", check=False).stderr
    assert "demands" in ztfs("meta", "set", path, "llama.context_length", "8", "--type", "int64").stderr
    ztfs("meta", "set", path, "llama.context_length", "16")
    assert typed_keys(path).items() >= {
        ("llama.block_count", (2, GGUFValueType.UINT32)),
        ("llama.rope.freq_base", (10000, GGUFValueType.FLOAT32)),
        ("llama.logit_scale", (8, GGUFValueType.FLOAT32)),
        ("general.version", ("1.10", GGUFValueType.STRING)),
        ("general.sampling.top_k", (40, GGUFValueType.INT32)),
        ("llama.context_length", (16, GGUFValueType.UINT32)),
    }
    assert typed_keys(path)["tokenizer.ggml.token_type"] == ([1, 3], GGUFValueType.ARRAY, GGUFValueType.INT32)


def test_comfyui_shapes_go_out_and_come_back(ztfs, mount, tmp_path):
    true = {
        "conv.weight": weights(8, 16, 2, 2),
        "video.weight": weights(2, 3, 1, 2, 2),
        "same.weight": weights(4, 64),
    }
    stored = true | {"conv.weight": true["conv.weight"].reshape(2, 256)}
    stored["video.weight"] = true["video.weight"].reshape(2, 3, 1, 4)
    keys = [(f"comfy.gguf.orig_shape.{name}", values.shape) for name, values in true.items()]
    source, out = write_gguf(tmp_path / "m.gguf", "sd1", stored, keys), tmp_path / "m.safetensors"

    ztfs("convert", source, out)
    for path in (out, mount(source) / ".export/model.safetensors"):
        for name, values in load_file(path).items():
            np.testing.assert_array_equal(values, true[name], strict=True)
    ztfs("diff", source, out)
    ztfs("convert", out, tmp_path / "back.gguf")
    assert (tmp_path / "back.gguf").read_bytes() == source.read_bytes()

    ztfs("convert", out, tmp_path / "small.gguf", "--dtype", "q4_k", "--rename", "s/^conv/c/")
    ztfs("convert", tmp_path / "small.gguf", tmp_path / "wide.safetensors", "--dtype", "float16")
    assert gguf.GGUFReader(tmp_path / "small.gguf").tensors[0].tensor_type.name == "Q4_K"
    assert load_file(tmp_path / "wide.safetensors")["c.weight"].shape == (8, 16, 2, 2)


def test_every_conversion_applies_scales(ztfs, mount, tmp_path):
    source, codes = tmp_path / "m.safetensors", weights(4, 2).astype(ml_dtypes.float8_e4m3fn)
    scale = weights(4, 1)
    save_file({"l.weight": codes, "l.weight_scale": scale}, source)
    want = codes.astype(np.float32) * scale
    ztfs("convert", source, tmp_path / "o.safetensors", "--dtype", "f32")
    np.testing.assert_equal(load_file(tmp_path / "o.safetensors"), {"l.weight": want})
    root = mount(source, "--rw")
    np.testing.assert_equal(np.fromfile(root / ".as/float32/l.weight.bin", "float32"), want.ravel())
    np.testing.assert_equal(np.load(root / ".npy/l.weight.npy"), want)
    np.testing.assert_equal(np.load(root / ".slice/1:3/.npy/l.weight.npy"), want[1:3])

    # Beside the old scale, the true values would be scaled twice.
    np.save(root / "l.weight.npy", want)
    assert "whose scales a loader would apply" in ztfs("status", root).stdout
    for path in root.glob("l.weight_scale.*"):
        path.unlink()
    ztfs("umount", root)
    np.testing.assert_equal(load_file(source), {"l.weight": want})
