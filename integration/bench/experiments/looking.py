"""`stats` and `diff` as whole commands, against the same figures from safetensors and NumPy in this process."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from bench import access
from bench.measure import Peaks, Stopwatch, contest
from bench.models import Model, matrix
from bench.results import Experiment, Row, memory, speeds
from bench.values import Array
from bench.workspace import MIB, Workspace

PEER = "safetensors and NumPy"

Figures = dict[str, float]


def _model(space: Workspace, dtype: str) -> Model:
    return Model(f"looking-{dtype}", [matrix(space, f"layer.{i}", 16 * MIB, dtype) for i in range(32)])


def _stats(values: Array) -> Figures:
    """Makes no histogram, which would take NumPy several times as long as all this."""
    finite, nan, inf = np.isfinite(values), 0, 0
    if not finite.all():
        nan, inf = int(np.count_nonzero(np.isnan(values))), int(np.count_nonzero(np.isinf(values)))
        values = values[finite]
    counts = {"zeros": int(np.count_nonzero(values == 0)), "nan": nan, "inf": inf}
    return {"min": values.min(), "max": values.max(), "mean": values.mean(), "std": values.std(), **counts}


def _errors(a: Array, b: Array) -> Figures:
    gaps, norm = np.abs(a - b), np.linalg.norm(a)
    return {
        "max_error": gaps.max(),
        "mean_error": gaps.mean(),
        "relative_error": float(np.linalg.norm(gaps) / norm),
        "cosine": a @ b / norm / np.linalg.norm(b),
    }


def _compare(
    space: Workspace, command: str, models: list[Model], compute: Callable[..., Figures], peaks: Peaks
) -> dict[str, float]:
    paths = [model.source(space) for model in models]
    ours: dict[str, Figures] = {}
    theirs: dict[str, Figures] = {}

    def warm() -> None:
        for path in paths:
            access.warm(path)

    def ztfs() -> float:
        warm()
        arguments: list[str | Path] = [space.ztfs, command, "--json", *paths]
        with (
            Stopwatch() as watch,
            subprocess.Popen(arguments, stdout=subprocess.PIPE) as process,
            peaks.watching(process.pid),
        ):
            printed = json.loads(process.communicate()[0])
        ours.update({row["name"]: row for row in printed.get("tensors") or printed["changed"]})
        return watch.seconds

    def library() -> float:
        warm()
        with Stopwatch() as watch:
            files: list[Any] = [safe_open(path, "numpy") for path in paths]
            for name in files[0].keys():  # noqa: SIM118 (it is no dict)
                # NumPy sums float32 far faster, and better, than narrower floats.
                arrays = (file.get_tensor(name).astype(np.float32, copy=False).ravel() for file in files)
                theirs[name] = compute(*arrays)
        return watch.seconds

    seconds = contest(space, {"ztfs": ztfs, PEER: library})
    for name, want in theirs.items():
        got = [ours[name][key] for key in want]
        np.testing.assert_allclose(got, list(want.values()), rtol=2e-3, atol=1e-7, err_msg=name)
    return seconds


def stats(dtype: str, space: Workspace) -> Iterator[Row]:
    model, peaks = _model(space, dtype), Peaks()
    yield from speeds(_compare(space, "stats", [model], _stats, peaks), model.size, {PEER: "≥ 3"})
    yield from memory(peaks, "< 100")


def diff(dtype: str, space: Workspace) -> Iterator[Row]:
    model = _model(space, dtype)
    # The name seeds the values, so every tensor differs.
    models = [model, replace(model, name=f"{model.name}-changed")]
    return speeds(_compare(space, "diff", models, _errors, Peaks()), model.size, {PEER: "≥ 2"})


EXPERIMENTS: dict[str, Experiment] = {
    f"{work.__name__}/{dtype}": partial(work, dtype)
    for work in (stats, diff)
    for dtype in ("float32", "bfloat16")
}
