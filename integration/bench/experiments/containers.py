"""Containers whose bytes need work: HDF5, a transposed tensor, and a lossless tsar."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import numpy as np
import safetensors.numpy

from bench import access, hub, mounts
from bench.measure import Peaks, Stopwatch, Trial, contest
from bench.results import Experiment, Row, speeds
from bench.values import MAX_COUNT, Array, generate
from bench.workspace import MIB, Unavailable, Workspace, run

NAME = "weight"
COLUMNS = 4096
GZIP = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def _matrix(space: Workspace, size: int) -> Array:
    random = np.random.default_rng(0)
    pieces = space.scaled(size // (4 * MAX_COUNT))
    values = [generate(random, "weights", "float32", MAX_COUNT) for _ in range(pieces)]
    return np.concatenate(values).reshape(-1, COLUMNS)


def _hdf5(space: Workspace, name: str, array: Array, **options: object) -> Path:
    def make(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file.create_dataset(NAME, data=array, **options)

    return space.cached(name, make)


def _read_mounted(space: Workspace, source: Path, want: Array) -> float:
    access.warm(source)
    with mounts.ztfs(space, source) as root:
        with Stopwatch() as watch:
            access.read(access.files(root, [NAME]))
        access.check_files(root, {NAME: access.digest(want)})
    return watch.seconds


def _timed(work: Callable[[], object]) -> float:
    with Stopwatch() as watch:
        _kept = work()  # Freeing it is not timed.
    return watch.seconds


def contiguous(space: Workspace) -> Iterator[Row]:
    array = _matrix(space, 512 * MIB)
    sources = {
        "ztfs": _hdf5(space, "contiguous.h5", array),
        "safetensors": space.cached(
            "contiguous.safetensors", partial(safetensors.numpy.save_file, {NAME: array})
        ),
    }
    trials = {name: partial(_read_mounted, space, path, array) for name, path in sources.items()}
    return speeds(contest(space, trials), array.nbytes, {"safetensors": "≥ 0.9"})


def gzip(space: Workspace) -> Iterator[Row]:
    array = _matrix(space, 128 * MIB)
    source = _hdf5(space, "gzip.h5", array, **GZIP)
    with h5py.File(source) as file:
        trials = {
            "ztfs": partial(_read_mounted, space, source, array),
            "h5py": partial(_timed, lambda: file[NAME][()]),
        }
        return speeds(contest(space, trials), array.nbytes, {"h5py": "≥ 1"})


def memory(space: Workspace) -> Iterator[Row]:
    chunk = _matrix(space, 4 * MIB)[:64]

    def make(count: int, path: Path) -> None:
        """Stores one compressed chunk many times, which takes as much memory to read as different ones."""
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset(
                NAME, (count * len(chunk), COLUMNS), "f4", chunks=chunk.shape, **GZIP
            )
            dataset[: len(chunk)] = chunk
            _, stored = dataset.id.read_direct_chunk((0, 0))
            for i in range(1, count):
                dataset.id.write_direct_chunk((i * len(chunk), 0), stored)

    def peak(count: int) -> float:
        source, peaks = space.cached(f"chunks-{count}.h5", partial(make, count)), Peaks()
        with (
            mounts.ztfs(space, source, "--cache-size", "64MiB") as root,
            peaks.watching(mounts.daemon_of(space, root)),
        ):
            access.read(access.files(root, [NAME]))
        return peaks.bytes["RssAnon"] / MIB

    small, large = (peak(space.scaled(count)) for count in (256, 1024))
    yield Row(
        "peak own memory, a gzip tensor of 1 GiB / of 256 MiB",
        large / small,
        "≤ 1.2",
        f"{large:.0f} / {small:.0f} MiB",
    )


def transposed(dtype: str, columns: int, space: Workspace) -> Iterator[Row]:
    array = np.ascontiguousarray(_matrix(space, 128 * MIB)[:, :columns], dtype).T
    source = space.cached(
        f"transposed-{dtype}-{columns}.npz", lambda path: np.savez(path, allow_pickle=False, weight=array)
    )
    trials = {
        "ztfs": partial(_read_mounted, space, source, np.ascontiguousarray(array)),
        "ascontiguousarray": partial(_timed, partial(np.ascontiguousarray, array)),
    }
    return speeds(contest(space, trials), array.nbytes, {"ascontiguousarray": "≥ 1"})


def _zipnn() -> Any:
    try:
        # Its lossy mode, which is not used here, needs a decorator that PyTorch has dropped.
        with mock.patch("torch.jit.script", lambda function: function, create=True):
            from zipnn import ZipNN
    except ImportError as error:
        raise Unavailable("zipnn is not installed") from error
    return ZipNN(bytearray_dtype="bfloat16", threads=len(os.sched_getaffinity(0)))


def _load(path: Path) -> dict[str, Array]:
    """Loads as transformers does, which maps the file, and then touches every tensor."""
    import torch
    from safetensors.torch import load_file

    arrays = {name: tensor.view(torch.uint8).numpy() for name, tensor in load_file(path).items()}
    for array in arrays.values():
        access.touch(array)
    return arrays


def tsar(space: Workspace) -> Iterator[Row]:
    codec = _zipnn()
    original = hub.download(hub.SMOLLM) / "model.safetensors"
    source = space.cached("smollm2.tsar", lambda path: run(space.ztfs, "convert", original, path))
    digests = {name: access.digest(array) for name, array in _load(original).items()}
    compressed = codec.compress(bytearray(original.read_bytes()))

    def load(*flags: str) -> float:
        access.warm(source)
        with mounts.ztfs(space, source, *flags) as root:
            with Stopwatch() as watch:
                arrays = _load(root / ".export/model.safetensors")
            access.check_arrays(arrays, digests)
            del arrays  # They map the file.
        return watch.seconds

    variants: dict[str, Trial] = {"": load, " with --preload": partial(load, "--preload")}
    seconds = contest(space, {**variants, "ZipNN": partial(_timed, partial(codec.decompress, compressed))})
    for variant in variants:
        peer = f"ZipNN in memory{variant and ', ztfs' + variant}"
        yield from speeds(
            {"ztfs": seconds[variant], peer: seconds["ZipNN"]}, original.stat().st_size, {peer: "≥ 1.1"}
        )


EXPERIMENTS: dict[str, Experiment] = {
    "hdf5/contiguous": contiguous,
    "hdf5/gzip": gzip,
    "hdf5/memory": memory,
    "transposed/float32": partial(transposed, "float32", COLUMNS),
    "transposed/float16": partial(transposed, "float16", COLUMNS),
    # NumPy is several times faster where rows do not lie a power of two apart.
    "transposed/float32-odd-width": partial(transposed, "float32", 4000),
    "tsar/load-export": tsar,
}
