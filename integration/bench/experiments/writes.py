"""Converting, packing and copying between mounts, against cp and the safetensors library."""

from collections.abc import Callable, Iterator
from functools import partial

from bench import models, writing
from bench.measure import contest
from bench.models import Model
from bench.results import Experiment, Row, cost
from bench.workspace import Workspace

CP, LIBRARY = "cp and sync", "safetensors' load, save and sync"
PEERS = {CP: writing.cp, LIBRARY: writing.load_and_save}
PACK_TARGETS = {CP: "≤ 1.2", LIBRARY: "< 1"}


def against_peers(
    write: Callable[[Workspace, Model], float], targets: dict[str, str], space: Workspace
) -> list[Row]:
    model = models.large(space, 5)
    trials = {"ztfs": partial(write, space, model)}
    trials |= {peer: partial(PEERS[peer], space, model) for peer in targets}
    seconds = contest(space, trials)
    return [cost(seconds, "ztfs", peer, target) for peer, target in targets.items()]


def _growth(space: Workspace, pair: dict[str, Model]) -> Iterator[Row]:
    trials = {name: partial(writing.convert, space, model) for name, model in pair.items()}
    whole, tenth = pair
    yield cost(contest(space, trials), whole, tenth, "≤ 12")


def ten_times_the_bytes(space: Workspace) -> Iterator[Row]:
    tenth = models.large(space, 1)
    return _growth(space, {"500 MB": models.tenfold(tenth), "50 MB": tenth})


def ten_times_the_tensors(space: Workspace) -> Iterator[Row]:
    return _growth(space, {f"{count:,}": models.small(space, count) for count in (50_000, 5_000)})


EXPERIMENTS: dict[str, Experiment] = {
    "write/convert": partial(against_peers, writing.convert, PACK_TARGETS),
    "write/edit-and-pack": partial(against_peers, writing.edit_and_pack, PACK_TARGETS),
    "write/between-mounts": partial(against_peers, writing.copy_between_mounts, {CP: "≤ 2"}),
    "tenfold/bytes/convert": ten_times_the_bytes,
    "tenfold/tensors/convert": ten_times_the_tensors,
}
