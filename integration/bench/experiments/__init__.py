"""The experiments behind the table of ratios, by the names that --only matches."""

from bench.experiments import (
    containers,
    conversions,
    dequant,
    in_place,
    indexes,
    kernels,
    looking,
    memory,
    merging,
    passthrough,
    quantizing,
    reads,
    remote,
    runtimes,
    shards,
    tsar_size,
    unprivileged,
    writes,
)
from bench.results import Experiment

EXPERIMENTS: dict[str, Experiment] = {
    **reads.EXPERIMENTS,
    **passthrough.EXPERIMENTS,
    **unprivileged.EXPERIMENTS,
    **containers.EXPERIMENTS,
    **conversions.EXPERIMENTS,
    **dequant.EXPERIMENTS,
    **merging.EXPERIMENTS,
    **kernels.EXPERIMENTS,
    **indexes.EXPERIMENTS,
    **writes.EXPERIMENTS,
    **in_place.EXPERIMENTS,
    **shards.EXPERIMENTS,
    **tsar_size.EXPERIMENTS,
    **looking.EXPERIMENTS,
    **memory.EXPERIMENTS,
    **remote.EXPERIMENTS,
    **runtimes.EXPERIMENTS,
    **quantizing.EXPERIMENTS,
}
