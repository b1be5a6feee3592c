"""Files that were patched with --in-place load in their format's own library."""

import subprocess

import gguf
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

TENSORS = {name: np.random.default_rng(i).random((40, 70), np.float32) for i, name in enumerate("abc")}


def save_gguf(path, alignment):
    writer = gguf.GGUFWriter(path, "sample")
    writer.add_custom_alignment(alignment)
    writer.add_string("note", "first")
    for name, array in TENSORS.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load(path):
    """Returns the key "note" and the tensors."""
    if path.suffix == ".gguf":
        reader = gguf.GGUFReader(path)
        return reader.fields["note"].contents(), {t.name: np.array(t.data) for t in reader.tensors}
    with safe_open(path, "numpy") as file:
        return file.metadata()["note"], {name: file.get_tensor(name) for name in file.offset_keys()}


@pytest.fixture(params=["safetensors", 8, 32, 16384])
def source(request, tmp_path):
    (tmp_path / "probe").write_text("x")
    if subprocess.run(["fallocate", "-i", "-l", "4096", tmp_path / "probe"], check=False).returncode:
        pytest.skip("a header can grow only on ext4 or XFS")
    if request.param == "safetensors":
        save_file(TENSORS, tmp_path / "m.safetensors", {"note": "first"})
        return tmp_path / "m.safetensors"
    save_gguf(tmp_path / "m.gguf", request.param)
    return tmp_path / "m.gguf"


def test_metadata_grows_and_shrinks(ztfs, source):
    inode = source.stat().st_ino
    # The steps of 7 cross the sizes at which a GGUF has too little room for a key of padding.
    for length in (0, 6, 40, *range(4060, 4180, 7), 70_000, 1):
        ztfs("meta", "set", "--in-place", source, "note", "x" * length)
        np.testing.assert_equal(load(source), ("x" * length, TENSORS))
    assert source.stat().st_ino == inode


def test_tensor_is_edited_and_renamed(ztfs, mount, source):
    inode, root, name = source.stat().st_ino, mount(source, "--rw", "--in-place"), "a longer name" * 4
    (-TENSORS["b"]).tofile(root / "b.bin")
    (root / "a.bin").rename(root / f"{name}.bin")
    ztfs("umount", root)
    np.testing.assert_equal(
        load(source), ("first", {name: TENSORS["a"], "b": -TENSORS["b"], "c": TENSORS["c"]})
    )
    assert source.stat().st_ino == inode
