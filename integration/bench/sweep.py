"""The sweep: a cross-section of workloads, data, formats, operations and cache states."""

import csv
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import access, models, mounts, servers, writing
from bench.formats import FORMATS
from bench.libraries import Arrays
from bench.measure import Stopwatch, Trial, contest
from bench.models import Digests, Model
from bench.workspace import Workspace

Record = dict[str, str]

WORKLOADS: dict[str, Callable[[Workspace], Model]] = {
    "large": partial(models.large, count=2),
    "mixed": models.mixed,
    "small": partial(models.small, count=3_000),
    "llama": models.llama,
    "matrix": lambda space: Model("matrix", [models.matrix(space, "matrix", 8_000_000, "float64")]),
}


class Cell(NamedTuple):
    workload: str = "large"
    data: str = "weights"
    format: str = "safetensors"
    operation: str = "load"
    state: servers.State = "first"

    @property
    def name(self) -> str:
        return "/".join(("sweep", *self))


_SHAPES = ("large", "mixed", "small", "llama")
_STATES: tuple[servers.State, ...] = ("cold", "first", "repeated")
_CELLS = [
    *(Cell(workload) for workload in _SHAPES),
    # safetensors cannot map into NumPy, and ztensor can.
    *(Cell(workload, format="zt", operation="mmap") for workload in _SHAPES),
    *(Cell(workload, operation="tenth") for workload in _SHAPES[1:]),
    *(Cell(workload, operation="write") for workload in _SHAPES[:3]),
    *(Cell(format=name, operation="write") for name in ("gguf", "zt", "zt-zstd", "tsar")),
    *(Cell(state=state) for state in _STATES),
    *(Cell(format="zt", operation="mmap", state=state) for state in _STATES),
    *(Cell("matrix" if name == "mtx" else "large", format=name) for name in FORMATS),
    *(Cell(data=data, format=name) for data in ("random", "mixed-dtype") for name in ("zt-zstd", "tsar")),
]
CELLS = {cell.name: cell for cell in _CELLS}
COLUMNS = [*Cell._fields, "reader", "bytes", "seconds"]


def _touched(arrays: Arrays) -> Arrays:
    for array in arrays.values():
        access.touch(array)
    return arrays


def _through_ztfs(space: Workspace, cell: Cell, container: Path, want: Digests) -> float:
    def load() -> Arrays:
        paths = dict(zip(want, access.files(root, want), strict=True))
        if cell.operation == "mmap":
            return _touched({name: access.mapped(path) for name, path in paths.items()})
        return {name: np.fromfile(path, np.uint8) for name, path in paths.items()}

    servers.prepare(container, cell.state)
    with ExitStack() as stack:
        # Mounting counts, as opening the file does for a library.
        with Stopwatch() as watch:
            root = stack.enter_context(mounts.ztfs(space, container))
        if cell.state == "repeated":
            load()
            watch = Stopwatch()
        return _time_and_check(watch, load, want)


def _through_library(cell: Cell, container: Path, load: Callable[[], Arrays], want: Digests) -> float:
    servers.prepare(container, cell.state)
    return _time_and_check(Stopwatch(), load, want)


def _time_and_check(watch: Stopwatch, load: Callable[[], Arrays], want: Digests) -> float:
    with watch:
        arrays = load()
    access.check_arrays(arrays, want)
    return watch.seconds


def _reads(space: Workspace, cell: Cell, model: Model, want: Digests) -> dict[str, Trial]:
    library = FORMATS[cell.format]
    container = library.container(space, model)
    trials: dict[str, Trial] = {"ztfs": partial(_through_ztfs, space, cell, container, want)}
    through_library = partial(_through_library, cell, container, want=want)
    if cell.operation == "mmap" and (map_all := library.map):
        trials["library"] = partial(through_library, lambda: _touched(map_all(container)))
    elif library.load:
        trials["library"] = partial(through_library, partial(library.load, container, want))
    return trials


def _writes(space: Workspace, cell: Cell, model: Model) -> dict[str, Trial]:
    trials: dict[str, Trial] = {"ztfs": partial(writing.convert, space, model, cell.format)}
    if FORMATS[cell.format].save:
        trials["library"] = partial(writing.load_and_save, space, model, cell.format)
    return trials


def measure(space: Workspace, cell: Cell) -> list[Record]:
    model = models.with_data(WORKLOADS[cell.workload](space), cell.data)
    chosen = model.tensors[:: 10 if cell.operation == "tenth" else 1]
    digests = model.digests(space)
    want = {tensor.name: digests[tensor.name] for tensor in chosen}
    trials = _writes(space, cell, model) if cell.operation == "write" else _reads(space, cell, model, want)
    size = sum(tensor.size for tensor in chosen)
    slow = cell.workload == "llama" and cell.operation != "tenth"
    return [
        dict(zip(COLUMNS, (*cell, reader, str(size), f"{seconds:.6f}"), strict=True))
        for reader, seconds in contest(
            space.for_slow_work() if slow else space, trials, warm_up=not slow
        ).items()
    ]


def load(path: Path) -> list[Record]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def merge(path: Path, cell: Cell, records: Iterable[Record]) -> None:
    """Replaces the records of one cell in the CSV, and keeps the order of CELLS."""
    by_cell: dict[tuple[str, ...], list[Record]] = {known: [] for known in CELLS.values()}
    for record in load(path):
        by_cell.get(tuple(record[field] for field in Cell._fields), []).append(record)
    by_cell[cell] = list(records)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(record for kept in by_cell.values() for record in kept)
