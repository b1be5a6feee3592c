"""Re-sharding a real model, against copying its weights and against transformers."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import access
from bench.hub import SMOLLM, download
from bench.measure import Peaks, contest, timed_output
from bench.results import Experiment, Row, cost, memory
from bench.workspace import Workspace, run

CP, LIBRARY = "cp and sync", "transformers' load, save and sync"
SHARD_SIZE = "60MB"
# It times itself, to leave out the many seconds that Python takes to import the library.
LOAD_AND_SAVE = """
import glob, subprocess, sys, time
from transformers import LlamaForCausalLM
source, size, copy = sys.argv[1:]
start = time.perf_counter()
LlamaForCausalLM.from_pretrained(source).save_pretrained(copy, max_shard_size=size)
subprocess.run(["sync", *glob.glob(copy + "/*")], check=True)
print(time.perf_counter() - start)
"""


def reshard(space: Workspace) -> Iterator[Row]:
    folder, ours = download(SMOLLM), Peaks()

    def trial(command: list[str | Path], peaks: Peaks) -> float:
        access.warm(folder / "model.safetensors")
        with space.scratch() as scratch:
            seconds = timed_output(command, f"{scratch}/copy/", peaks)
            if peaks is ours:
                run(space.ztfs, "diff", folder, scratch / "copy")
        return seconds

    def library() -> float:
        with space.scratch() as scratch:
            return float(run(sys.executable, "-c", LOAD_AND_SAVE, folder, SHARD_SIZE, scratch).split()[-1])

    seconds = contest(
        space,
        {
            "ztfs": partial(trial, [space.ztfs, "convert", "--max-shard-size", SHARD_SIZE, folder], ours),
            CP: partial(trial, ["cp", "-rL", folder], Peaks()),
        },
    )
    seconds |= contest(space.for_slow_work(), {LIBRARY: library}, warm_up=False)
    yield cost(seconds, "ztfs", CP, "≤ 1.2")
    yield cost(seconds, "ztfs", LIBRARY, "< 1")
    yield from memory(ours, "< 200")


EXPERIMENTS: dict[str, Experiment] = {"write/re-shard": reshard}
