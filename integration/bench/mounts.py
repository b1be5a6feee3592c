"""Mounts that are always unmounted again."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bench.measure import Stopwatch
from bench.workspace import Unavailable, Workspace, run

PATIENCE = 120  # seconds


def _is_mounted(root: Path) -> bool:
    """Reads the table of mounts, since stat fails on a mount whose server has died."""
    return f"/{root.name} " in Path("/proc/self/mounts").read_text()


@contextmanager
def _mount_point() -> Iterator[Path]:
    # Not within a scratch folder, whose removal would descend into a mount that failed to go.
    root = Path(tempfile.mkdtemp(prefix="ztfs-bench-"))
    try:
        yield root
    finally:
        if _is_mounted(root):
            # Lazily, because the traceback of an exception can keep a file mapped.
            run(*(["umount", "-l"] if os.geteuid() == 0 else ["fusermount3", "-uz"]), root)
        root.rmdir()


@contextmanager
def ztfs(
    space: Workspace, source: Path | str, *flags: object, unmounting: Stopwatch | None = None
) -> Iterator[Path]:
    """Leaving the block runs `ztfs umount`, which packs any changes; `unmounting` times that."""
    with _mount_point() as root:
        run(space.ztfs, "mount", source, root, *flags)
        yield root
        with unmounting or nullcontext():
            run(space.ztfs, "umount", root)


def daemon_of(space: Workspace, root: Path) -> int:
    [pid] = re.findall(rf"{root.name} \(.*process (\d+)", run(space.ztfs, "status"))
    return int(pid)


@contextmanager
def peer(command: Sequence[object], *, announces: bool = False) -> Iterator[Path]:
    """Runs a server that stays in the foreground and takes the mount point as its last argument."""
    server = None
    with tempfile.TemporaryFile("w+") as log:
        try:
            with _mount_point() as root:
                server = subprocess.Popen([*map(str, command), root], stdout=log, stderr=log)
                deadline = time.monotonic() + PATIENCE
                while not _is_mounted(root) or (announces and not os.fstat(log.fileno()).st_size):
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise Unavailable(f"it did not mount: {log.read().strip()[-300:]}")
                    time.sleep(0.005)
                root.stat()  # This waits until the server answers.
                yield root
        finally:
            if server:
                server.kill()
                server.wait()
