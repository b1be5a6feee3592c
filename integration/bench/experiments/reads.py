"""Reading and mapping large tensors, raw and compressed."""

from collections.abc import Iterator, Mapping
from functools import partial

from bench import access, models, servers
from bench.formats import FORMATS
from bench.libraries import load_ztensor
from bench.measure import Stopwatch, contest
from bench.results import Experiment, Row, cost, speeds
from bench.servers import Consumer, Server, State, trial
from bench.workspace import Workspace

SERVERS: dict[str, Server] = {
    "ztfs": servers.ztfs,
    "plain file": servers.plain,
    "no-work server": servers.no_work,
    "squashfuse_ll": servers.squashfuse,
    "ratarmount": servers.ratarmount,
}
FIRST_TARGETS = {"no-work server": "≥ 0.9", "squashfuse_ll": "> 1", "ratarmount": "> 1"}
# A peer without a target, which shows how much of a gap to a plain file is FUSE's own.
FUSE_LIMIT = {"no-work server": ""}
COLD_TARGETS = {"plain file": "≥ 0.8", "squashfuse_ll": "≥ 1.5", **FUSE_LIMIT}


def raw(consume: Consumer, state: State, targets: Mapping[str, str], space: Workspace) -> Iterator[Row]:
    model = models.large(space)
    trials = {name: trial(space, model, SERVERS[name], consume, state) for name in ("ztfs", *targets)}
    return speeds(contest(space, trials), model.size, targets)


def zstd(format_name: str, space: Workspace) -> Iterator[Row]:
    model = models.large(space)

    def library() -> float:
        container, want = FORMATS["zt-zstd"].container(space, model), model.digests(space)
        access.warm(container)
        with Stopwatch() as watch:
            arrays = load_ztensor(container, want)
        access.check_arrays(arrays, want)
        return watch.seconds

    trials = {
        "ztfs": trial(space, model, partial(servers.ztfs, format_name=format_name)),
        "squashfuse_ll with zstd": trial(space, model, partial(servers.squashfuse, codec="zstd")),
        "ztensor, seekable": library,
    }
    targets = {"squashfuse_ll with zstd": "≥ 1.2", "ztensor, seekable": "≥ 1"}
    return speeds(contest(space, trials), model.size, targets)


def ten_times_the_bytes(space: Workspace) -> Iterator[Row]:
    tenth = models.large(space, 1)
    whole = models.tenfold(tenth)
    trials = {"500 MB": trial(space, whole, servers.ztfs), "50 MB": trial(space, tenth, servers.ztfs)}
    yield cost(contest(space, trials), "500 MB", "50 MB", "≤ 12")


EXPERIMENTS: dict[str, Experiment] = {
    "read/first": partial(raw, access.read, "first", FIRST_TARGETS),
    "mmap/first": partial(raw, access.map_and_touch, "first", FIRST_TARGETS),
    "read/cold": partial(raw, access.read, "cold", COLD_TARGETS),
    "mmap/cold": partial(raw, access.map_and_touch, "cold", {"plain file": "", **FUSE_LIMIT}),
    "read/repeated": partial(raw, access.read, "repeated", {"plain file": "≥ 0.7", **FUSE_LIMIT}),
    "mmap/repeated": partial(raw, access.map_and_touch, "repeated", {"plain file": "≥ 0.9", **FUSE_LIMIT}),
    "zstd/seekable": partial(zstd, "zt-zstd"),
    "zstd/stream": partial(zstd, "zt1-zstd"),
    "tenfold/bytes/read": ten_times_the_bytes,
}
