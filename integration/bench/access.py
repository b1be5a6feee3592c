"""Ways to consume files and arrays, the check of what they held, and control of the page cache."""

import ctypes
import mmap
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from bench.models import Digests
from bench.values import Array
from bench.workspace import MIB, Unavailable

_buffer = memoryview(mmap.mmap(-1, MIB))


def files(root: Path, names: Iterable[str]) -> list[str]:
    return [f"{root}/{name}.bin" for name in names]


def read(paths: Sequence[str]) -> None:
    """Reads each file to its end, 1 MiB at a time, with no more system calls than that takes."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while os.readv(descriptor, [_buffer]) == MIB:
                pass
        finally:
            os.close(descriptor)


def mapped(path: str | Path) -> Array:
    with open(path, "rb", buffering=0) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def touch(array: Array) -> None:
    """Loads every cache line of the array."""
    bytes_of(array)[::64].max()


def map_and_touch(paths: Sequence[str]) -> None:
    for path in paths:
        touch(mapped(path))


def digest(array: Array) -> int:
    return int(xxh3_64_intdigest(bytes_of(array).data))


def _expect(got: int, want: int, what: str) -> None:
    if got != want:
        raise AssertionError(f"{what} differs from its source")


def check_arrays(arrays: Mapping[str, Array], want: Digests) -> None:
    for name, expected in want.items():
        _expect(digest(arrays[name]), expected, f"tensor {name!r}")


def file_digest(path: str | Path) -> int:
    got = xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(_buffer):
            got.update(_buffer[:count])
    return int(got.intdigest())


def check_files(root: Path, want: Digests) -> None:
    for path, expected in zip(files(root, want), want.values(), strict=True):
        _expect(file_digest(path), expected, path)


def _within(path: Path) -> list[str]:
    return list(map(str, path.iterdir() if path.is_dir() else [path]))


def warm(path: Path) -> None:
    """Brings a file, or those of a folder, into the page cache."""
    read(_within(path))


def evict(path: Path) -> None:
    """Drops a file, or those of a folder, from the page cache, and makes sure that they are gone."""
    for name in _within(path):
        with open(name, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if resident_share(name) > 0.01:
            raise Unavailable(f"{name} stays in the page cache, so it cannot be read cold")


def resident_share(path: str) -> float:
    data = mapped(path)
    pages = np.zeros(-(-data.size // mmap.PAGESIZE), np.uint8)
    libc, pointer = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p
    if libc.mincore(pointer(data.ctypes.data), ctypes.c_size_t(data.size), pointer(pages.ctypes.data)):
        raise Unavailable(f"mincore fails on {path}: {os.strerror(ctypes.get_errno())}")
    return float((pages & 1).mean())
