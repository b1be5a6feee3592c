"""The Python package, against safetensors, gguf-py and NumPy."""

import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import ztfs as package
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.usefixtures("ztfs_on_path")

RANDOM = np.random.default_rng(0)
TENSORS = {
    "large": RANDOM.standard_normal((700, 1024), "f4"),
    "a/b%c": RANDOM.standard_normal((3, 4)).astype(ml_dtypes.bfloat16),
    "fp8": RANDOM.standard_normal(5).astype(ml_dtypes.float8_e4m3fn),
    "scalar": np.array(7, "i8"),
    "empty": np.zeros((0, 3), "f2"),
    "mask": np.array([True, False]),
}


@pytest.fixture
def plain(tmp_path):
    save_file(TENSORS, tmp_path / "m.safetensors", {"note": "hello"})
    return tmp_path / "m.safetensors"


@pytest.fixture(params=["mapped", "served"])
def source(request, ztfs, plain):
    if request.param == "mapped":
        return plain
    ztfs("convert", plain, plain.with_suffix(".zt"), "--compress", "zstd")
    return plain.with_suffix(".zt")


def assert_same(got, want):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_arrays_have_their_stored_types_and_outlive_the_model(source):
    with package.open(source) as model:
        assert model.metadata["note"] == "hello"
        assert "large" in model and "absent" not in model
        arrays = dict(model)
        model["large"][:] = 0
        assert_same(model["large"], TENSORS["large"])
    assert arrays.keys() == TENSORS.keys()
    for name, want in TENSORS.items():
        assert_same(arrays[name], want)


@pytest.mark.parametrize(
    "index", [5, np.s_[::-3, 4:9], np.s_[..., -1], np.s_[None, 2:2], (1, np.int64(2)), ()]
)
def test_slices_are_numpys(source, index):
    with package.open(source) as model:
        assert_same(model.slice("large")[index], np.asarray(TENSORS["large"][index]))
        with pytest.raises(IndexError):
            model.slice("large")[700]


def test_quantized_tensors_come_as_their_values(ztfs, plain, tmp_path):
    path = tmp_path / "m.gguf"
    ztfs("convert", plain, path, "--include", "large", "--dtype", "q4_k")
    (stored,) = gguf.GGUFReader(path).tensors
    want = gguf.dequantize(stored.data, gguf.GGMLQuantizationType.Q4_K)
    with package.open(path) as model:
        assert_same(model["large"], want)
        assert_same(model.slice("large")[3, 5:9], want[3, 5:9])


def test_keywords_are_flags(plain):
    with package.open(plain, include=["large", "a/*"], dtype="float16", dequant=False) as model:
        assert sorted(model) == ["a/b%c", "large"]
        assert_same(model["large"], TENSORS["large"].astype("f2"))


def test_files_of_the_tree_can_seek(plain):
    with package.open(plain).file(".export/model.safetensors") as file:
        assert file.read() == plain.read_bytes()
        file.seek(-10, os.SEEK_END)
        assert file.read(100) == plain.read_bytes()[-10:]
    np.testing.assert_equal(np.load(package.open(plain).file(".npy/large.npy")), TENSORS["large"])


def test_failures_have_the_commands_message(plain, tmp_path):
    with pytest.raises(package.Error, match="-absent.gguf"):
        package.open("-absent.gguf")
    with pytest.raises(package.Error, match="unknown flag: --colour"):
        package.open(plain, colour="red")
    with package.open(plain, dtype="float64") as model:
        with pytest.raises(package.Error, match="that is a tensor, not a file"):
            model.file("large")
        plain.write_bytes(plain.read_bytes() + b" ")
        with pytest.raises(package.Error, match="changed"):
            model["large"]
    with pytest.raises(package.Error, match="closed"):
        model["large"]


@pytest.mark.parametrize("dtype", [None, "float64"], ids=["mapped", "served"])
def test_damage_has_its_message(tmp_path, dtype):
    path = tmp_path / "m.npz"
    np.savez(path, w=TENSORS["large"][:200])
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with package.open(path, dtype=dtype) as model:
        for read in (lambda: model.slice("w")[:], lambda: model["w"], lambda: dict(model.items())):
            with pytest.raises(package.Error, match="CRC"):
                read()


