"""The views of a mount show what NumPy, SciPy and gguf-py compute from the same arrays."""

import json
import random

import gguf
import ml_dtypes
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from safetensors.numpy import save_file

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def make_arrays():
    normal = np.random.default_rng(5).normal
    return {
        "scalar": np.array(2.5),
        "empty": np.zeros((3, 0), np.float32),
        "vector": normal(size=37).astype(np.float16),
        "mask": normal(size=(5, 7)) > 0,
        "ids": normal(0, 1000, (4, 6, 3, 5)).astype(np.int32),
        "cube": normal(size=(9, 8, 11)).astype(ml_dtypes.bfloat16),
        "wide": normal(size=(170, 2050)).astype(np.float32),  # more than one compressed frame
    }


ARRAYS = make_arrays()


def as_float16(array):
    return array if array.dtype.kind in "bi" else array.astype(np.float16)


def load(folder):
    """Every plain tensor of a folder, as its sidecar describes it."""
    arrays = {}
    for path in folder.glob("*.bin"):
        sidecar = json.loads(path.with_suffix(".json").read_bytes())
        dtype = getattr(ml_dtypes, sidecar["dtype"], sidecar["dtype"])
        arrays[sidecar["name"]] = np.frombuffer(path.read_bytes(), dtype).reshape(sidecar["shape"])
    return arrays


def assert_same(got, want, context=None):
    assert got.keys() == want.keys(), context
    for name, array in want.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), (context, name)
        assert got[name].tobytes() == array.tobytes(), (context, name)


@pytest.fixture
def source(tmp_path):
    save_file(ARRAYS, tmp_path / "arrays.safetensors")
    return tmp_path / "arrays.safetensors"


@pytest.fixture(params=["raw", "frames", "stream", "converted"])
def shown(request, ztfs, mount, source):
    """A folder of a mount, and the arrays that it shows."""
    if request.param == "raw":
        return mount(source), ARRAYS
    if request.param == "converted":
        return mount(source) / ".as/float16", {name: as_float16(array) for name, array in ARRAYS.items()}
    packed, kind = source.with_suffix(".zt"), "zt" if request.param == "frames" else "zt1"
    ztfs("convert", source, packed, "--format", kind, "--compress", "zstd")
    return mount(packed), ARRAYS


def random_spec(choose):
    """An index as a path spells it, and as Python does."""

    def bound():
        return choose.choice([None, choose.randint(-6, 6), choose.randint(-200, 200)])

    def term():
        if choose.random() < 0.3:
            return choose.choice([None, *range(-5, 5)])
        return slice(bound(), bound(), choose.choice([None, None, 1, 2, 7, -1, -3]))

    def spell(term):
        if isinstance(term, slice):
            return ":".join("" if n is None else str(n) for n in (term.start, term.stop, term.step))
        return "..." if term is ... else str(term)

    index = [term() for _ in range(choose.randint(1, 3))]
    if choose.random() < 0.3:
        index.insert(choose.randint(0, len(index)), ...)
    return choose.choice([",", ", "]).join(map(spell, index)), tuple(index)


def sliced(arrays, index):
    fitting = {}
    for name, array in arrays.items():
        try:
            fitting[name] = array[index]
        except IndexError:
            continue
    return fitting


def test_slices_equal_numpys(shown):
    folder, arrays = shown
    choose = random.Random(7)
    for _ in range(150):
        spec, index = random_spec(choose)
        assert_same(load(folder / ".slice" / spec), sliced(arrays, index), spec)


def test_views_nest_in_any_order(mount, source):
    root, choose = mount(source), random.Random(8)
    for _ in range(30):
        (first, i), (second, j) = random_spec(choose), random_spec(choose)
        steps = [f".slice/{first}", f".slice/{second}"]
        for extra in ".as/float16", ".dense", ".rank/0-of-1":
            steps.insert(choose.randint(0, len(steps)), extra)
        want = {name: as_float16(array) for name, array in sliced(sliced(ARRAYS, i), j).items()}
        assert_same(load(root.joinpath(*steps)), want, steps)


