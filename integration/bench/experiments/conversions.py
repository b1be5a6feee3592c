"""First reads through .as/, against a raw read of as many float32 values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gguf

from bench import access, mounts, servers
from bench.libraries import finish_gguf, map_gguf
from bench.measure import Stopwatch, Trial, contest
from bench.models import ROW, Model, Tensor
from bench.results import Experiment, Row, speeds
from bench.values import ggml_type, quantized
from bench.workspace import Workspace

NAME = "weight"
RAW = "raw float32 read"
FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
COMMON_GGML = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]
# gguf-py, which gives the expected values, has no q1_0, q2_0 or q8_k.
OTHER_GGML = [
    *("q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
]


def _model(space: Workspace, dtype: str, rows: int) -> Model:
    return Model(f"{dtype}-{rows}", [Tensor(NAME, (space.scaled(rows), ROW), dtype)])


def _compare(
    space: Workspace, raw: Model, trials: dict[str, Trial], targets: dict[str, str]
) -> Iterator[Row]:
    seconds = contest(space, {RAW: servers.trial(space, raw, servers.ztfs), **trials})
    return speeds(seconds, raw.size, targets)


def floats(source: str, target: str, space: Workspace) -> Iterator[Row]:
    rows = 1 << 15
    model = _model(space, source, rows)
    want = {NAME: access.digest(model.arrays(space)[NAME].astype(target))}
    served = replace(servers.ztfs(space, model), digests=want, view=f".as/{target}")
    return _compare(space, _model(space, "float32", rows), {"ztfs": served.time}, {RAW: "≥ 0.9"})


def blocks(source: str, rows: int, target: str, space: Workspace) -> Iterator[Row]:
    raw, kind = _model(space, "float32", rows), ggml_type(source)
    data, values = quantized(source, raw.size // 4)
    want = {NAME: access.digest(values)}
    del values

    def write(path: Path) -> None:
        writer = gguf.GGUFWriter(path, "bench")
        writer.add_tensor(NAME, data.reshape(space.scaled(rows), -1), raw_dtype=kind)
        finish_gguf(writer)

    def library() -> float:
        with Stopwatch() as watch:
            loaded = gguf.dequantize(map_gguf(container)[NAME], kind)
        access.check_arrays({NAME: loaded}, want)
        return watch.seconds

    container = space.cached(f"{source}-{rows}.gguf", write)
    served = servers.Served(container, partial(mounts.ztfs, space, container), want, ".as/float32")
    return _compare(space, raw, {"ztfs": served.time, "gguf-py": library}, {RAW: target, "gguf-py": "≥ 2"})


EXPERIMENTS: dict[str, Experiment] = {
    **{f"as/{name}/float32": partial(floats, name, "float32") for name in FLOATS},
    **{f"as/float32/{name}": partial(floats, "float32", name) for name in ("float16", "bfloat16")},
    **{f"as/{name}/float32": partial(blocks, name, 1 << 15, "≥ 0.9") for name in COMMON_GGML},
    # gguf-py is slow on these, so they get less data.
    **{f"as/{name}/float32": partial(blocks, name, 1 << 14, "≥ 0.6") for name in OTHER_GGML},
}
