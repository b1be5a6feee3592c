"""What it costs to list a file on a web server, as each library saves it."""

import pickle

import h5py
import numpy as np
import onnx
import pytest


def save_hdf5(path, arrays, libver=None, **options):
    with h5py.File(path, "w", libver=libver) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def save_onnx(path, arrays):
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], weights)), path)


# These formats keep each tensor's description beside its data.
SAVERS = {
    "m.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "m.onnx": save_onnx,
    "m.pkl": lambda path, arrays: path.write_bytes(pickle.dumps(arrays)),
    "m.h5": save_hdf5,
    "latest.h5": lambda path, arrays: save_hdf5(path, arrays, libver="latest"),
    "chunked.h5": lambda path, arrays: save_hdf5(path, arrays, chunks=True),
}


def random_arrays(count, size):
    random = np.random.default_rng(0)
    return {f"layer.{i}": random.random((size // 256, 64), np.float32) for i in range(count)}


@pytest.mark.parametrize("name", SAVERS)
def test_many_small_tensors_take_few_requests(index_cost, tmp_path, name):
    SAVERS[name](tmp_path / name, random_arrays(1000, 1024))
    requests, _ = index_cost(name)
    assert requests <= 50


@pytest.mark.parametrize("name", SAVERS)
def test_large_tensors_are_skipped(index_cost, tmp_path, name):
    SAVERS[name](tmp_path / name, random_arrays(8, 2 << 20))
    requests, fetched = index_cost(name)
    assert requests <= 8 + 20  # one each, the ends, and the places where an HDF5 file could start
    assert fetched < 1 << 20