def test_items_come_in_order_and_may_be_left_early(source):
    with package.open(source) as model:
        assert [name for name, _ in model.items()] == list(model)
        for name, array in model.items():
            assert_same(array, TENSORS[name])
        unfinished = iter(model.items())
        next(unfinished)
    unfinished.close()


def test_a_remote_model_reads_like_a_local_one(s3, plain):
    s3.make_bucket("python")
    s3.fput_object("python", plain.name, str(plain))
    with package.open(f"s3://python/{plain.name}", disk_cache_size=0) as model:
        assert len(model.items()) == len(TENSORS)
        for name, array in model.items():
            assert_same(array, TENSORS[name])


def test_a_replaced_file_is_not_mapped(plain, tmp_path):
    with package.open(plain) as model:
        save_file(
            {name: np.zeros_like(t) for name, t in TENSORS.items()}, tmp_path / "new", {"note": "hello"}
        )
        os.replace(tmp_path / "new", plain)
        assert_same(model["large"], TENSORS["large"])


def test_mappings_hold_no_descriptors(plain):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with package.open(plain) as model:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        try:
            arrays = [model["large"] for _ in range(500)]
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert Path("/proc/self/maps").read_text().count(str(plain)) == len(arrays)
    del arrays
    assert str(plain) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_their_parents_model(source, method):
    with package.open(source) as model:
        with multiprocessing.get_context(method).Pool(2) as pool:
            for got in pool.map_async(model.__getitem__, ["large"] * 4, 1).get(60):
                assert_same(got, TENSORS["large"])
        assert_same(model["large"], TENSORS["large"])


def test_the_child_ends_with_its_parent(plain, tmp_path):
    sockets = tmp_path / "t"
    sockets.mkdir()
    script = (
        "import os, sys, ztfs; m = ztfs.open(sys.argv[1]); print(os.listdir('.'), flush=True); os._exit(0)"
    )
    environment = {**os.environ, "TMPDIR": "."}
    command = [sys.executable, "-c", script, plain]
    assert "ztfs-" in subprocess.check_output(command, cwd=sockets, env=environment, text=True, timeout=60)
    deadline = time.monotonic() + 30
    while any(sockets.iterdir()):
        assert time.monotonic() < deadline, "the child is still serving"
        time.sleep(0.01)


def test_a_mount_packs_only_if_its_block_succeeds(ztfs, mount_points, plain, tmp_path):
    mount_points.append(tmp_path / "m")
    save_file({"w": np.ones(4, "f4")}, plain)
    with pytest.raises(ZeroDivisionError), package.mount(plain, tmp_path / "m", rw=True) as folder:
        np.full(4, 2, "f4").tofile(folder / "w.bin")
        raise ZeroDivisionError
    assert load_file(plain)["w"][0] == 1

    with package.mount(plain, rw=True, resume=True) as folder:
        np.memmap(folder / "w.bin", "f4", "r+")[0] = 3
    assert not folder.parent.exists()
    assert load_file(plain)["w"].tolist() == [3, 2, 2, 2]

    with pytest.raises(package.Error, match="w.bin"), package.mount(plain, rw=True) as folder:
        (folder / "w.bin").write_bytes(b"short")


def test_the_manuals_examples(ztfs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {"token_embd.weight": TENSORS["large"], "output_norm.weight": np.ones(1024, "f4")}
    save_file(tensors, "m.safetensors", {"general.architecture": "sample"})
    ztfs("convert", "m.safetensors", "model.gguf")
    names = {}
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)  # noqa: S102 (the text is the project's own)
    assert_same(names["rows"], TENSORS["large"][:8])
    assert names["magic"] == b"GGUF"
    edited = {tensor.name: tensor.data for tensor in gguf.GGUFReader("model.gguf").tensors}
    assert edited["output_norm.weight"][:2].tolist() == [2, 1]
