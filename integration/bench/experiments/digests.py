"""What checking digests adds to a conversion: the same tensors, from formats with digests and without."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import access, models
from bench.formats import FORMATS
from bench.libraries import load_safetensors
from bench.measure import Peaks, contest, timed_output
from bench.results import Experiment, Row, cost
from bench.workspace import Workspace


def checked_conversion(space: Workspace) -> Iterator[Row]:
    model = models.large(space, 5)
    want = {name: access.digest(array.astype("float16")) for name, array in model.arrays(space).items()}

    def convert(source: Path) -> float:
        access.warm(source)
        with space.scratch() as scratch:
            copy = scratch / "copy.safetensors"
            seconds = timed_output([space.ztfs, "convert", "--dtype", "float16", source], copy, Peaks())
            access.check_arrays(load_safetensors(copy, want), want)
        return seconds

    plain, checked = "safetensors", ("zt", "pytorch", "npz")
    sources = {name: FORMATS[name].container(space, model) for name in (plain, *checked)}
    seconds = contest(space, {name: partial(convert, source) for name, source in sources.items()})
    for name in checked:
        if name in seconds:
            yield cost(seconds, name, plain, "≤ 1.1")


EXPERIMENTS: dict[str, Experiment] = {"write/digests": checked_conversion}
