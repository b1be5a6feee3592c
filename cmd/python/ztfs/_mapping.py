"""Maps bytes that lie plain in a local file."""

import ctypes
import mmap
import os
import weakref
from typing import Any, TypedDict

# Python's own mmap holds a descriptor for each mapping, and a model has more tensors than a process may have.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_FAILED = ctypes.c_void_p(-1).value

# Smaller tensors are copied: that is quicker, and the kernel limits the number of mappings.
_SMALLEST_MAPPING = 64 << 10


class Place(TypedDict):
    path: str
    offset: int
    file_size: int
    mod_time_ns: int


def map_bytes(place: Place, size: int) -> Any | None:
    """Returns a buffer whose changes stay private, or None if the file is not the one that was opened."""
    try:
        file = open(place["path"], "rb", buffering=0)  # noqa: SIM115 (the `with` follows)
    except OSError:
        return None
    with file:
        now = os.fstat(file.fileno())
        if (now.st_size, now.st_mtime_ns) != (place["file_size"], place["mod_time_ns"]):
            return None
        if size < _SMALLEST_MAPPING:
            return bytearray(os.pread(file.fileno(), size, place["offset"]))
        lead = place["offset"] % mmap.PAGESIZE
        access = mmap.PROT_READ | mmap.PROT_WRITE
        start = _libc.mmap(None, lead + size, access, mmap.MAP_PRIVATE, file.fileno(), place["offset"] - lead)
    if start == _FAILED:
        return None
    buffer = (ctypes.c_ubyte * size).from_address(start + lead)
    weakref.finalize(buffer, _libc.munmap, start, lead + size).atexit = False
    return buffer
