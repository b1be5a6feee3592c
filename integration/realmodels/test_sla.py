"""Saves from torch-sla read right through a mount, and torch-sla loads what ztfs writes."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from safetensors.numpy import load_file
from torch_sla import SparseTensor
from torch_sla.io import load_mtx, load_sparse, load_sparse_shard, save_mtx, save_sparse, save_sparse_sharded

SIZE, PARTITIONS = 400, 3


@pytest.fixture(scope="module")
def matrix():
    return scipy.sparse.random_array((SIZE, SIZE), density=0.1, rng=np.random.default_rng(6))


def as_sla(matrix):
    rows, cols = (torch.from_numpy(axis).long() for axis in matrix.coords)
    return SparseTensor(torch.from_numpy(matrix.data), rows, cols, matrix.shape)


def assert_shows(root, matrix):
    want = matrix.toarray()
    np.testing.assert_array_equal(np.load(root / ".dense/.npy/matrix.npy"), want, strict=True)
    np.testing.assert_array_equal(np.load(root / ".as/f16/.dense/.npy/matrix.npy"), want.astype("f2"))
    np.testing.assert_array_equal(load_mtx(root / ".export/model.mtx").to_dense().numpy(), want)


def assert_holds(folder, file):
    tensors = load_file(file)
    assert {path.stem for path in folder.glob("*.bin")} == set(tensors)
    for name, array in tensors.items():
        assert (folder / f"{name}.bin").read_bytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_save(mount, tmp_path, matrix, dtype):
    matrix, path = matrix.astype(dtype), tmp_path / "whole.safetensors"
    save_sparse(as_sla(matrix), path)
    root = mount(path)
    assert_holds(root, path)
    assert_shows(root, matrix)


@pytest.mark.parametrize("method", ["simple", "rcb"])
def test_partitioned_save(ztfs, mount, tmp_path, matrix, method):
    folder, places = tmp_path / "parts", torch.from_numpy(np.random.default_rng(6).random((SIZE, 2)))
    save_sparse_sharded(as_sla(matrix), folder, PARTITIONS, method, places)
    root = mount(folder)
    assert_shows(root, matrix)
    for rank in range(PARTITIONS):
        assert_holds(root / f".rank/{rank}-of-{PARTITIONS}", folder / f"partition_{rank}.safetensors")
    assert f"R-of-{PARTITIONS}" in ztfs("cat", folder, ".rank/0-of-2/values.bin", check=False).stderr

    ztfs("convert", folder, tmp_path / "copy.zt")
    assert_shows(mount(tmp_path / "copy.zt"), matrix)


@pytest.mark.parametrize("partitions", [1, PARTITIONS, 7])
def test_our_partitions_are_its_own(ztfs, tmp_path, matrix, partitions):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    save_sparse(as_sla(matrix), tmp_path / "whole.safetensors")
    ztfs("convert", tmp_path / "whole.safetensors", f"{ours}/", "--partitions", partitions)
    save_sparse_sharded(as_sla(matrix), theirs, partitions, "simple")
    for rank in range(partitions):
        local, part = load_sparse_shard(ours, rank)
        want_local, want_part = load_sparse_shard(theirs, rank)
        assert torch.equal(local.to_dense(), want_local.to_dense())
        assert part.neighbor_partitions == want_part.neighbor_partitions
        name = f"partition_{rank}.safetensors"
        np.testing.assert_equal(load_file(ours / name), load_file(theirs / name))


def test_its_matrix_market_file(mount, tmp_path, matrix):
    save_mtx(as_sla(matrix), tmp_path / "sla.mtx", comment="a note")
    assert_shows(mount(tmp_path / "sla.mtx"), matrix)


def test_it_loads_a_converted_matrix_market_file(ztfs, tmp_path, matrix):
    symmetric = matrix + matrix.T
    scipy.io.mmwrite(tmp_path / "system.mtx", symmetric, symmetry="symmetric")
    ztfs("convert", tmp_path / "system.mtx", tmp_path / "system.safetensors")
    loaded = load_sparse(tmp_path / "system.safetensors")
    np.testing.assert_array_equal(loaded.to_dense().numpy(), symmetric.toarray())
