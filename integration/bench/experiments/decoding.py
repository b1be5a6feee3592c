"""Text and compressed containers, against the tools that people use for them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from bench import access, libraries, models, mounts, writing
from bench.measure import Stopwatch, Trial, contest
from bench.results import Experiment, Row, cost
from bench.values import Array
from bench.workspace import Workspace, program, run


def _mount_and_read(space: Workspace, source: Path, want: dict[str, Array]) -> float:
    """Counts the mount too, since that checks a text file."""
    watch = Stopwatch()
    with ExitStack() as stack:
        with watch:
            root = stack.enter_context(mounts.ztfs(space, source))
            access.read(access.files(root, want))
        access.check_files(root, {name: access.digest(array) for name, array in want.items()})
    return watch.seconds


def _timed(work: Callable[[], object]) -> float:
    with Stopwatch() as watch:
        _kept = work()  # Freeing it is not timed.
    return watch.seconds


def matrix_market(order: str, space: Workspace) -> Iterator[Row]:
    side, random = 200_000, np.random.default_rng(0)
    cells = np.unique(random.integers(side**2, size=space.scaled(4_000_000)))
    if order == "shuffled":
        random.shuffle(cells)
    values, coords = random.standard_normal(len(cells)), np.stack(np.divmod(cells, side))
    matrix = scipy.sparse.coo_matrix((values, tuple(coords)), shape=(side, side))
    source = space.cached(f"{order}.mtx", lambda path: scipy.io.mmwrite(path, matrix))
    access.warm(source)
    trials = {
        "ztfs": partial(_mount_and_read, space, source, {"matrix@values": values, "matrix@coords": coords}),
        "scipy.io.mmread": partial(_timed, partial(scipy.io.mmread, source)),
    }
    yield cost(contest(space, trials), "ztfs", "scipy.io.mmread", "≤ 1")


def compressed_npz(space: Workspace) -> Iterator[Row]:
    arrays = models.large(space, 2).arrays(space)
    source = space.cached(
        "compressed.npz", lambda path: np.savez_compressed(path, allow_pickle=False, **arrays)
    )
    access.warm(source)
    trials = {
        "ztfs": partial(_mount_and_read, space, source, arrays),
        "NumPy": partial(_timed, partial(libraries.load_npz, source, arrays)),
    }
    yield cost(contest(space, trials), "ztfs", "NumPy", "≤ 0.8")


def write_zstd(space: Workspace) -> Iterator[Row]:
    model, peer = models.large(space, 5), "zstd -3 -T2 and sync"

    def zstd() -> float:
        with space.scratch() as scratch, Stopwatch() as watch:
            run(program("zstd"), "-3", "-T2", model.source(space), "-o", scratch / "copy.zst")
            run("sync", scratch / "copy.zst")
        return watch.seconds

    trials: dict[str, Trial] = {"ztfs": partial(writing.convert, space, model, "zt-zstd"), peer: zstd}
    yield cost(contest(space, trials), "ztfs", peer, "≤ 0.8")


EXPERIMENTS: dict[str, Experiment] = {
    "mtx/sorted": partial(matrix_market, "sorted"),
    "mtx/shuffled": partial(matrix_market, "shuffled"),
    "npz/compressed": compressed_npz,
    "write/zstd": write_zstd,
}
