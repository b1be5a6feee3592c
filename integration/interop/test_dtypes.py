"""Every conversion of a mount's .as/T/ has the bits that NumPy, ml_dtypes and gguf-py give."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest

# Overflow and NaN are what is being tested.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT_TARGETS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
QUANTIZED_TARGETS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
SAFETENSORS_NAMES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float4_e2m1fn": "F4",
}
BLOCK_TYPES = [
    *("q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "q8_k"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
]
Q2_0_ID, Q2_0_BLOCK = 42, (64, 18)  # newer than gguf-py
ROW = 256


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(array):
    return array.view(f"u{array.itemsize}")


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def float_values(name):
    """Every code of a narrow type, or a wide one's ties, their neighbours and random bits; then weights."""
    dtype, random = numpy_type(name), np.random.default_rng(1)
    if dtype.itemsize <= 2:
        count = 2 ** ml_dtypes.finfo(dtype).bits
        codes = (np.arange(max(count, ROW)) % count).astype(f"u{dtype.itemsize}")
    else:
        tops = np.arange(1 << 16, dtype=np.uint32) << 16
        ties = np.concatenate([tops | low for low in (0, 0x1000, 0x3000, 0x8000)]).view(np.float32)
        ties = bits(ties.astype(dtype))
        noise = random.integers(0, 256**dtype.itemsize, 1 << 17, dtype=ties.dtype)
        codes = np.concatenate([ties, ties + 1, ties - 1, noise])
    weights = random.normal(size=(256, ROW)) * 2.0 ** random.integers(-12, 8, (256, 1))
    halves = random.integers(-254, 255, (64, ROW)) / 2  # ties for the quantizers
    rest = np.concatenate([weights, halves])
    if name == "float8_e8m0fnu":  # has no sign
        rest = np.abs(rest)
    return np.concatenate([codes.view(dtype).reshape(-1, ROW), rest.astype(dtype)])


def write_safetensors(path, tensors):
    """By hand, as the library's NumPy side lacks the small floats."""
    header, data = {}, b""
    for name, values in tensors.items():
        codes = bits(values).ravel()
        stored = (codes[0::2] | codes[1::2] << 4 if name == "float4_e2m1fn" else codes).tobytes()
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": SAFETENSORS_NAMES[name], "shape": values.shape, "data_offsets": offsets}
        data += stored
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def random_blocks(name):
    """Random bytes, a block to a row. One scale in 32 comes out infinite or NaN."""
    elements, size = Q2_0_BLOCK if name == "q2_0" else gguf.GGML_QUANT_SIZES[ggml_type(name)]
    blocks = np.random.default_rng(2).integers(0, 256, ((1 << 18) // elements, size), dtype=np.uint8)
    blocks[:8] &= np.random.default_rng(3).choice(np.uint8([0, 0x80]), (8, size))  # zeros of both signs
    return blocks


def dequantize(name, blocks):
    """By gguf-py, or by the definition of the three types that it lacks."""
    if name == "q8_k":
        return blocks[:, :4].copy().view(np.float32) * blocks[:, 4:260].view(np.int8)
    if name not in ("q1_0", "q2_0"):
        return gguf.dequantize(blocks, ggml_type(name))
    scale = blocks[:, :2].copy().view(np.float16).astype(np.float32)
    ones = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").view(np.int8)
    return scale * (2 * ones - 1 if name == "q1_0" else ones[:, 0::2] + 2 * ones[:, 1::2] - 1)


def write_gguf(path, tensors, values):
    writer = gguf.GGUFWriter(path, "test")
    for name, blocks in tensors.items():
        type_id = Q2_0_ID if name == "q2_0" else ggml_type(name)
        # The writer would take the shape of a uint8 array to count bytes.
        writer.add_tensor(name, blocks.view(np.int8), raw_shape=values[name].shape, raw_dtype=type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    """A container with a tensor named after each float type, and their values."""
    path = tmp_path_factory.mktemp("dtypes") / "floats.safetensors"
    values = {name: float_values(name) for name in SAFETENSORS_NAMES}
    write_safetensors(path, values)
    return path, values


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """A container with a tensor named after each block type, and their values."""
    path = tmp_path_factory.mktemp("dtypes") / "blocks.gguf"
    stored = {name: random_blocks(name) for name in BLOCK_TYPES}
    values = {name: dequantize(name, stored[name]) for name in BLOCK_TYPES}
    write_gguf(path, stored, values)
    return path, values


def read(root, name, target, dtype):
    view = root / ".as" / target
    assert json.loads((view / f"{name}.json").read_text())["dtype"] == target
    return np.fromfile(view / f"{name}.bin", dtype)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_floats_equal_astype(mount, floats, target):
    path, tensors = floats
    root, dtype = mount(path), numpy_type(target)
    for name, values in tensors.items():
        got = read(root, name, target, dtype)
        np.testing.assert_array_equal(bits(got), bits(values.astype(dtype).ravel()), err_msg=name)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_blocks_equal_dequantize(mount, blocks, target):
    path, tensors = blocks
    root, dtype = mount(path), numpy_type(target)
    for name, values in tensors.items():
        got, want = read(root, name, target, dtype), values.astype(dtype).ravel()
        # gguf-py and ggml themselves disagree on the signs of NaNs.
        nan = np.isnan(values).ravel()
        assert np.isnan(got[nan]).all(), name
        np.testing.assert_array_equal(bits(got)[~nan], bits(want)[~nan], err_msg=name)


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
@pytest.mark.parametrize("source", ["floats", "blocks"])
def test_quantizers_equal_quantize(request, mount, tmp_path, source, target):
    path, tensors = request.getfixturevalue(source)
    path = tmp_path / path.name
    if source == "floats":
        tensors = {name: values.reshape(-1, 32) for name, values in tensors.items()}
    # A read of any other row would fail.
    storable = {name: (abs(values.astype(np.float64)) < 3e4).all(axis=1) for name, values in tensors.items()}
    tensors = {name: values[storable[name]] for name, values in tensors.items()}
    if source == "floats":
        write_safetensors(path, tensors)
    else:
        write_gguf(path, {name: random_blocks(name)[storable[name]] for name in tensors}, tensors)
    root = mount(path)
    for name, values in tensors.items():
        got = read(root, name, target, np.uint8)
        if name == target:
            assert got.tobytes() == (root / f"{name}.bin").read_bytes()
            continue
        values = values.astype(np.float32).reshape(-1, 32)
        want = gguf.quantize(values, ggml_type(target))
        # gguf-py departs from ggml where -0 is a block's minimum.
        minus_zero = (values.min(axis=1) == 0) & np.signbit(values).any(axis=1)
        agreed = ~minus_zero
        assert agreed.any(), name
        np.testing.assert_array_equal(got.reshape(want.shape)[agreed], want[agreed], err_msg=name)
