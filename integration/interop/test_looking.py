"""stats, show and diff give NumPy's answers, and fit a terminal."""

import json
import os
import re
import subprocess
import sys
import termios

import gguf
import ml_dtypes
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from safetensors.numpy import save_file

FLOATS = ["float16", "float32", "float64"]
OTHERS = ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "complex64"]


def stats_of(ztfs, *arguments):
    return {row["name"]: row for row in json.loads(ztfs("stats", "--json", *arguments).stdout)["tensors"]}


def assert_stats(row, array):
    values = (np.abs(array.astype(complex)) if np.iscomplexobj(array) else array).astype(np.float64)
    finite = values[np.isfinite(values)]
    counts = [(values == 0).sum(), np.isnan(values).sum(), np.isinf(values).sum()]
    assert [row["zeros"], row["nan"], row["inf"]] == counts
    if finite.size < values.size:
        assert row["first_nonfinite"] == np.argwhere(~np.isfinite(values))[0].tolist()
    if not finite.size:
        assert row["min"] is row["max"] is row["mean"] is row["std"] is row["histogram"] is None
        return
    want = [finite.min(), finite.max(), finite.mean(), finite.std()]
    assert [row[key] for key in ("min", "max", "mean", "std")] == pytest.approx(want, rel=1e-10)
    assert row["histogram"]["counts"] == np.histogram(finite, row["histogram"]["edges"])[0].tolist()


def test_stats_of_every_plain_type(ztfs, tmp_path):
    random = np.random.default_rng(0)
    normal = random.normal(40, 9, (37, 301))
    arrays = {name: normal.astype(name) for name in [*FLOATS, *OTHERS, ml_dtypes.bfloat16.__name__]}
    arrays["complex64"] += 3j
    odd = random.standard_normal((1100, 1001), np.float32)
    odd[600, 7], odd[1099, 1000], odd[700, :50], odd[3] = -np.inf, np.nan, np.nan, 0
    arrays |= {"odd": odd, "empty": np.zeros((0, 3)), "scalar": np.array(2.5), "nans": np.full(3, np.nan)}
    save_file(arrays, tmp_path / "m.safetensors")
    rows = stats_of(ztfs, tmp_path / "m.safetensors")
    assert rows.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_stats(rows[name], array)
    rows = stats_of(ztfs, tmp_path / "m.safetensors", "--include", "float32", "--dtype", "float8_e4m3fn")
    assert_stats(rows["float32"], arrays["float32"].astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q8_0", "TQ2_0"])
def test_quantized_tensors_count_as_their_values(ztfs, tmp_path, name):
    kind, path = gguf.GGMLQuantizationType[name], tmp_path / "m.gguf"
    blocks = gguf.quantize(np.random.default_rng(0).standard_normal((700, 768), np.float32), kind)
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    values = gguf.dequantize(blocks, kind)
    assert_stats(stats_of(ztfs, path)["w"], values)
    assert ztfs("show", path, "w").stdout == f"{values}\n"
    assert ztfs("show", path, "w", "-2:,5:40:3").stdout == f"{values[-2:, 5:40:3]}\n"


def test_a_sparse_matrix_counts_as_its_dense_form(ztfs, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "m.mtx"
    # Entries are out of order, and many name the same element.
    cells = random.integers(0, 200, (2, 9000))
    matrix = scipy.sparse.coo_array((random.integers(-3, 9, 9000) / 4, cells), shape=(300, 200))
    scipy.io.mmwrite(path, matrix)
    (row,) = stats_of(ztfs, path).values()
    assert_stats(row, matrix.toarray())
    assert ztfs("show", path, row["name"], ":4").stdout == f"{matrix.toarray()[:4]}\n"

    scipy.io.mmwrite(path, scipy.sparse.coo_array(([5.0, np.nan], ([0, 7], [1, 9])), shape=(10**9, 10**9)))
    (row,) = stats_of(ztfs, path).values()
    assert (row["zeros"], row["max"], row["first_nonfinite"]) == (10**18 - 2, 5, [7, 9])


def test_stats_points_out_outliers_and_dead_tensors(ztfs, tmp_path):
    normal = np.random.default_rng(0).standard_normal(500, np.float32)
    arrays = {"normal": normal, "dead": normal * 0, "ones": np.ones(500), "mask": np.eye(3000, dtype="f2")}
    save_file({**arrays, "spike": np.append(normal, -200)}, tmp_path / "m.safetensors")
    rows = stats_of(ztfs, tmp_path / "m.safetensors", "--check")
    marks = {
        (name, key) for name, row in rows.items() for key in row.keys() & {"dead", "constant", "outlier"}
    }
    assert marks == {("dead", "dead"), ("ones", "constant"), ("spike", "outlier")}
    want = {"value": -200, "deviations": (200 + normal.mean()) / normal.std()}
    assert rows["spike"]["outlier"] == pytest.approx(want, rel=1e-5)


def samples(random, dtype):
    """Yields arrays that take each of NumPy's ways to print."""
    for shape in [(), (0, 2), (5,), (40,), (3, 14), (2, 2, 3), (1001,), (7, 200), (2, 9, 8, 7)]:
        yield random.normal(3, 1, shape) * (20 if dtype in OTHERS else 1)
    if dtype in [*FLOATS, "complex64"]:
        yield random.normal(0, 1, 30) * 10.0 ** random.integers(-7, 4, 30)
        yield from ([0.5, np.nan, -np.inf], [np.nan, np.inf], [1e-9, np.nan, 2], [0, -0.0, 1], [1e-4, 0.01])
        yield from ([1000, 999], [1e6, 5e5], [1e8, 1], [1e-200, 1e3], [0.1, 100], 2.0 ** np.arange(-24, 16))
        yield from (0.0, 1e3, 1e6, 1e16, 1e-4, 0.015625, np.nan, -np.inf)
    else:
        yield np.array([-1, 0, 2**63 - 1])


@pytest.mark.parametrize("dtype", FLOATS + OTHERS)
def test_show_prints_what_numpy_prints(ztfs, tmp_path, dtype):
    with np.errstate(all="ignore"):
        arrays = [np.array(sample).astype(dtype) for sample in samples(np.random.default_rng(0), dtype)]
    for array in arrays if dtype == "complex64" else []:
        array.imag = np.flip(array.real)
    save_file({str(i): array for i, array in enumerate(arrays)}, tmp_path / "m.safetensors")
    for i, array in enumerate(arrays):
        assert ztfs("show", tmp_path / "m.safetensors", i).stdout == str(array) + "\n"


def test_show_prints_every_float16_as_numpy_does(ztfs, tmp_path):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    save_file({"w": every}, tmp_path / "m.safetensors")
    for first, end in [(0, 1 << 16), (0x2000, 0x4000), (0x4000, 0x6300)]:
        want = np.array2string(every[first:end], threshold=1 << 16).splitlines()
        assert (
            ztfs("show", tmp_path / "m.safetensors", "w", f"{first}:{end}", "--all").stdout.splitlines()
            == want
        )


def test_diff_measures_as_numpy_does(ztfs, tmp_path):
    a = np.random.default_rng(0).standard_normal(1_200_003, np.float32)
    b = a.astype(ml_dtypes.bfloat16)
    b[[5, 900_000]] = np.nan
    save_file({"w": a}, tmp_path / "a.safetensors")
    save_file({"w": b}, tmp_path / "b.safetensors")
    arguments = ["diff", tmp_path / "a.safetensors", tmp_path / "b.safetensors"]
    (change,) = json.loads(ztfs(*arguments, "--json", check=False).stdout)["changed"]
    x, y, norm = a[~np.isnan(b)].astype(float), b[~np.isnan(b)].astype(float), np.linalg.norm
    want = {
        "finite_max_error": np.abs(x - y).max(),
        "finite_mean_error": np.abs(x - y).mean(),
        "relative_error": norm(x - y) / norm(x),
        "cosine": x @ y / norm(x) / norm(y),
    }
    assert {key: change[key] for key in want} == pytest.approx(want, rel=1e-10)
    assert f"cosine {want['cosine']:.6f}; NaN: 0 in A, 2 in B" in ztfs(*arguments, check=False).stdout


def on_a_terminal(command, width, **environment):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, width))
    subprocess.run(command, stdout=theirs, check=True, timeout=60, env={"TERM": "xterm", **environment})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode()


