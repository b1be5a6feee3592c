"""The Go benchmarks of the kernels, against libggml, NumPy and libzfp on one thread."""

import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import zfpy

from bench.measure import contest
from bench.results import Experiment, Row, speeds
from bench.values import generate, quantized
from bench.workspace import REPOSITORY, Unavailable, Workspace, program, run

SECONDS = 0.2
# These follow BenchmarkConvert and BenchmarkDecode.
CONVERT_VALUES = 1 << 20
ZFP_VALUES = 1 << 18
ZFP_TOLERANCE = 2.0**-17


@cache
def _test_binary(space: Workspace, package: str) -> Path:
    binary = space.folder / f"{Path(package).name}.test"
    run(program("go"), "test", "-c", "-o", binary, f"./{package}", cwd=REPOSITORY)
    return binary


def _go(space: Workspace, package: str, benchmark: str, size: int) -> float:
    """Returns the seconds for one call, having made sure that it delivers `size` bytes."""
    pattern = "/".join(f"^{part}$" for part in benchmark.split("/"))
    flags = ["-test.run=^$", f"-test.bench={pattern}", f"-test.benchtime={SECONDS}s", "-test.cpu=1"]
    output = run(_test_binary(space, package), *flags)
    [(nanoseconds, megabytes)] = re.findall(r"([\d.]+) ns/op\s+([\d.]+) MB/s", output)
    seconds = float(nanoseconds) / 1e9
    if abs(seconds * float(megabytes) * 1e6 / size - 1) > 0.01:
        raise AssertionError(f"{benchmark} no longer works on {size} bytes, as its peer does")
    return seconds


def _repeat(call: Callable[[], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        call()
        calls += 1
    return elapsed / calls


@cache
def load_libggml() -> ctypes.CDLL:
    name = "libggml-base.so"
    candidates = [os.environ.get("ZTFS_LIBGGML", name)]
    for folder in map(Path, os.get_exec_path()):
        if any(folder.glob("llama-*")):
            candidates += [str(folder / name), str(folder.parent / "lib" / name)]
    for candidate in candidates:
        try:
            return ctypes.CDLL(candidate)
        except OSError:
            continue
    raise Unavailable(f"put llama.cpp's programs on PATH, or set ZTFS_LIBGGML to the path of {name}")


def _convert(
    space: Workspace, source: str, peer: str, trial: Callable[[], float], target: str
) -> Iterator[Row]:
    size = 4 * CONVERT_VALUES
    ours = partial(_go, space, "convert", f"BenchmarkConvert/{source}/float32", size)
    return speeds(contest(space, {"ztfs": ours, peer: trial}), size, {peer: target})


def dequantize(source: str, target: str, space: Workspace) -> Iterator[Row]:
    blocks, want = quantized(source, CONVERT_VALUES)

    def libggml() -> float:
        got = np.zeros_like(want)
        kernel = load_libggml()[f"dequantize_row_{source.replace('_k', '_K')}"]
        kernel.argtypes, kernel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64], None
        seconds = _repeat(partial(kernel, blocks.ctypes.data, got.ctypes.data, got.size))
        np.testing.assert_array_equal(got, want)
        return seconds

    return _convert(space, source, "libggml", libggml, target)


def float16(space: Workspace) -> Iterator[Row]:
    halves = generate(np.random.default_rng(0), "weights", "float16", CONVERT_VALUES)

    def numpy() -> float:
        got = np.zeros(halves.size, np.float32)
        seconds = _repeat(partial(np.copyto, got, halves))
        np.testing.assert_array_equal(got, halves)
        return seconds

    return _convert(space, "float16", "NumPy", numpy, "≥ 4")


def zfp(dtype: str, space: Workspace) -> Iterator[Row]:
    weights = generate(np.random.default_rng(0), "weights", dtype, ZFP_VALUES)
    stream = zfpy.compress_numpy(weights, tolerance=ZFP_TOLERANCE)
    np.testing.assert_allclose(zfpy.decompress_numpy(stream), weights, rtol=0, atol=ZFP_TOLERANCE)
    trials = {
        "ztfs": partial(_go, space, "formats/internal/codec/zfp", f"BenchmarkDecode/{dtype}", weights.nbytes),
        "libzfp": partial(_repeat, partial(zfpy.decompress_numpy, stream)),
    }
    return speeds(contest(space, trials), weights.nbytes, {"libzfp": "≥ 3"})


EXPERIMENTS: dict[str, Experiment] = {
    **{f"kernel/{name}": partial(dequantize, name, "≥ 1") for name in ("q4_0", "q8_0", "q4_k")},
    **{f"kernel/{name}": partial(dequantize, name, "≥ 2") for name in ("q6_k", "iq4_xs")},
    "kernel/float16": float16,
    **{f"zfp/{dtype}": partial(zfp, dtype) for dtype in ("float32", "float64")},
}
