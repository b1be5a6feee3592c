"""What every experiment shares: the binary, the scale, and a folder of inputs that are made once."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
MIB = 1 << 20
GIB = 1 << 30


class Unavailable(Exception):
    """This machine lacks something that a measurement needs."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, check=False)
    if done.returncode:
        words = " ".join(map(str, command[:8]))
        raise RuntimeError(f"`{words}` exited with {done.returncode}: {done.stderr or done.stdout}")
    return done.stdout


def program(name: str) -> Path:
    """Finds a program beside this Python, where pip puts it, or on PATH."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if not found:
        raise Unavailable(f"{name} is not installed")
    return Path(found)


@dataclass(frozen=True)
class Workspace:
    ztfs: Path
    folder: Path
    scale: float
    rounds: int

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def for_slow_work(self) -> "Workspace":
        """Has a third of the rounds, for passes that take many seconds each."""
        return replace(self, rounds=max(1, self.rounds // 3))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="scratch-") as folder:
            yield Path(folder)

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """Returns the input of this name. One that is missing is made, and appears whole or not at all."""
        path = self.folder / name
        if not path.exists():
            with self.scratch() as scratch:
                make(scratch / name)
                # Otherwise the kernel writes it back during a measurement.
                run("sync", "--file-system", scratch)
                os.rename(scratch / name, path)
        return path


@cache
def go_program(space: Workspace, name: str) -> Path:
    """Builds one of the benchmark's own programs."""
    run(program("go"), "build", "-o", space.folder / name, f"./integration/bench/{name}", cwd=REPOSITORY)
    return space.folder / name
