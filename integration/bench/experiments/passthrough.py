"""Files that the kernel serves by itself: an unchanged export, and what --preload has decoded."""

import filecmp
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import access, models, mounts, servers
from bench.measure import Stopwatch, contest
from bench.models import Model
from bench.results import Experiment, Row, speeds
from bench.servers import Consumer, Served, Server, State, trial
from bench.workspace import Workspace

PLAIN, USUAL = "plain file", "ztfs without --preload"


def export(consume: Consumer, state: State, target: str, space: Workspace) -> Iterator[Row]:
    model = models.large(space)
    source = model.source(space)

    def timed(*, mounted: bool) -> float:
        servers.prepare(source, state)
        with mounts.ztfs(space, source) if mounted else nullcontext() as root:
            path = Path(root, ".export/model.safetensors") if root else source
            with Stopwatch() as watch:
                consume([str(path)])
            if not filecmp.cmp(path, source, shallow=False):
                raise AssertionError(f"{path} differs from its source")
        return watch.seconds

    trials = {"ztfs": partial(timed, mounted=True), PLAIN: partial(timed, mounted=False)}
    return speeds(contest(space, trials), model.size, {PLAIN: target})


def _preloading(space: Workspace, model: Model) -> Served:
    served = servers.ztfs(space, model)
    return replace(served, mount=partial(mounts.ztfs, space, served.container, "--preload"))


def preload(consume: Consumer, state: State, peer: str, target: str, space: Workspace) -> Iterator[Row]:
    model = models.large(space)
    peers: dict[str, Server] = {PLAIN: servers.plain, USUAL: servers.ztfs}
    trials = {
        "ztfs": trial(space, model, _preloading, consume, state),
        peer: trial(space, model, peers[peer], consume, state),
    }
    return speeds(contest(space, trials), model.size, {peer: target})


EXPERIMENTS: dict[str, Experiment] = {
    "export/read/first": partial(export, access.read, "first", "≥ 0.9"),
    "export/mmap/first": partial(export, access.map_and_touch, "first", "≥ 0.9"),
    "export/read/cold": partial(export, access.read, "cold", ""),
    "export/mmap/cold": partial(export, access.map_and_touch, "cold", ""),
    "preload/read/first": partial(preload, access.read, "first", USUAL, "≥ 1.5"),
    "preload/read/repeated": partial(preload, access.read, "repeated", PLAIN, "≥ 0.9"),
    "preload/mmap/repeated": partial(preload, access.map_and_touch, "repeated", PLAIN, "≥ 0.9"),
}