@pytest.mark.parametrize("command", [["info"], ["stats"], ["meta", "ls"]])
def test_a_terminal_gets_colour_and_lines_that_fit(ztfs, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    long, sly = "model.language_model." * 6, "a\x1b[2J\u202e\nb"
    save_file({long: np.arange(9.0), sly: np.arange(9.0)}, "m.safetensors", {long: long, sly: sly})
    piped = ztfs(*command, "m.safetensors")
    assert long in piped.stdout and not re.search("[\x1b\u202e]", piped.stdout)
    for width in (50, 80):
        plain, coloured = on_a_terminal(piped.args, width, NO_COLOR="1"), on_a_terminal(piped.args, width)
        assert max(map(len, plain.splitlines())) <= width and not re.search("[\x1b\u202e]", plain)
        assert plain == re.sub("\x1b\\[\\d+m", "", coloured) != coloured


def test_ctrl_c_reaches_the_command_of_run_once(ztfs, mount_points, state_dir, tmp_path):
    mount_points.append(tmp_path / "m")
    save_file({"w": np.zeros(1)}, tmp_path / "m.safetensors")
    count = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(4 if signal.sigtimedwait([signal.SIGINT], 0.5) else 3)
"""
    ours, theirs = os.openpty()
    command = [ztfs("--version").args[0], "run", "m.safetensors", "m", "--", sys.executable, "-c", count]
    environment = {**os.environ, "ZTFS_STATE_DIR": state_dir}
    with subprocess.Popen(
        ["setsid", "--ctty", *command], stdin=theirs, stdout=subprocess.PIPE, cwd=tmp_path, env=environment
    ) as run:
        run.stdout.readline()
        os.write(ours, b"\x03")
        assert run.wait(60) == 3 and not (tmp_path / "m").exists()
    os.close(ours)
    os.close(theirs)
