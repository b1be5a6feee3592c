"""Matrix Market files from scipy.io read the same in ztfs, and the other way round."""

import bz2
import gzip
import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from safetensors.numpy import save_file

MIRRORS = {
    "symmetric": lambda a: a + a.T,
    "skew-symmetric": lambda a: a - a.T,
    "hermitian": lambda a: a + a.conj().T,
}
KINDS = [
    (form, field, symmetry)
    for form in ("coordinate", "array")
    for field in ("real", "complex", "integer", "pattern")
    for symmetry in ("general", *MIRRORS)
    if (symmetry != "hermitian" or field == "complex")
    and (field != "pattern" or (form == "coordinate" and symmetry != "skew-symmetric"))
]


def sample(field, symmetry):
    rng = np.random.default_rng(6)
    shape = (150, 170 if symmetry == "general" else 150)
    a = rng.normal(size=shape) * 10.0 ** rng.integers(-200, 200, shape)
    if field == "complex":
        a = a + 1j * rng.normal(size=shape)
    elif field == "integer":
        a = rng.integers(-(2**61), 2**61, shape)
    a = np.where(rng.random(shape) < 0.3, a, 0)
    if symmetry in MIRRORS:
        a = MIRRORS[symmetry](a)
    return (a != 0).astype(float) if field == "pattern" else a


def read_by_scipy(path):
    matrix = scipy.io.mmread(path, spmatrix=False)
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.parametrize(("form", "field", "symmetry"), KINDS)
def test_every_kind_both_ways(ztfs, mount, tmp_path, form, field, symmetry):
    want, source, copy = sample(field, symmetry), tmp_path / "scipy.mtx", tmp_path / "ztfs.mtx.gz"
    stored = scipy.sparse.coo_array(want) if form == "coordinate" else want
    scipy.io.mmwrite(source, stored, comment="two\nlines", field=field, symmetry=symmetry)

    root = mount(source)
    np.testing.assert_array_equal(np.load(root / ".dense/.npy/matrix.npy"), want, strict=True)
    metadata = json.loads((root / "__metadata__.json").read_text())["metadata"]
    assert metadata == {"field": field, "symmetry": symmetry, "comments": "two\nlines"}

    ztfs("convert", source, copy)
    assert scipy.io.mminfo(copy) == scipy.io.mminfo(source)
    np.testing.assert_array_equal(read_by_scipy(copy), want, strict=True)
    assert (root / ".export/model.mtx").read_bytes() == gzip.decompress(copy.read_bytes())


def test_repeated_entries_add_up_as_in_scipy(mount, tmp_path):
    rng, source = np.random.default_rng(6), tmp_path / "assembled.mtx.gz"
    assembled = scipy.sparse.coo_array((rng.normal(size=50_000), rng.integers(0, 90, (2, 50_000))))
    with gzip.open(source, "wb") as file:
        scipy.io.mmwrite(file, assembled)
    np.testing.assert_array_equal(np.load(mount(source) / ".dense/.npy/matrix.npy"), read_by_scipy(source))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "complex64"])
def test_scipy_reads_any_bits_of_a_plain_tensor(mount, tmp_path, dtype):
    weight = np.frombuffer(np.random.default_rng(6).bytes(96 * 800), dtype).reshape(96, -1)
    save_file({"weight": weight}, tmp_path / "one.safetensors")
    got = read_by_scipy(mount(tmp_path / "one.safetensors") / ".export/model.mtx")
    with np.errstate(invalid="ignore"):  # Some of the bits are signalling NaNs.
        np.testing.assert_array_equal(got, weight.astype(got.dtype))


@pytest.mark.parametrize(
    "text",
    [
        "coordinate complex hermitian\n2 2 3\n1 1 2 1e-17\n2 1 0.5 -1\n2 2 7 0\n",
        "array complex hermitian\n2 2\n2 1e-17\n0.5 -1\n7 -3\n",
        "coordinate real skew-symmetric\n2 2 2\n1 1 4\n2 1 0.5\n",
    ],
)
def test_a_diagonal_that_the_symmetry_forbids(ztfs, tmp_path, text):
    path = tmp_path / "m.mtx"
    path.write_text("%%MatrixMarket matrix " + text)
    want = read_by_scipy(path)
    shown = ztfs("cat", path, ".dense/matrix.bin", text=False)
    assert shown.stdout == np.ascontiguousarray(want).tobytes() and b"diagonal" in shown.stderr
    ztfs("meta", "set", path, "comments", "edited")
    np.testing.assert_array_equal(read_by_scipy(path), want)


def test_bzip2_is_read_but_not_written(ztfs, tmp_path):
    plain, path = tmp_path / "m.mtx", tmp_path / "m.mtx.bz2"
    scipy.io.mmwrite(plain, scipy.sparse.coo_array(sample("real", "general")))
    path.write_bytes(bz2.compress(plain.read_bytes()))
    assert "bzip2" in ztfs("meta", "set", path, "comments", "edited", check=False).stderr
    assert ztfs("cat", path, ".dense/matrix.bin", text=False).stdout == read_by_scipy(path).tobytes()
