"""Fixtures that run the real binary. $ZTFS names it; without that, it is built."""

import faulthandler
import os
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from minio import Minio

from bench import s3 as local_s3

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
def ztfs_on_path(ztfs, state_dir, monkeypatch):
    """Lets the Python package find the binary under test, and its own workers find the package."""
    monkeypatch.setenv("PATH", str(Path(ztfs("--version").args[0]).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "cmd/python"))
    monkeypatch.setenv("ZTFS_STATE_DIR", state_dir)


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


@pytest.fixture(scope="session")
def s3_address(tmp_path_factory):
    """The HOST:PORT of a MinIO."""
    if not shutil.which("minio"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("minio is not installed")
    with local_s3.serve(shutil.which("minio"), tmp_path_factory.mktemp("minio")) as address:
        yield address


@pytest.fixture
def s3(s3_address, monkeypatch, tmp_path):
    """A client of the MinIO. ztfs finds the same server, and none of the user's own settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in local_s3.environment(f"http://{s3_address}", tmp_path).items():
        monkeypatch.setenv(name, value)
    return Minio(s3_address, local_s3.KEY, local_s3.SECRET, secure=False, region="us-east-1")


class RangeHandler(BaseHTTPRequestHandler):
    """Serves the ranges of the files in its server's folder, and notes the length of each."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = self.server.folder / self.path.lstrip("/")
        if not path.is_file():
            self.send_error(404)
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as file:
            data = os.pread(file.fileno(), last + 1 - first, first)
        self.server.lengths.append(len(data))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(data) - 1}/{path.stat().st_size}")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class RangeServer(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def index_cost(ztfs, tmp_path):
    """index_cost(name) checks that a file of tmp_path reads alike over HTTP.

    It returns how many requests and bytes listing the file took.
    """

    def measure(name):
        url, flags = f"http://127.0.0.1:{server.server_port}/{name}", ["--disk-cache-size", 0]
        listing = ztfs("ls", url, *flags).stdout
        cost = len(server.lengths), sum(server.lengths)
        assert listing == ztfs("ls", tmp_path / name).stdout
        ztfs("diff", tmp_path / name, url, *flags)
        return cost

    with RangeServer(("127.0.0.1", 0), RangeHandler) as server:
        server.folder, server.lengths = tmp_path, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield measure
        server.shutdown()