@pytest.mark.parametrize("ranks", [1, 3, 8])
def test_ranks_equal_array_split(shown, ranks):
    folder, arrays = shown
    shares = [load(folder / f".rank/{rank}-of-{ranks}") for rank in range(ranks)]
    for rank, share in enumerate(shares):
        want = {name: np.array_split(a, ranks)[rank] if a.ndim else a for name, a in arrays.items()}
        assert_same(share, want, rank)
    joined = {name: np.concatenate([s[name] for s in shares]) if a.ndim else a for name, a in arrays.items()}
    assert_same(joined, arrays)


def test_numpy_maps_every_npy_file(shown):
    folder, arrays = shown
    got = {path.stem: np.load(path, mmap_mode="r") for path in (folder / ".npy").iterdir()}
    want = {name: a.astype(np.float32) if a.dtype == ml_dtypes.bfloat16 else a for name, a in arrays.items()}
    assert_same(got, want)


def test_quantized_slices_stay_quantized_on_block_bounds(mount, tmp_path):
    weights = ARRAYS["wide"][:6, :128].copy()
    save_file({"w": weights}, tmp_path / "w.safetensors")
    quantized, want = (
        mount(tmp_path / "w.safetensors") / ".as/q8_0",
        gguf.quantize(weights[::-2, 32:96], Q8_0),
    )
    assert (quantized / ".slice/::-2,32:96/w.bin").read_bytes() == want.tobytes()
    assert np.array_equal(np.load(quantized / ".slice/::-2,32:96/.npy/w.npy"), gguf.dequantize(want, Q8_0))
    assert not (quantized / ".slice/:,8:40/w.bin").exists()
    assert (quantized / ".as/float32/.slice/:,8:40/w.bin").exists()


@pytest.mark.parametrize("spec", ["::0", "a", "1.5", "...,..."])
def test_a_wrong_spec_is_no_folder(mount, source, spec):
    assert not (mount(source) / ".slice" / spec).exists()


def random_entries(dtype):
    """In no order, with many elements named twice."""
    generator, shape, count = np.random.default_rng(9), (300, 500), 40_000
    values = generator.normal(0, 100, count) + (
        1j * generator.normal(size=count) if dtype == "complex128" else 0
    )
    coords = tuple(generator.integers(0, length, count) for length in shape)
    return scipy.sparse.coo_array((values.astype(dtype), coords), shape)


@pytest.mark.parametrize("dtype", ["float64", "int64", "complex128"])
def test_dense_coo_equals_scipys(mount, tmp_path, dtype):
    scipy.io.mmwrite(tmp_path / "m.mtx", random_entries(dtype))
    want = scipy.io.mmread(tmp_path / "m.mtx").toarray()
    assert_same(load(mount(tmp_path / "m.mtx") / ".dense"), {"matrix": want})


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_dense_csr_equals_scipys(ztfs, mount, tmp_path, compression):
    matrix, tree = random_entries("float32").tocsr(), tmp_path / "tree"
    parts = {
        "values": matrix.data,
        "indices": matrix.indices.astype("u4"),
        "indptr": matrix.indptr.astype("u4"),
    }
    tree.mkdir()
    for role, array in parts.items():
        array.tofile(tree / f"m@{role}.bin")
    described = {role: {"dtype": array.dtype.name} for role, array in parts.items()}
    (tree / "m.json").write_text(
        json.dumps({"shape": matrix.shape, "layout": "sparse_csr", "parts": described})
    )
    ztfs("pack", tree, tmp_path / "m.zt", "--compress", compression)

    root, want = mount(tmp_path / "m.zt"), matrix.toarray()
    assert_same(load(root / ".dense"), {"m": want})
    assert_same(
        load(root / ".as/float16/.dense/.slice/::-7,100:"), {"m": want[::-7, 100:].astype(np.float16)}
    )
    got = {role: np.load(root / f".npy/m@{role}.npy", mmap_mode="r") for role in parts}
    assert_same(got, parts)
