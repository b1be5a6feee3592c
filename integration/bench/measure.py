"""Times contenders in turn, and watches the memory of a process."""

import gc
import mmap
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from bench.workspace import Unavailable, Workspace, run, say

# A trial prepares, times and checks one run, and returns the seconds of the timed part.
Trial = Callable[[], float]


def _touch_free_memory(size: int = 3 << 30) -> None:
    """Uses and frees the memory that the next trial will be given.

    A virtual machine may hand idle memory back to its host. The contender that happened to
    use it next would then take several times as long as the others.
    """
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # Huge pages only make this quicker.
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


class Stopwatch:
    """Adds up the time spent within its `with` blocks."""

    seconds = 0.0

    def __enter__(self) -> Self:
        if not self.seconds:
            _touch_free_memory()
        gc.disable()
        self.seconds -= time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()
        gc.enable()


def contest(space: Workspace, trials: Mapping[str, Trial], *, warm_up: bool = True) -> dict[str, float]:
    """Returns the median of each trial that can run here. Trials of many seconds need no warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for turn in range(warm_up + space.rounds):
        # Alternate, so that no contender always runs in the wake of the same one.
        for name in list(samples)[:: -1 if turn % 2 else 1]:
            try:
                samples[name].append(trials[name]())
            except Unavailable as reason:
                say(f"  skipped {name}: {reason}")
                del samples[name]
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in samples.items()}


class Peaks:
    """The most memory, in bytes, that the watched processes held."""

    def __init__(self) -> None:
        # RssAnon is a process's own memory. VmHWM adds the page cache that it has mapped.
        self.bytes = {"RssAnon": 0, "VmHWM": 0}

    def _sample(self, pid: int) -> None:
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            key, _, value = line.partition(":")
            if key in self.bytes:
                self.bytes[key] = max(self.bytes[key], int(value.split()[0]) * 1024)

    @contextmanager
    def watching(self, pid: int) -> Iterator[None]:
        done = threading.Event()

        def poll() -> None:
            try:
                self._sample(pid)
                while not done.wait(0.01):
                    self._sample(pid)
                self._sample(pid)
            except (FileNotFoundError, ProcessLookupError):
                return  # The process has ended.

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def timed_output(command: Sequence[str | Path], output: str | Path, peaks: Peaks) -> float:
    """Times `command` with `output` as its last argument, until that file or folder is on the disk."""
    quiet = subprocess.DEVNULL
    with Stopwatch() as watch:
        with subprocess.Popen([*command, output], stdout=quiet, stderr=quiet) as job, peaks.watching(job.pid):
            if job.wait():
                raise RuntimeError(f"{command[:3]} exited with {job.returncode}")
        run("sync", output, *Path(output).rglob("*"))
    return watch.seconds
