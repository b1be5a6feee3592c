"""Files that NumPy wrote read as the arrays that it was given, as containers and as staged edits."""

import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

TYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def random_array(code, shape, order="C"):
    values = np.random.default_rng(3).uniform(0, 100, shape)
    if "c" in code:
        values = values + 1j / values
    return np.asarray(values > 50 if "b" in code else values).astype(code, order=order)


def assert_shows(root, name, array):
    sidecar = json.loads((root / f"{name}.json").read_bytes())
    assert (sidecar["dtype"], tuple(sidecar["shape"])) == (array.dtype.name, array.shape), name
    assert (root / f"{name}.bin").read_bytes() == array.astype(array.dtype.newbyteorder("<")).tobytes(), name


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_of_every_type_and_order(ztfs, mount, tmp_path, save):
    arrays = {
        f"{code}.{endian}.{order}": random_array(sign + code, (3, 4, 5), order)
        for code in TYPES
        for endian, sign in {"little": "<", "big": ">"}.items()
        for order in "CF"
    }
    arrays["scalar"], arrays["empty"] = random_array(">f4", ()), random_array("f4", (2, 0, 3), "F")
    arrays["large"] = random_array(">f8", (1100, 1000), "F")
    save(tmp_path / "arrays.npz", **arrays)
    root = mount(tmp_path / "arrays.npz")
    assert {path.stem for path in root.glob("*.bin")} == arrays.keys()
    for name, array in arrays.items():
        assert_shows(root, name, array)
    ztfs("verify", tmp_path / "arrays.npz")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_of_a_lone_array(mount, tmp_path, version):
    array = random_array("f4", (6, 7))
    with open(tmp_path / "weights.npy", "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
    assert_shows(mount(tmp_path / "weights.npy"), "weights", array)


def test_other_types_keep_their_bytes(mount, tmp_path):
    arrays = {"text": np.array(["ab", "cde"]), "dates": np.array(["2020-01-02"], "datetime64[s]")}
    np.savez(tmp_path / "other.npz", **arrays)
    root = mount(tmp_path / "other.npz")
    for name, array in arrays.items():
        assert json.loads((root / f"{name}.json").read_bytes())["dtype"] == f"unknown:{array.dtype.str}"
        assert (root / f"{name}.bin").read_bytes() == array.tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "cause"), [(object, "Python objects"), ([("x", "f4")], "structured")])
def test_an_odd_member_is_named_and_closes_nothing(ztfs, tmp_path, save, dtype, cause):
    array, path = random_array("f4", (3, 4)), tmp_path / "mixed.npz"
    save(path, odd=np.zeros(2, dtype), w=array)
    listing = ztfs("ls", "--json", path)
    assert "odd.npy" in listing.stderr and cause in listing.stderr
    (left_out,) = json.loads(listing.stdout)["left_out"]
    assert (left_out["name"], left_out["size"]) == (
        "odd.npy",
        zipfile.ZipFile(path).getinfo("odd.npy").file_size,
    )
    assert ztfs("cat", path, "w.bin", text=False).stdout == array.tobytes()
    ztfs("verify", path)

    np.save(tmp_path / "alone.npy", np.zeros(2, dtype))
    assert cause in ztfs("ls", tmp_path / "alone.npy", check=False).stderr


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_repeated_and_damaged_members(ztfs, tmp_path):
    path, later = tmp_path / "patched.npz", random_array("f8", 3)
    np.savez(path, w=np.zeros(2))
    np.save(tmp_path / "later.npy", later)
    with zipfile.ZipFile(path, "a") as archive:
        archive.write(tmp_path / "later.npy", "w.npy")
        archive.writestr("cut.npy", (tmp_path / "later.npy").read_bytes()[:-1])
    assert ztfs("cat", path, "w.bin", text=False).stdout == np.load(path)["w"].tobytes() == later.tobytes()
    verdict = json.loads(ztfs("verify", "--json", path, check=False).stdout)
    assert [part["name"] for part in verdict["left_out"]] == ["w.npy", "cut.npy"]
    assert not verdict["ok"] and "cut off" in verdict["faults"][0]["error"]


@pytest.mark.parametrize("descr", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32", "<f", ">d", "?"])
def test_a_type_that_the_header_names(ztfs, tmp_path, descr):
    array, path = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, descr, descr)), tmp_path / "w.npy"
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": (2, 3)})
        file.write(array.tobytes())
    ztfs("extract", path, tmp_path / "tree")
    assert_shows(tmp_path / "tree", "w", np.load(path))


def test_bytes_after_the_last_array_are_named(ztfs, tmp_path):
    with open(tmp_path / "w.npy", "wb") as file:
        np.save(file, np.zeros(2))
        np.save(file, {"step": 1})
    assert "Python objects" in ztfs("ls", tmp_path / "w.npy").stderr


def test_save_into_staging_adds_and_replaces_tensors(ztfs, mount, tmp_path):
    path, kept = tmp_path / "model.safetensors", random_array("i4", 5)
    save_file({"kept": kept, "replaced": random_array("f2", 3)}, path)
    saved = {
        "replaced": random_array("f4", (300, 200), "F"),
        "big_endian": random_array(">i8", (4, 5)),
        "both": random_array(">f2", (3, 4, 5), "F"),
    }
    root = mount(path)
    for name, array in saved.items():
        np.save(root / ".staging" / f"{name}.npy", array)
        assert np.array_equal(np.load(root / ".npy" / f"{name}.npy", mmap_mode="r"), array)
    ztfs("umount", root)

    packed = load_file(path)
    assert packed.keys() == {"kept", *saved}
    for name, array in {"kept": kept, **saved}.items():
        assert packed[name].dtype.name == array.dtype.name
        assert np.array_equal(packed[name], array)
