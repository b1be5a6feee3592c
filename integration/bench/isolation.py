"""Runs an experiment in a process of its own, for libraries that patch others when they are imported."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

from bench.results import Experiment, Row
from bench.workspace import Workspace


def _run(experiment: Experiment, space: Workspace) -> list[Row]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Their banners must stay out of the table.
    # transformers and bitsandbytes, which peft imports, would otherwise fetch code from the Hub and run it.
    os.environ["USE_HUB_KERNELS"] = "NO"
    sys.modules["kernels"] = None  # type: ignore[assignment]
    return list(experiment(space))


def isolated(experiment: Experiment) -> Experiment:
    def run(space: Workspace) -> list[Row]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_run, experiment, space).result()

    return run
