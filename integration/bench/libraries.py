"""Saves and loads dicts of arrays with each format's own library."""

import pickle
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import gguf
import numpy as np
import onnx
import safetensors
import scipy.io
import ztensor.numpy

from bench.values import Array

Arrays = dict[str, Array]


def load_safetensors(path: Path, names: Iterable[str]) -> Arrays:
    with safetensors.safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in names}


def map_gguf(path: Path) -> Arrays:
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


def load_gguf(path: Path, names: Iterable[str]) -> Arrays:
    arrays = map_gguf(path)
    return {name: np.array(arrays[name]) for name in names}


def finish_gguf(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_gguf(arrays: Arrays, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "bench")
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    finish_gguf(writer)


def map_ztensor(path: Path) -> Arrays:
    return dict(ztensor.numpy.load_file(path))


def load_ztensor(path: Path, names: Iterable[str]) -> Arrays:
    with ztensor.open(str(path)) as file:
        contents = {name: file[name].tobytes() for name in names}
    return {name: np.frombuffer(data, np.uint8) for name, data in contents.items()}


def load_npz(path: Path, names: Iterable[str]) -> Arrays:
    with np.load(path) as file:
        return {name: file[name] for name in names}


def save_npz(arrays: Arrays, path: Path) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def load_onnx(path: Path, names: Iterable[str]) -> Arrays:
    initializers = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    return {name: onnx.numpy_helper.to_array(initializers[name]) for name in names}


def save_onnx(arrays: Arrays, path: Path) -> None:
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "bench", [], [], initializers)), path)


def load_mtx(path: Path, names: Iterable[str]) -> Arrays:
    return {name: scipy.io.mmread(path) for name in names}


def save_mtx(arrays: Arrays, path: Path) -> None:
    scipy.io.mmwrite(path, arrays["matrix"], symmetry="general")


def save_pytorch(arrays: Mapping[str, Array], path: Path) -> None:
    """Writes float32 arrays as torch.save does, which spares the benchmarks an install of torch."""

    def push(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)

    index = b"\x80\x02}"
    with zipfile.ZipFile(path, "w") as archive:
        for key, (name, array) in enumerate(arrays.items()):
            archive.writestr(f"model/data/{key}", array.tobytes())
            storage = push("storage") + b"ctorch\nFloatStorage\n" + push(str(key), "cpu", array.size)
            strides = tuple(stride // array.itemsize for stride in array.strides)
            arguments = b"(" + storage + b"tQ" + push(0, array.shape, strides, False, {})
            index += push(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tRs"
        archive.writestr("model/data.pkl", index + b".")
        archive.writestr("model/version", "3\n")
