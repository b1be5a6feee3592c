"""The experiments behind the table of ratios, by the names that --only matches."""

from bench.experiments import (
    conversions,
    indexes,
    kernels,
    memory,
    reads,
    remote,
    runtimes,
    tsar_size,
    writes,
)
from bench.results import Experiment

EXPERIMENTS: dict[str, Experiment] = {
    **reads.EXPERIMENTS,
    **conversions.EXPERIMENTS,
    **kernels.EXPERIMENTS,
    **indexes.EXPERIMENTS,
    **writes.EXPERIMENTS,
    **tsar_size.EXPERIMENTS,
    **memory.EXPERIMENTS,
    **remote.EXPERIMENTS,
    **runtimes.EXPERIMENTS,
}
