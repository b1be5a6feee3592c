"""Reading all of a real model through each interface, against the library that a user would load it with.

Every side starts from the path and hashes each tensor. ztfs's time includes starting its process, and the
libraries' leaves out their imports.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
import safetensors.numpy
import torch
import ztensor
from safetensors import safe_open
from xxhash import xxh3_64

from bench import access, hub, libraries, mounts
from bench.experiments.python import import_package, with_gguf
from bench.libraries import Arrays
from bench.measure import Stopwatch, contest
from bench.models import Digests
from bench.results import Experiment, Row
from bench.values import Array
from bench.workspace import MIB, Workspace, go_program, run

Named = Iterator[tuple[str, Array]]


@dataclass(frozen=True)
class Case:
    suffix: str
    peer: str
    load: Callable[[Path], Named]
    # How the model is stored: by a library, or by `ztfs convert` with these flags.
    save: Callable[[Arrays, Path], object] | list[str]
    dtype: str | None = None

    @property
    def view(self) -> str:
        return f".as/{self.dtype}" if self.dtype else "."


def _safetensors(dtype: torch.dtype, path: Path) -> Named:
    file: Any = safe_open(path, "pt")
    return ((name, file.get_tensor(name).to(dtype).view(torch.uint8).numpy()) for name in file.keys())  # noqa: SIM118 (it is no dict)


def _pytorch(path: Path) -> Named:
    return ((name, tensor.numpy()) for name, tensor in torch.load(path, mmap=True).items())


def _save_pytorch(arrays: Arrays, path: Path) -> None:
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)


def _npz(path: Path) -> Named:
    with np.load(path) as file:
        yield from file.items()


def _save_npz(arrays: Arrays, path: Path) -> None:
    np.savez_compressed(path, allow_pickle=False, **arrays)


def _ztensor(path: Path) -> Named:
    with ztensor.open(str(path)) as file:
        yield from ((name, np.frombuffer(file[name].tobytes(), np.uint8)) for name in file.keys())  # noqa: SIM118 (it is no dict)


def _onnx(path: Path) -> Named:
    return ((t.name, onnx.numpy_helper.to_array(t)) for t in onnx.load(path).graph.initializer)


def _hdf5(path: Path) -> Named:
    with h5py.File(path) as file:
        yield from ((name, dataset[...]) for name, dataset in file.items())


def _save_hdf5(arrays: Arrays, path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


CASES = {
    "safetensors": Case("safetensors", "safe_open", partial(_safetensors, torch.float32), []),
    "as-bfloat16": Case("safetensors", "torch", partial(_safetensors, torch.bfloat16), [], "bfloat16"),
    "pytorch": Case("pt", "torch.load", _pytorch, _save_pytorch),
    "q8_0": Case("gguf", "gguf-py", with_gguf, ["--dtype=q8_0"], "float32"),
    "npz-compressed": Case("npz", "NumPy", _npz, _save_npz),
    "zt-zstd": Case("zt", "ztensor", _ztensor, ["--compress=zstd"]),
    "onnx": Case("onnx", "onnx", _onnx, libraries.save_onnx),
    "hdf5": Case("h5", "h5py", _hdf5, _save_hdf5),
}


def _hashed(arrays: Named) -> Digests:
    return {name: access.digest(array) for name, array in arrays}


def _by_mount(space: Workspace, case: Case, source: Path, watch: Stopwatch) -> Digests:
    with ExitStack() as stack, watch:
        folder = stack.enter_context(mounts.ztfs(space, source)) / case.view
        return {path.stem: access.file_digest(path) for path in folder.glob("*.bin")}


def _by_command(space: Workspace, case: Case, source: Path, watch: Stopwatch) -> Digests:
    """Pipes the model as one file, which is then fetched again to be checked."""
    command = [str(space.ztfs), "cat", str(source), str(Path(case.view, ".export/model.safetensors"))]
    digest, buffer = xxh3_64(), memoryview(bytearray(MIB))
    with watch, subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as job:
        pipe: Any = job.stdout
        while count := pipe.readinto(buffer):
            digest.update(buffer[:count])
    with space.scratch() as scratch, open(scratch / "copy", "wb") as copy:
        subprocess.run(command, stdout=copy, check=True)
        assert access.file_digest(scratch / "copy") == digest.intdigest()
        return _hashed(_safetensors(getattr(torch, case.dtype or "float32"), scratch / "copy"))


def _by_go(space: Workspace, case: Case, source: Path, watch: Stopwatch) -> Digests:
    reader = go_program(space, "goreader")
    with watch:
        digests: Digests = json.loads(run(reader, source, case.view))
    return digests


def _by_python(space: Workspace, case: Case, source: Path, watch: Stopwatch) -> Digests:
    package = import_package(space)
    with watch, package.open(source, dtype=case.dtype) as model:
        return _hashed(model.items())


def _by_peer(_: Workspace, case: Case, source: Path, watch: Stopwatch) -> Digests:
    with watch:
        return _hashed(case.load(source))


INTERFACES = {"mount": _by_mount, "command": _by_command, "Go": _by_go, "Python": _by_python}


def compare(name: str, kind: str, space: Workspace) -> Iterator[Row]:
    case, original = CASES[kind], hub.download(name) / "model.safetensors"

    def store(path: Path) -> None:
        if callable(case.save):
            case.save(safetensors.numpy.load_file(original), path)
        else:
            run(space.ztfs, "convert", original, path, *case.save)

    def trial(read: Callable[[Workspace, Case, Path, Stopwatch], Digests]) -> float:
        watch = Stopwatch()
        assert read(space, case, source, watch) == want, "it read other values than the library"
        return watch.seconds

    source = space.cached(f"{Path(name).name}.{case.suffix}", store)
    want = _hashed(case.load(source))
    trials = {side: partial(trial, read) for side, read in {**INTERFACES, case.peer: _by_peer}.items()}
    seconds = contest(space, trials, warm_up=False)
    for side in INTERFACES:
        detail = f"{seconds[side]:.3g} / {seconds[case.peer]:.3g} s"
        yield Row(f"speed by {side} / {case.peer}", seconds[case.peer] / seconds[side], detail=detail)


EXPERIMENTS: dict[str, Experiment] = {
    f"interfaces/{size}/{kind}": partial(compare, name, kind)
    for size, name in {"small": hub.DINOV2, "large": hub.WHISPER}.items()
    for kind in CASES
}
