"""Files from gguf-py read right, and it accepts those that ztfs writes."""

import json

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFEndian, GGUFValueType

SCALARS = {
    "uint8": 255,
    "int8": -128,
    "uint16": 65535,
    "int16": -32768,
    "uint32": 2**32 - 1,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.25,
    "float64": 0.1,
    "bool": True,
    "string": "café\n",
}
PLAIN = {
    dtype: np.random.default_rng(0).uniform(-100, 100, (2, 1, 7)).astype(dtype)
    for dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
}
# gguf-py gives q8_1 another size than ggml does.
BLOCK_TYPES = [t for t, (elements, _) in gguf.GGML_QUANT_SIZES.items() if elements > 1 and t.name != "Q8_1"]


def write(path, blocks=(), alignment=None, **options):
    writer = gguf.GGUFWriter(path, "sample", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, value in SCALARS.items():
        kind = GGUFValueType[name.upper()]
        writer.add_key_value(f"one.{name}", value, kind)
        writer.add_key_value(f"many.{name}", [value] * 3, GGUFValueType.ARRAY, kind)
    for name, array in PLAIN.items():
        writer.add_tensor(name, array.copy())
    for kind in blocks:
        data = np.random.default_rng(kind).integers(256, size=(3, 2 * gguf.GGML_QUANT_SIZES[kind][1]))
        writer.add_tensor(kind.name.lower(), data.astype(np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tensors_in(*paths):
    return {tensor.name: tensor for path in paths for tensor in gguf.GGUFReader(path).tensors}


def test_its_file_reads_right(mount, tmp_path):
    source = write(tmp_path / "model.gguf", BLOCK_TYPES)
    root = mount(source)
    for name, tensor in tensors_in(source).items():
        sidecar = json.loads((root / f"{name}.json").read_text())
        assert (sidecar["dtype"], sidecar["shape"]) == (name, tensor.shape.tolist()[::-1])
        assert (root / f"{name}.bin").read_bytes() == tensor.data.tobytes()
    shown = json.loads((root / "__metadata__.json").read_text())
    for name, value in SCALARS.items():
        assert (shown["metadata"][f"one.{name}"], shown["types"][f"one.{name}"]) == (value, name)
        assert shown["metadata"][f"many.{name}"] == [value] * 3
        assert shown["types"][f"many.{name}"] == f"array<{name}>"


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_conversion_gives_the_same_bytes(ztfs, tmp_path, alignment):
    source = write(tmp_path / "model.gguf", BLOCK_TYPES, alignment)
    ztfs("convert", source, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("form", ["big-endian", "split", "safetensors"])
def test_another_form_converts_to_the_plain_file(ztfs, tmp_path, form):
    plain, folder = write(tmp_path / "plain.gguf"), tmp_path / "source"
    folder.mkdir()
    if form == "big-endian":
        write(folder / "model.gguf", endianess=GGUFEndian.BIG)
    elif form == "split":
        write(folder / "model.gguf", split_max_tensors=3, small_first_shard=True)
    else:
        ztfs("convert", plain, folder / "model.safetensors")
    ztfs("convert", folder, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == plain.read_bytes()


def test_it_reads_an_edited_split_model(ztfs, mount, tmp_path):
    write(tmp_path / "model.gguf", split_max_tensors=3)
    parts = sorted(tmp_path.glob("*.gguf"))
    root = mount(parts[1], "--rw")
    np.save(root / "new.npy", np.eye(3, dtype=np.float32))
    ztfs("umount", root)

    assert sorted(tmp_path.glob("*.gguf")) == parts
    for number, part in enumerate(parts):
        fields = gguf.GGUFReader(part).fields
        keys = [fields[f"split.{key}"].contents() for key in ("no", "count", "tensors.count")]
        assert keys == [number, len(parts), len(PLAIN) + 1]
    tensors = tensors_in(*parts)
    assert list(tensors) == [*PLAIN, "new"]
    assert tensors["new"].tensor_type == GGMLQuantizationType.F32
    for name, array in {**PLAIN, "new": np.eye(3)}.items():
        np.testing.assert_array_equal(tensors[name].data, array)


def test_splits_that_were_joined_with_cat(ztfs, tmp_path):
    write(tmp_path / "part.gguf", split_max_tensors=3, small_first_shard=True)
    parts, joined = sorted(tmp_path.glob("part-*.gguf")), tmp_path / "joined.gguf"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts))
    assert "end to end" in ztfs("convert", joined, tmp_path / "merged.gguf").stderr
    merged = tensors_in(tmp_path / "merged.gguf")
    assert {name: t.data.tobytes() for name, t in merged.items()} == {
        n: a.tobytes() for n, a in PLAIN.items()
    }
    ztfs("meta", "set", joined, "general.name", "mended")
    assert tensors_in(joined).keys() == PLAIN.keys()

    joined.write_bytes(b"".join(part.read_bytes() for part in parts[:-1]))
    assert f"only {len(parts) - 1} of the {len(parts)} parts" in ztfs("ls", joined, check=False).stderr


@pytest.mark.parametrize("row_bytes", [68, 80])
def test_a_forks_type_is_not_decoded_as_ggmls(ztfs, tmp_path, monkeypatch, row_bytes):
    kind, path = GGMLQuantizationType.Q1_0, tmp_path / "fork.gguf"
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, (512, row_bytes))  # ggml has 72 bytes for these.
    data = np.random.default_rng(0).integers(256, size=(32, row_bytes), dtype=np.uint8)
    writer = gguf.GGUFWriter(path, "sample")
    writer.add_tensor("first", data, raw_dtype=kind)
    writer.add_tensor("norm", PLAIN["float32"])
    writer.add_tensor("last", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    listing = ztfs("ls", "--json", path)
    assert f"type {kind.value}" in listing.stderr
    unknown = f"unknown:{kind.value}"
    assert [t["dtype"] for t in json.loads(listing.stdout)["tensors"]] == [unknown, "float32", unknown]
    ztfs("convert", path, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == path.read_bytes()
