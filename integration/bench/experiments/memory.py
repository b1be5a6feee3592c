"""Memory on models far larger than the cache, and reading one long stream out of order."""

import mmap
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench import access, mounts
from bench.formats import FORMATS
from bench.libraries import map_gguf
from bench.measure import Peaks, Stopwatch, contest
from bench.models import Model, matrix
from bench.results import Experiment, Row, cost, memory
from bench.values import Array
from bench.workspace import GIB, MIB, Workspace

NAME = "huge"


def _eight_gib(space: Workspace) -> Model:
    """Is mostly holes, which spare the disk and take as much memory to read as any other bytes."""
    layers = [matrix(space, f"layer.{i}", 64 * MIB) for i in range(64)]
    return Model("eight-gib", [matrix(space, NAME, 4 * GIB), *layers], "sparse")


def read(space: Workspace) -> Iterator[Row]:
    model, peaks = _eight_gib(space), Peaks()
    with mounts.ztfs(space, model.source(space)) as root, peaks.watching(mounts.daemon_of(space, root)):
        access.check_files(root, {NAME: model.digests(space)[NAME]})
    return memory(peaks, "< 100")


def convert(space: Workspace) -> Iterator[Row]:
    model, peaks = _eight_gib(space), Peaks()
    with space.scratch() as scratch:
        command: list[str | Path] = [space.ztfs, "convert", model.source(space), scratch / "copy.gguf"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process, peaks.watching(process.pid):
            if process.wait():
                raise RuntimeError(f"ztfs convert exited with {process.returncode}")
        access.check_arrays(map_gguf(scratch / "copy.gguf"), model.digests(space))
    return memory(peaks, "< 200")


def million_tensors(space: Workspace) -> Iterator[Row]:
    """Each tensor holds its own number. The names are about as long as a header of 100 MB allows."""
    names = [f"model.layers.{i // 8}.experts.{i % 8}" for i in range(space.scaled(1_000_000))]
    numbers, peaks = np.arange(len(names), dtype="<i4"), Peaks()

    def write(path: Path) -> None:
        entry = '"{}":{{"dtype":"I32","shape":[1],"data_offsets":[{},{}]}}'.format
        header = "{" + ",".join(entry(name, 4 * i, 4 * i + 4) for i, name in enumerate(names)) + "}"
        path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + numbers.tobytes())

    source = space.cached("million.safetensors", write)
    with mounts.ztfs(space, source) as root, peaks.watching(mounts.daemon_of(space, root)):
        if len(os.listdir(root)) != 2 * len(names) + 1:
            raise AssertionError("the listing lacks tensors")
        sample = range(0, len(names), 1000)
        access.check_files(root, {names[i]: access.digest(numbers[i : i + 1]) for i in sample})
    return memory(peaks, "< 1024")


def _touch_pages(offsets: Array, paths: list[str]) -> None:
    access.mapped(paths[0]).take(offsets)


def stream(space: Workspace) -> Iterator[Row]:
    model, peaks = Model("stream", [matrix(space, NAME, 2 * GIB)]), Peaks()
    container = FORMATS["zt1-zstd"].container(space, model)

    def timed(consume: Callable[[list[str]], None]) -> float:
        access.warm(container)
        with (
            space.scratch() as spill,
            mounts.ztfs(space, container, "--cache-size", "64MiB", "--cache-dir", spill) as root,
        ):
            with peaks.watching(mounts.daemon_of(space, root)), Stopwatch() as watch:
                consume(access.files(root, [NAME]))
            access.check_files(root, model.digests(space))
        return watch.seconds

    pages = np.arange(0, model.size, mmap.PAGESIZE)
    orders = {"mmap backwards": pages[::-1], "mmap at random": np.random.default_rng(0).permutation(pages)}
    trials = {name: partial(timed, partial(_touch_pages, order)) for name, order in orders.items()}
    trials = {"forward read": partial(timed, access.read), **trials}
    seconds = contest(space.for_slow_work(), trials, warm_up=False)
    for name in orders:
        yield cost(seconds, name, "forward read", "≤ 3")
    yield from memory(peaks, "< 300")


EXPERIMENTS: dict[str, Experiment] = {
    "seek/2GiB-zstd-stream": stream,
    "memory/read-4GiB-tensor": read,
    "memory/convert-8GiB": convert,
    "memory/list-a-million-tensors": million_tensors,
}
