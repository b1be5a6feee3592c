"""Small edits of a 2 GiB model with --in-place, against cp of that model."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import access, models, mounts, writing
from bench.libraries import load_safetensors
from bench.measure import Stopwatch, contest
from bench.models import Model, Tensor
from bench.results import Experiment, Row, cost
from bench.workspace import MIB, Workspace, run

CP = "cp and sync"
SMALL = Tensor("norm", (4096,))


def _set_key(space: Workspace, file: Path, growth: int) -> float:
    """Makes a key longer by `growth`, or with 0 just different."""
    old = run(space.ztfs, "meta", "get", "--raw", file, "note")
    value = old.swapcase() + "x" * growth
    with Stopwatch() as watch:
        run(space.ztfs, "meta", "set", "--in-place", file, "note", value)
    assert run(space.ztfs, "meta", "get", "--raw", file, "note") == value
    return watch.seconds


def _set_tensor(space: Workspace, file: Path) -> float:
    """Inverts every bit of the small tensor. The time is that of the write and of the unmount."""
    watch = Stopwatch()
    with mounts.ztfs(space, file, "--rw", "--in-place", unmounting=watch) as root:
        data = bytes(byte ^ 0xFF for byte in (root / f"{SMALL.name}.bin").read_bytes())
        with watch:
            (root / f"{SMALL.name}.bin").write_bytes(data)
    assert load_safetensors(file, [SMALL.name])[SMALL.name].tobytes() == data
    return watch.seconds


def small_edits(space: Workspace) -> Iterator[Row]:
    model = Model("2GiB", [SMALL, *(models.matrix(space, f"layer.{i}", 128 * MIB) for i in range(16))])
    edits: dict[str, Callable[[Workspace, Path], float]] = {
        "one key": partial(_set_key, growth=0),
        "a key that outgrows the header": partial(_set_key, growth=5000),
        "one small tensor": _set_tensor,
    }
    with space.scratch() as scratch:
        file = Path(shutil.copy(model.source(space), scratch))
        run(space.ztfs, "meta", "set", "--in-place", file, "note", "first")

        def on_cached_file(edit: Callable[[Workspace, Path], float]) -> float:
            access.warm(file)  # A shift has to drop the cached pages, which is most of its cost.
            return edit(space, file)

        trials = {name: partial(on_cached_file, edit) for name, edit in edits.items()}
        seconds = contest(space.for_slow_work(), {**trials, CP: partial(writing.cp, space, model)})
        kept = {name: digest for name, digest in model.digests(space).items() if name != SMALL.name}
        access.check_arrays(load_safetensors(file, kept), kept)
    for name in edits:
        yield cost(seconds, name, CP, "≤ 0.05")


EXPERIMENTS: dict[str, Experiment] = {"write/in-place": small_edits}
