"""A tsar of libzfp's streams reads with the bits that libzfp gives."""

import base64
import hashlib
import zipfile

import numpy as np
import pytest
import zfpy

TYPE_AND_STAGE = {"float32": (2, 30), "float64": (3, 31)}
MAGIC_AND_SHAPE_BITS = 84  # the part of zfpy's header that tsar leaves out
TOLERANCES = [0, 1e-310, 1e-40, 1e-12, 1e-7, 1e-3, 1, 1e30]


def varint(n):
    return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def write_tsar(path, dtype, streams):
    """Write a blob for each name, from its length and zfpy's stream."""
    data_type, stage = TYPE_AND_STAGE[dtype]
    bundle, chunks = b"", {}
    for name, (length, stream) in streams.items():
        chunk = (int.from_bytes(stream, "little") >> MAGIC_AND_SHAPE_BITS).to_bytes(len(stream), "little")
        chunk_id = base64.urlsafe_b64encode(hashlib.sha1(chunk).digest())
        chunks[chunk_id.decode()] = chunk
        values = name.encode(), data_type, length, chunk_id, stage
        bundle += field(2, b"".join(field(number, value) for number, value in enumerate(values, 1)))
    with zipfile.ZipFile(path, "w") as archive:
        for chunk_id, chunk in chunks.items():
            archive.writestr(f".tsar/chunks/{chunk_id}", chunk)
        archive.writestr(".tsar/bundle", bundle)


def arrays(dtype):
    rng, limits = np.random.default_rng(7), np.finfo(dtype)
    exponents = rng.integers(limits.minexp - limits.nmant, limits.maxexp, 2000).repeat(4)
    return {
        "weights": rng.normal(0, 0.02, 200_003),
        "every_scale": np.ldexp(rng.uniform(-0.99, 0.99, exponents.size), exponents),
        "subnormal": rng.integers(-1000, 1000, 4001) * limits.smallest_subnormal,
        "smooth": np.sin(np.arange(10_002) / 300),
        "sparse": rng.normal(size=5001) * (rng.random(5001) < 0.1),
        "constant": np.full(99, -3.25),
        **{f"length{n}": rng.normal(size=n) for n in range(1, 9)},
    }


@pytest.mark.parametrize("dtype", TYPE_AND_STAGE)
def test_equals_libzfp(mount, tmp_path, dtype):
    streams = {
        f"{name}.{tolerance}": (values.size, zfpy.compress_numpy(values.astype(dtype), tolerance=tolerance))
        for name, values in arrays(dtype).items()
        for tolerance in TOLERANCES
    }
    write_tsar(tmp_path / "zfp.tsar", dtype, streams)
    root = mount(tmp_path / "zfp.tsar")
    for name, (_, stream) in streams.items():
        want = zfpy.decompress_numpy(stream).view(np.uint8)
        got = np.memmap(root / f"{name}.bin", np.uint8, "r")
        assert got[-1] == want[-1], name  # The end first, so that the rest is a seek backwards.
        np.testing.assert_array_equal(got, want, err_msg=name)
        del got
