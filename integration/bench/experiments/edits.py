"""dd and numpy.memmap on a mount, against the same on a plain file."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench import access, models, mounts
from bench.measure import Stopwatch, contest
from bench.models import Model
from bench.results import Experiment, Row, cost
from bench.values import Array
from bench.workspace import MIB, Workspace, run

PLAIN = "plain file"
# An edit gives a file the float32 values of another, and ends with them on the disk.
Edit = Callable[[Path, Path], object]


def _embedding(space: Workspace, dtype: str) -> Model:
    """Has the shape of gpt2's."""
    return Model(f"embedding-{dtype}", [models.Tensor("w", (space.scaled(50_257), 768), dtype)])


def by_dd(target: Path, values: Path) -> None:
    run("dd", f"if={values}", f"of={target}", "bs=4k", "conv=notrunc,fsync")


def by_memmap(target: Path, values: Path) -> None:
    mapped = np.memmap(target, np.float32, "r+")
    mapped[:] = np.memmap(values, np.float32, "r")
    mapped.flush()


def against_a_plain_file(edit: Edit, dtype: str, target: str, space: Workspace) -> Iterator[Row]:
    model = _embedding(space, dtype)
    old: Array = model.arrays(space)["w"].astype(np.float32)
    new = -old

    def plain() -> float:
        old.tofile(scratch / "plain")
        run("sync", scratch / "plain")
        with Stopwatch() as watch:
            edit(scratch / "plain", scratch / "values")
        return watch.seconds

    def mounted() -> float:
        copy = Path(shutil.copy(model.source(space), scratch))
        run("sync", copy)
        with mounts.ztfs(space, copy, "--rw") as root:
            with Stopwatch() as watch:
                edit(root / ("w.bin" if dtype == "float32" else ".as/float32/w.bin"), scratch / "values")
            access.check_files(root, {"w": access.digest(new.astype(dtype))})
        return watch.seconds

    with space.scratch() as scratch:
        new.tofile(scratch / "values")
        yield cost(contest(space, {"ztfs": mounted, PLAIN: plain}), "ztfs", PLAIN, target)


def _bytes_sent(pid: int) -> int:
    counts = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counts["wchar"])


def scattered_rows(space: Workspace) -> Iterator[Row]:
    model = _embedding(space, "float32")
    want = model.arrays(space)["w"]
    rows = np.random.default_rng(0).integers(len(want), size=100)
    with mounts.ztfs(space, model.source(space)) as root:
        daemon = mounts.daemon_of(space, root)
        before = _bytes_sent(daemon)
        np.testing.assert_array_equal(
            np.memmap(root / "w.bin", np.float32, "r", shape=want.shape)[rows], want[rows]
        )
        yield Row("MiB through the daemon for 100 rows", (_bytes_sent(daemon) - before) / MIB, "≤ 15")


def cached_twice(space: Workspace) -> Iterator[Row]:
    model = models.large(space)
    source = model.source(space)
    access.evict(source)
    with mounts.ztfs(space, source) as root:
        access.check_files(root, model.digests(space))
        yield Row(
            "share of the source left in the page cache", access.resident_share(os.fspath(source)), "≤ 0.1"
        )


EXPERIMENTS: dict[str, Experiment] = {
    "edit/dd-4k": partial(against_a_plain_file, by_dd, "float32", "≤ 2"),
    "edit/memmap": partial(against_a_plain_file, by_memmap, "float32", "≤ 1.5"),
    "edit/memmap-as-float32": partial(against_a_plain_file, by_memmap, "bfloat16", "≤ 2.5"),
    "mmap/scattered-rows": scattered_rows,
    "read/cached-twice": cached_twice,
}
