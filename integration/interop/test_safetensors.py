"""Files from the safetensors library read right, and it accepts those that ztfs writes."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

DTYPES = ["bool", "float16", "float32", "float64", "complex64"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NARROW_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
METADATA = {"format": "pt", "note": 'line\nbreak, "quotes", café', "number": "7"}
INDEX = "model.safetensors.index.json"


def sample(dtypes):
    rng = np.random.default_rng(0)
    return {
        f"{name}.{len(shape)}": np.asarray(rng.uniform(0, 100, shape)).astype(getattr(ml_dtypes, name, name))
        for name in dtypes
        for shape in [(), (0,), (3, 5), (1, 3, 1, 2, 7)]
    }


def contents(tensors):
    return {name: (array.dtype.name, list(array.shape), array.tobytes()) for name, array in tensors.items()}


def mounted(root):
    found = {}
    for data in root.glob("*.bin"):
        sidecar = json.loads(data.with_suffix(".json").read_text())
        found[sidecar["name"]] = (sidecar["dtype"], sidecar["shape"], data.read_bytes())
    return found


def test_its_file_reads_right_and_converts_to_the_same_bytes(ztfs, mount, tmp_path):
    tensors, source, copy = sample(DTYPES + NARROW_FLOATS), tmp_path / "a", tmp_path / "b.safetensors"
    save_file(tensors, source, METADATA)
    root = mount(source)
    assert mounted(root) == contents(tensors)
    assert json.loads((root / "__metadata__.json").read_text())["metadata"] == METADATA
    ztfs("convert", source, copy)
    assert copy.read_bytes() == source.read_bytes()


def test_it_loads_tensors_that_ztfs_leaves_unaligned(ztfs, tmp_path):
    tensors, tree, packed = sample(DTYPES), tmp_path / "tree", tmp_path / "packed.safetensors"
    tree.mkdir()
    for name, array in tensors.items():
        array.tofile(tree / f"{name}.bin")
        (tree / f"{name}.json").write_text(json.dumps({"dtype": array.dtype.name, "shape": array.shape}))
    (tree / "__metadata__.json").write_text(json.dumps({"metadata": {"format": "pt", "layers": [1, 2]}}))
    ztfs("pack", tree, packed)
    assert contents(load_file(packed)) == contents(tensors)
    with safe_open(packed, "numpy") as file:
        assert file.metadata()["format"] == "pt"
        assert json.loads(file.metadata()["layers"]) == [1, 2]


@pytest.fixture
def sharded(tmp_path):
    folder, weight_map = tmp_path / "sharded", {}
    folder.mkdir()
    for number, name in enumerate("abc", 1):
        weight_map[name] = f"model-{number:05}-of-00003.safetensors"
        save_file({name: np.full(4, number, np.float32)}, folder / weight_map[name], {"format": "pt"})
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 48}, "weight_map": weight_map}))
    return folder


def test_an_edit_rewrites_only_its_shards(ztfs, mount, sharded):
    before = {path.name: path.stat().st_ino for path in sharded.iterdir()}
    root = mount(sharded, "--rw")
    np.arange(4, dtype=np.float32).tofile(root / "b.bin")
    np.save(root / "d.npy", np.ones(2))
    ztfs("umount", root)

    kept = [path.name for path in sharded.iterdir() if before[path.name] == path.stat().st_ino]
    assert kept == ["model-00001-of-00003.safetensors"]
    index = json.loads((sharded / INDEX).read_text())
    assert index["metadata"] == {"total_size": 64}
    loaded = {name: load_file(sharded / shard)[name].tolist() for name, shard in index["weight_map"].items()}
    assert loaded == {"a": [1] * 4, "b": [0, 1, 2, 3], "c": [3] * 4, "d": [1, 1]}


@pytest.mark.parametrize("metadata", [None, {"note": "x"}, {"format": "pt"}, {"format": "flax"}])
@pytest.mark.parametrize("other", ["gguf", "zt", "tsar"])
def test_the_format_key_is_added_and_makes_no_difference(ztfs, mount, tmp_path, metadata, other):
    source, middle, back = tmp_path / "m.safetensors", tmp_path / f"m.{other}", tmp_path / "back.safetensors"
    save_file({"w": np.ones(4, np.float32)}, source, metadata)
    ztfs("convert", source, middle)
    ztfs("convert", middle, back)
    for path in (back, mount(middle) / ".export/model.safetensors"):
        with safe_open(path, "numpy") as file:
            assert file.metadata()["format"] == (metadata or {}).get("format", "pt")
    ztfs("diff", source, back)
    ztfs("diff", middle, back)
    ztfs("convert", back, tmp_path / f"again.{other}")
    assert (tmp_path / f"again.{other}").read_bytes() == middle.read_bytes()
