"""Fixtures that run the real binary. $ZTFS names it; without that, it is built."""

import faulthandler
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

DEADLINE = 300  # seconds, for each command and for each test


@pytest.fixture(scope="session")
def state_dir():
    """Where the daemons keep their sockets, whose paths must be short."""
    with tempfile.TemporaryDirectory(prefix="ztfs-state-") as path:
        yield path


@pytest.fixture(scope="session")
def ztfs(state_dir, tmp_path_factory):
    """ztfs(*args, check=True, text=True) runs a command and returns its CompletedProcess."""
    binary = os.environ.get("ZTFS")
    if not binary:
        binary = tmp_path_factory.mktemp("bin") / "ztfs"
        subprocess.run(["go", "build", "-o", binary, "./cmd/ztfs"], cwd=Path(__file__).parents[1], check=True)

    def run(*args, check=True, text=True):
        command = [os.path.abspath(binary), *map(str, args)]
        environment = {**os.environ, "ZTFS_STATE_DIR": state_dir}
        done = subprocess.run(
            command, check=False, capture_output=True, text=text, timeout=DEADLINE, env=environment
        )
        assert not check or done.returncode == 0, f"{command} exited {done.returncode}: {done.stderr}"
        return done

    return run


@pytest.fixture
def mount_points(ztfs):
    """A list of the folders that the test mounts on. Any that it leaves is unmounted, unpacked."""
    as_root = os.geteuid() == 0
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not (as_root or shutil.which("fusermount3")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("FUSE is not available")
    roots = []
    # A read that hangs in the kernel answers to no Python exception, only to the end of the process.
    faulthandler.dump_traceback_later(DEADLINE, exit=True)
    yield roots
    faulthandler.cancel_dump_traceback_later()
    for root in reversed(roots):
        if "busy" in ztfs("umount", "--discard", root, check=False).stderr:
            # An array of the test is still mapped; the daemon ends when that is collected.
            subprocess.run(["umount", "-l", root] if as_root else ["fusermount3", "-uz", root], check=True)


@pytest.fixture
def mount(ztfs, mount_points, tmp_path_factory):
    """mount(source, *flags) returns a new mount."""

    def start(source, *flags):
        mount_points.append(tmp_path_factory.mktemp("mount"))
        ztfs("mount", source, mount_points[-1], *flags)
        return mount_points[-1]

    return start
