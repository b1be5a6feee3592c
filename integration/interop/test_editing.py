"""NumPy edits a mounted model, and the safetensors library reads the result."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

WEIGHT = np.arange(300 * 500, dtype=np.float32).reshape(300, 500)


@pytest.fixture
def source(tmp_path):
    save_file({"w": WEIGHT}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_memmap_for_update_stages_only_what_it_writes(ztfs, mount, source):
    root = mount(source, "--rw")
    weight = np.memmap(root / "w.bin", np.float32, "r+", shape=WEIGHT.shape)
    np.testing.assert_array_equal(weight, WEIGHT)
    assert not source.with_suffix(".safetensors.staging").exists()

    want = WEIGHT.copy()
    weight[200, 7] = want[200, 7] = -1
    del weight
    np.testing.assert_array_equal(np.load(root / ".npy/w.npy"), want)
    ztfs("umount", root)
    np.testing.assert_array_equal(load_file(source)["w"], want)


def test_new_memmap_and_tofile(ztfs, mount, source):
    root = mount(source)
    fresh = np.memmap(root / ".staging/fresh.bin", np.int16, "w+", shape=(3, 5000))
    fresh[1] = 7
    want = np.array(fresh)
    del fresh
    (root / ".staging/fresh.json").write_text('{"dtype": "int16", "shape": [3, 5000]}')
    (-WEIGHT).tofile(root / ".staging/w.bin")
    ztfs("umount", root)

    packed = load_file(source)
    np.testing.assert_array_equal(packed["fresh"], want)
    np.testing.assert_array_equal(packed["w"], -WEIGHT)


def test_memmap_for_update_needs_a_writable_root(mount, source):
    with pytest.raises(OSError, match="Read-only"):
        np.memmap(mount(source) / "w.bin", np.float32)


def test_numpy_edits_bfloat16_through_views(ztfs, mount, tmp_path):
    want = np.linspace(-1, 1, 6000).reshape(60, 100).astype(ml_dtypes.bfloat16)
    path = tmp_path / "m.safetensors"
    save_file({"w": want}, path)
    root = mount(path, "--rw")

    def check():
        assert (root / "w.bin").read_bytes() == want.tobytes()
        np.testing.assert_array_equal(np.load(root / ".npy/w.npy"), want.astype(np.float32))

    mapped = np.memmap(root / ".as/float32/w.bin", np.float32, "r+", shape=want.shape)
    want[:, 7] = mapped[:, 7] = 1 / 3
    mapped.flush()
    check()
    want[5] = mapped[5] = 0
    del mapped
    check()
    # Another type and another order than the view's own.
    doubled = np.asfortranarray(want.astype(np.float64) * 2)
    np.save(root / ".npy/w.npy", doubled)
    want = doubled.astype(ml_dtypes.bfloat16)
    check()

    with pytest.raises(OSError, match="Invalid argument"):
        np.save(root / ".npy/w.npy", np.zeros((100, 60), np.float32))
    assert "it has the shape [100, 60]" in ztfs("umount", root, check=False).stderr
    (root / "w.npy.draft").unlink()
    ztfs("umount", root)
    assert ztfs("cat", path, "w.bin", text=False).stdout == want.tobytes()
