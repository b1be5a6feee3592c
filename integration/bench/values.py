"""Seeded tensor data, made quickly and without repeats that a compressor could find."""

from functools import cache
from typing import Any, Literal

import ml_dtypes  # noqa: F401 (teaches NumPy the names bfloat16 and float8_e4m3fn)
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["random", "weights", "sparse"]

MAX_COUNT = 1 << 20
DEVIATION = 0.02


@cache
def _normals() -> Array:
    return np.random.default_rng(0).standard_normal(16 * MAX_COUNT, np.float32)


@cache
def _narrow_weights(dtype: str) -> Array:
    deviation = 30 if dtype.startswith("int") else DEVIATION
    return (_normals()[: 1 << 16] * deviation).astype(dtype)


def _random_bits(random: np.random.Generator, dtype: str, count: int) -> Array:
    words = -(-count * np.dtype(dtype).itemsize // 8)
    return random.bit_generator.random_raw(words).view(dtype)[:count]


def generate(random: np.random.Generator, kind: Kind, dtype: str, count: int) -> Array:
    """Returns up to MAX_COUNT values: random bits, normally distributed weights, or mostly zeros."""
    if kind == "sparse":
        return _random_bits(random, dtype, count) if random.random() < 0.1 else np.zeros(count, dtype)
    if kind == "random":
        return _random_bits(random, dtype, count)
    if np.dtype(dtype).itemsize <= 2:
        return _narrow_weights(dtype).take(_random_bits(random, "uint16", count))
    # The sum of two windows is normal again, and shares no run with that of another pair.
    first, second = (_normals()[at : at + count] for at in random.integers(15 * MAX_COUNT, size=2))
    weights: Array = np.add(first, second, dtype=dtype) * (DEVIATION / 2**0.5)
    return weights


def ggml_type(name: str) -> GGMLQuantizationType:
    return GGMLQuantizationType[name.upper()]


def quantized(name: str, count: int) -> tuple[Array, Array]:
    """Returns random blocks of a ggml type that hold `count` values, and those values by gguf-py."""
    elements, size = GGML_QUANT_SIZES[ggml_type(name)]
    random = np.random.default_rng(0)
    pool = random.integers(0, 256, (1 << 13, size), np.uint8)
    with np.errstate(all="ignore"):
        values = dequantize(pool, ggml_type(name))
        largest = np.abs(values).max(axis=1)
    # Real models have no NaNs or subnormals, which take slow paths.
    chosen = random.choice(np.flatnonzero((largest > 1e-2) & (largest < 1e4)), count // elements)
    return pool[chosen], values[chosen]
