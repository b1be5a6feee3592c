"""ztfs and the ztensor package, at 1.2.3 and at 2.1.2, read each other's files."""

import json
import os
import pickle
import random
import subprocess
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import ztensor

STORAGE_TYPES = {
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float64": "f64",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
}
LOGICAL_TYPES = {
    "bool": ("u8", "bool"),
    "complex64": ("f32", "complex64"),
    "complex128": ("f64", "complex128"),
    "float8_e8m0fnu": ("u8", "f8_e8m0"),
    **{f"float8_{kind}": ("u8", f"f8_{kind}") for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
TYPES = {name: (storage, None) for name, storage in STORAGE_TYPES.items()} | LOGICAL_TYPES
LAYOUT_IDS = {"dense": "dense", "sparse_csr": "zt.sparse_csr/1", "sparse_coo": "zt.sparse_coo/1"}
SEEKABLE = "zt.zstd-seekable/1"
METADATA = {
    "step": -(2**40),
    "floats": [1.5, 100000.5, 0.1, 2.0**-24, float("inf")],
    "config": {"heads": 12, "rope": None, "tied": True},
    "größe": "模型",
}
MATRIX = scipy.sparse.random(30, 20, 0.1, "csr", "float32", 1)


def described(shape, layout="dense", attributes=None, **arrays):
    return list(shape), layout, attributes, {role: (a.dtype.name, a.tobytes()) for role, a in arrays.items()}


def sample(dtypes):
    """Objects in the form that ztensor1.py explains: dense ones of each dtype, awkward ones and sparse ones."""
    rng, cells = np.random.default_rng(0), MATRIX.tocoo()
    arrays = {name: rng.integers(0, 9, (3, 50)).astype(getattr(ml_dtypes, name, name)) for name in dtypes}
    arrays["large"] = rng.normal(0, 0.02, (1500, 1001)).astype("float16")
    arrays["large.tied"] = arrays["large"]
    arrays["scalar"] = np.array(3.5, "float32")
    arrays["empty"], arrays["empty.too"] = np.zeros((0, 4), "float32"), np.zeros(0, "int8")
    objects = {name: described(array.shape, data=array) for name, array in arrays.items()}
    objects["annotated"] = described([2], attributes={"unit": "volt", "gain": 2}, data=np.ones(2, "int8"))
    index = {"indices": MATRIX.indices.astype("uint64"), "indptr": MATRIX.indptr.astype("uint64")}
    objects["csr"] = described(MATRIX.shape, "sparse_csr", values=MATRIX.data, **index)
    coords = np.concatenate([cells.row, cells.col]).astype("uint64")
    objects["coo"] = described(MATRIX.shape, "sparse_coo", values=cells.data, coords=coords)
    return objects


OBJECTS_1 = sample([*STORAGE_TYPES, "bool"])
OBJECTS_2 = sample(TYPES)


def run_ztensor1(command, path, payload=None):
    python = os.environ.get("ZTFS_ZTENSOR1_PYTHON") or pytest.skip("ZTFS_ZTENSOR1_PYTHON is not set")
    call = [python, Path(__file__).with_name("ztensor1.py"), command, path]
    return subprocess.run(call, input=pickle.dumps(payload), stdout=subprocess.PIPE, check=True).stdout


def write1(path, objects, **options):
    run_ztensor1("write", path, (objects, options))
    return path


def read1(path):
    return pickle.loads(run_ztensor1("read", path))


def write2(path, objects, encoding=None, metadata=None):
    with ztensor.Writer(str(path), canonical=encoding is None) as writer:
        if metadata:
            writer.set_attributes(metadata)
        for name, (shape, layout, attributes, parts) in sorted(objects.items()):
            specs = {}
            for role, (dtype, data) in parts.items():
                spec = {"dtype": TYPES[dtype][0], "logical": TYPES[dtype][1], "encoding": encoding}
                specs[role] = {key: value for key, value in spec.items() if value} | {"data": data}
            writer.add_object(name, shape, specs, LAYOUT_IDS[layout], attributes)
    return path


def assert_ztensor2_reads(path, objects):
    assert ztensor.verify(str(path), deep=True).undigested == 0
    with ztensor.open(str(path)) as source:
        assert sorted(source) == sorted(objects)
        for name, (shape, layout, _, parts) in objects.items():
            tensor = source[name]
            assert (tensor.shape, tensor.layout, tensor.parts) == (shape, LAYOUT_IDS[layout], sorted(parts))
            for role, (dtype, data) in parts.items():
                assert (tensor[role].dtype, tensor[role].logical) == TYPES[dtype], name
                assert tensor[role].tobytes() == data, name


def shown(root):
    objects = {}
    for path in set(root.glob("*.json")) - {root / "__metadata__.json"}:
        sidecar = json.loads(path.read_text())
        files = sidecar.get("parts") or {"data": sidecar | {"file": f"{path.stem}.bin"}}
        parts = {role: (part["dtype"], (root / part["file"]).read_bytes()) for role, part in files.items()}
        layout = sidecar.get("layout", "dense")
        objects[sidecar["name"]] = (sidecar["shape"], layout, sidecar.get("attributes"), parts)
    return objects


def assert_shows(root, objects):
    large, (_, data) = np.memmap(root / "large.bin", "uint8", "r"), objects["large"][3]["data"]
    for offset in random.Random(0).sample(range(len(data)), 50):
        assert large[offset] == data[offset]
    assert shown(root) == objects
    for name in "csr", "coo":
        assert (root / f".dense/{name}.bin").read_bytes() == MATRIX.toarray().tobytes()


@pytest.mark.parametrize(
    ("level", "checksum"), [(None, "none"), (None, "sha256"), (3, "crc32c"), (22, "none")]
)
def test_reads_version_1(ztfs, mount, tmp_path, level, checksum):
    path = write1(tmp_path / "model.zt", OBJECTS_1, compress=level, checksum=checksum)
    assert_shows(mount(path), OBJECTS_1)
    ztfs("verify", path)


@pytest.mark.parametrize("encoding", [None, SEEKABLE])
def test_reads_version_2(ztfs, mount, tmp_path, encoding):
    path = write2(tmp_path / "model.zt", OBJECTS_2, encoding, METADATA)
    root = mount(path)
    assert_shows(root, OBJECTS_2)
    assert json.loads((root / "__metadata__.json").read_text())["metadata"] == METADATA | {
        "floats": [*METADATA["floats"][:-1], {"$float": "inf"}],
    }
    ztfs("verify", path)


@pytest.mark.parametrize("codec", ["none", "zstd", "zstd:19"])
def test_version_1_accepts_what_we_write(ztfs, tmp_path, codec):
    source, ours = write2(tmp_path / "model.zt", OBJECTS_1, metadata=METADATA), tmp_path / "ours.zt"
    ztfs("convert", "--format", "zt1", "--compress", codec, source, ours)
    assert read1(ours) == OBJECTS_1


@pytest.mark.parametrize("codec", ["none", "zstd", "zstd:19"])
def test_version_2_accepts_what_we_write(ztfs, tmp_path, codec):
    source, ours = write2(tmp_path / "model.zt", OBJECTS_2, SEEKABLE, METADATA), tmp_path / "ours.zt"
    ztfs("convert", "--compress", codec, source, ours)
    assert_ztensor2_reads(ours, OBJECTS_2)
    with ztensor.open(str(ours)) as opened:
        assert opened.attributes == METADATA


def test_compression_keeps_up_with_the_reference(ztfs, tmp_path):
    theirs, ours = (
        write2(tmp_path / "theirs.zt", {"large": OBJECTS_2["large"]}, SEEKABLE),
        tmp_path / "ours.zt",
    )
    ztfs("convert", "--compress", "zstd", theirs, ours)
    assert ours.stat().st_size <= theirs.stat().st_size


def test_a_tree_of_plain_files_packs_to_the_canonical_bytes(ztfs, tmp_path):
    ztfs("extract", write2(tmp_path / "packed.zt", OBJECTS_2, SEEKABLE, METADATA), tmp_path / "tree")
    ztfs("pack", tmp_path / "tree", tmp_path / "ours.zt")
    theirs = write2(tmp_path / "theirs.zt", OBJECTS_2, metadata=METADATA)
    assert (tmp_path / "ours.zt").read_bytes() == theirs.read_bytes()


def test_version_1_converts_to_the_canonical_bytes(ztfs, tmp_path):
    source = write1(tmp_path / "old.zt", OBJECTS_1, compress=3, checksum="crc32c")
    ztfs("convert", "--format", "zt", source, tmp_path / "ours.zt")
    assert (tmp_path / "ours.zt").read_bytes() == write2(tmp_path / "theirs.zt", OBJECTS_1).read_bytes()


def test_gguf_blocks_match_the_reference(ztfs, mount, tmp_path):
    q8_0, source = gguf.GGMLQuantizationType.Q8_0, tmp_path / "model.gguf"
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(4, 64)).astype("float32"), q8_0)
    writer = gguf.GGUFWriter(source, "llama")
    writer.add_tensor("w", blocks, raw_dtype=q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    ztensor.convert(str(source), str(tmp_path / "theirs.zt"))
    root = mount(tmp_path / "theirs.zt")
    assert shown(root) == {"w": ([4, 64], "dense", None, {"data": ("q8_0", blocks.tobytes())})}

    ztfs("extract", tmp_path / "theirs.zt", tmp_path / "tree")
    ztfs("pack", tmp_path / "tree", tmp_path / "ours.zt")
    assert (tmp_path / "ours.zt").read_bytes() == (tmp_path / "theirs.zt").read_bytes()
