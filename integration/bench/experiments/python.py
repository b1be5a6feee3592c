"""Opening a model from Python and reading every byte of every tensor, against each format's own library."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import safe_open
from xxhash import xxh3_64_intdigest

from bench import access
from bench.measure import Stopwatch, contest
from bench.models import Digests, Model, large, llama, mixed
from bench.results import Experiment, Row, speeds
from bench.values import Array
from bench.workspace import REPOSITORY, Workspace, run

Arrays = Iterator[tuple[str, Array]]


def import_package(space: Workspace) -> Any:
    """Imports the checkout's package, with the binary under test."""
    sys.path.insert(0, str(REPOSITORY / "cmd/python"))
    os.environ["PATH"] = f"{space.ztfs.parent}{os.pathsep}{os.environ['PATH']}"
    return import_module("ztfs")


def _with_safetensors(path: Path) -> Arrays:
    file: Any = safe_open(path, "numpy")
    return ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118 (it is no dict)


def with_gguf(path: Path) -> Arrays:
    return ((t.name, gguf.dequantize(t.data, t.tensor_type)) for t in gguf.GGUFReader(path).tensors)


def _compare(
    space: Workspace, path: Path, peer: str, library: Callable[[Path], Arrays], **steps: str
) -> dict[str, float]:
    package, results = import_package(space), []

    def ours(path: Path) -> Arrays:
        with package.open(path, **steps) as model:
            yield from model.items()

    def trial(load: Callable[[Path], Arrays]) -> float:
        access.warm(path)
        with Stopwatch() as watch:
            digests: Digests = {name: xxh3_64_intdigest(a.view(np.uint8).data) for name, a in load(path)}
        results.append(digests)
        return watch.seconds

    seconds = contest(space, {"ztfs": partial(trial, ours), peer: partial(trial, library)})
    assert all(digests == results[0] for digests in results), "the two read different values"
    return seconds


def plain(make: Callable[[Workspace], Model], space: Workspace) -> Iterator[Row]:
    model = make(space)
    seconds = _compare(space, model.source(space), "safe_open", _with_safetensors)
    return speeds(seconds, model.size, {"safe_open": "≥ 1"})


def quantized(space: Workspace) -> Iterator[Row]:
    """Has seven layers of a small Llama, in about the mix of Q4_K and Q6_K that a Q4_K_M file has."""
    whole = llama(space)
    model = Model("python-layers", [t for t in whole.tensors if ".layers.1" in t.name])
    types = ["--dtype=*[024].mlp.down_proj.*=q6_k", "--dtype=*v_proj*=q6_k", "--dtype=*=q4_k"]
    source = model.source(space)
    path = space.cached("python.gguf", lambda path: run(space.ztfs, "convert", source, path, *types))
    seconds = _compare(space, path, "gguf-py", with_gguf, dtype="float32")
    return speeds(seconds, 2 * model.size, {"gguf-py": "≥ 3"})


EXPERIMENTS: dict[str, Experiment] = {
    "python/plain/large": partial(plain, large),
    "python/plain/mixed": partial(plain, mixed),
    "python/q4_k_m": quantized,
}
