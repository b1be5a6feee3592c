"""The main rows for a user who is not root, and so has neither passthrough nor a longer read-ahead."""

import ctypes
import multiprocessing
import os
import pwd
import stat
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import access
from bench.experiments import passthrough, reads, writes
from bench.results import Experiment, Row
from bench.workspace import Unavailable, Workspace, program, run

CLONE_NEWNS = 0x20000


def _become_nobody(space: Workspace, home: Path) -> Workspace:
    """Gives nobody a work folder at `home` and the usual /dev/fuse, in a mount namespace of this process."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise Unavailable(f"there is no mount namespace to be had: {os.strerror(ctypes.get_errno())}")
    run("mount", "--make-rprivate", "/")
    run("mount", "-t", "tmpfs", "none", home)
    os.mknod(home / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    os.chmod(home / "fuse", 0o666)
    run("mount", "--bind", home / "fuse", "/dev/fuse")

    nobody, folder = pwd.getpwnam("nobody"), space.folder / "nobody"
    folder.mkdir(exist_ok=True)
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    run("install", "-m", "755", space.ztfs, folder / "ztfs")
    run("mount", "--bind", folder, home)
    os.chdir(home)
    os.environ["ZTFS_STATE_DIR"] = str(home)
    os.setgroups([])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)
    return replace(space, ztfs=home / "ztfs", folder=home)


def _as_nobody(experiment: Experiment, space: Workspace, home: Path) -> list[Row]:
    return list(experiment(_become_nobody(space, home)))


def as_user(experiment: Experiment, space: Workspace) -> list[Row]:
    """The targets are for root, so these rows have none."""
    rows: Iterable[Row]
    if os.geteuid():
        rows = experiment(space)
    else:
        program("fusermount3")
        with (
            tempfile.TemporaryDirectory(prefix="ztfs-bench-") as home,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child,
        ):
            rows = child.submit(_as_nobody, experiment, space, Path(home)).result()
    return [replace(row, target="") for row in rows]


PLAIN = {"plain file": ""}
MAIN_ROWS: dict[str, Experiment] = {
    "read/first": partial(reads.raw, access.read, "first", PLAIN),
    "mmap/first": partial(reads.raw, access.map_and_touch, "first", PLAIN),
    "read/cold": partial(reads.raw, access.read, "cold", PLAIN),
    "read/repeated": partial(reads.raw, access.read, "repeated", PLAIN),
    "export/read/first": passthrough.EXPERIMENTS["export/read/first"],
    "write/between-mounts": writes.EXPERIMENTS["write/between-mounts"],
}
EXPERIMENTS: dict[str, Experiment] = {
    f"user/{name}": partial(as_user, row) for name, row in MAIN_ROWS.items()
}
