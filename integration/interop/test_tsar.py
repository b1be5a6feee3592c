"""What ztfs writes as tsar is a sound zip of libzstd frames, and stays within its error."""

import base64
import ctypes
import ctypes.util
import hashlib
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

ERRORS = [0, 1e-6, 1e-3]


@pytest.fixture
def tensors():
    rng = np.random.default_rng(3)
    weights = rng.normal(0, 0.02, (700, 1001))
    special = np.r_[weights[:9].ravel(), np.nan, np.inf, -np.inf, 6e4]
    found = {"steps": np.arange(50_000), "zeros": np.zeros(300_000, "f4"), "empty": np.zeros((0, 2), "f4")}
    for dtype in map(np.dtype, ["f2", "f4", "f8", ml_dtypes.bfloat16]):
        found |= {dtype.name: weights.astype(dtype), f"{dtype.name}.special": special.astype(dtype)}
    return found


@pytest.fixture
def archive(ztfs, tmp_path, tensors, error):
    save_file(tensors, tmp_path / "model.safetensors")
    ztfs("convert", tmp_path / "model.safetensors", tmp_path / "model.tsar", "--max-error", str(error))
    return tmp_path / "model.tsar"


@pytest.mark.parametrize("error", ERRORS)
def test_values_stay_within_the_error(mount, archive, tensors, error):
    root = mount(archive)
    for name, want in tensors.items():
        got = np.fromfile(root / f"{name}.bin", want.dtype)
        np.testing.assert_allclose(got.astype("f8"), want.ravel().astype("f8"), 0, error, err_msg=name)
        assert error or got.tobytes() == want.tobytes(), name


@pytest.mark.parametrize("error", ERRORS)
def test_chunks_are_single_frames_that_libzstd_decodes(archive):
    libzstd, size_t = ctypes.CDLL(ctypes.util.find_library("zstd")), ctypes.c_size_t
    libzstd.ZSTD_decompress.restype = libzstd.ZSTD_findFrameCompressedSize.restype = size_t
    room = ctypes.create_string_buffer(8 << 20)
    with zipfile.ZipFile(archive) as entries:
        assert entries.testzip() is None
        *chunks, last = entries.namelist()
        assert last == ".tsar/bundle" and len(chunks) > 10
        for name in chunks:
            chunk = entries.read(name)
            assert name == ".tsar/chunks/" + base64.urlsafe_b64encode(hashlib.sha1(chunk).digest()).decode()
            assert libzstd.ZSTD_findFrameCompressedSize(chunk, size_t(len(chunk))) == len(chunk)
            assert libzstd.ZSTD_decompress(room, size_t(len(room)), chunk, size_t(len(chunk))) < len(room)
