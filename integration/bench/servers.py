"""Whatever can show a model as a folder of NAME.bin files, and a timed read from it."""

import tarfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from bench import access, mounts
from bench.formats import FORMATS
from bench.measure import Stopwatch
from bench.models import Digests, Model
from bench.workspace import Workspace, go_program, program, run

# Cold has nothing in the page cache, first has the container, and repeated has the mounted files too.
State = Literal["cold", "first", "repeated"]
Consumer = Callable[[Sequence[str]], None]

NO_WORK_BYTE = 0x5A


@dataclass(frozen=True)
class Served:
    container: Path
    mount: Callable[[], AbstractContextManager[Path]]
    digests: Digests
    view: str = "."

    def time(self, consume: Consumer = access.read, state: State = "first") -> float:
        """Times one pass over the files of a fresh mount."""
        prepare(self.container, state)
        with self.mount() as root:
            paths = access.files(root / self.view, self.digests)
            if state == "repeated":
                consume(paths)
            with Stopwatch() as watch:
                consume(paths)
            access.check_files(root / self.view, self.digests)
        return watch.seconds


Server = Callable[[Workspace, Model], Served]


def prepare(container: Path, state: State) -> None:
    (access.evict if state == "cold" else access.warm)(container)


def trial(
    space: Workspace, model: Model, server: Server, consume: Consumer = access.read, state: State = "first"
) -> Callable[[], float]:
    return lambda: server(space, model).time(consume, state)


def ztfs(space: Workspace, model: Model, format_name: str = "safetensors") -> Served:
    container = FORMATS[format_name].container(space, model)
    return Served(container, partial(mounts.ztfs, space, container), model.digests(space))


def _plain_files(space: Workspace, model: Model) -> Path:
    def write(folder: Path) -> None:
        folder.mkdir()
        for name, array in model.arrays(space).items():
            (folder / f"{name}.bin").write_bytes(access.bytes_of(array).data)

    return space.cached(f"{model.name}.files", write)


def plain(space: Workspace, model: Model) -> Served:
    folder = _plain_files(space, model)
    return Served(folder, lambda: nullcontext(folder), model.digests(space))


@cache
def _constant_digest(size: int) -> int:
    return access.digest(np.full(size, NO_WORK_BYTE, np.uint8))


def no_work(space: Workspace, model: Model) -> Served:
    folder = _plain_files(space, model)
    mount = partial(mounts.peer, [go_program(space, "nowork"), folder], announces=True)
    return Served(folder, mount, {tensor.name: _constant_digest(tensor.size) for tensor in model.tensors})


def squashfuse(space: Workspace, model: Model, codec: Literal["raw", "zstd"] = "raw") -> Served:
    server, maker = program("squashfuse_ll"), program("mksquashfs")
    # Level 3 is the one that ztfs and ztensor write.
    flags = {"raw": "-noI -noD -noF -noX", "zstd": "-comp zstd -Xcompression-level 3"}[codec].split()
    image = space.cached(
        f"{model.name}.{codec}.squashfs", lambda path: run(maker, _plain_files(space, model), path, *flags)
    )
    return Served(image, partial(mounts.peer, [server, "-f", image]), model.digests(space))


def ratarmount(space: Workspace, model: Model) -> Served:
    def write(path: Path) -> None:
        with tarfile.open(path, "w") as archive:
            for file in sorted(_plain_files(space, model).iterdir()):
                archive.add(file, file.name)

    server = program("ratarmount")
    archive = space.cached(f"{model.name}.tar", write)
    return Served(archive, partial(mounts.peer, [server, "-f", archive]), model.digests(space))
