"""A model behind a slow server on loopback, read through ztfs and through a tuned `rclone mount`."""

import http.client
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import access, mounts
from bench.measure import Peaks, Stopwatch, contest
from bench.models import Model, matrix
from bench.results import Experiment, Row, speeds
from bench.workspace import MIB, Unavailable, Workspace, go_program, program

FILE = "model.safetensors"
LATENCY, CONNECTION_SPEED = "30ms", 25e6
SLOW = ["-latency", LATENCY, "-speed", CONNECTION_SPEED]
CACHE_MIB = 64
RANKS = THREADS = 4

# rclone's manual advises these streams for S3. Each kind of work is given the settings that suit it best.
STREAMS = ["--vfs-read-chunk-streams", 16, "--vfs-read-chunk-size", "4M"]
STREAMS_AND_CACHE = [*STREAMS, "--vfs-cache-mode", "full"]


@dataclass(frozen=True)
class Server:
    url: str

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.url.removeprefix("http://")))

    def sent(self) -> int:
        """Returns the bytes of files sent so far, once requests that are under way have ended."""
        counts = [-2, -1]
        with self.connect() as connection:
            while counts[-1] != counts[-2]:
                time.sleep(0.1)
                connection.request("GET", "/sent")
                counts.append(int(connection.getresponse().read()))
        return counts[-1]

    def get(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetches each (start, length) in turn on one connection, into one buffer."""
        buffer = bytearray(MIB)
        with self.connect() as connection:
            for start, length in ranges:
                connection.request(
                    "GET", f"/{FILE}", headers={"Range": f"bytes={start}-{start + length - 1}"}
                )
                response = connection.getresponse()
                while response.readinto(buffer):
                    pass


def remote_model(space: Workspace) -> Model:
    return Model("remote", [matrix(space, f"layer.{i:02}", 16 * MIB) for i in range(32)], "random")


@contextmanager
def slow_server(space: Workspace, flags: Sequence[object], served: object) -> Iterator[Server]:
    command = map(str, [go_program(space, "slowserver"), *flags, served])
    with subprocess.Popen(list(command), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(process.stdout.readline().strip())
        finally:
            process.kill()


def _serve(space: Workspace, flags: Sequence[object]) -> AbstractContextManager[Server]:
    source = remote_model(space).source(space)
    access.warm(source)
    return slow_server(space, flags, source.parent)


@contextmanager
def _ztfs(space: Workspace, server: Server, *flags: object) -> Iterator[Path]:
    """Mounts with an empty disk cache."""
    with (
        space.scratch() as kept,
        mounts.ztfs(space, f"{server.url}/{FILE}", "--cache-dir", kept, *flags) as root,
    ):
        yield root


@contextmanager
def _rclone(space: Workspace, server: Server, *flags: object) -> Iterator[Path]:
    with space.scratch() as kept:
        command = ["env", "AWS_EC2_METADATA_DISABLED=true", program("rclone"), "mount", "--read-only"]
        settings = ["--config", os.devnull, "--cache-dir", kept, "--http-url", server.url]
        with mounts.peer([*command, *settings, *flags, ":http:"]) as root:
            yield root


def _rows(space: Workspace, seconds: dict[str, float], target: str) -> Iterator[Row]:
    size = remote_model(space).size
    for name, taken in seconds.items():
        multiple, detail = size / taken / CONNECTION_SPEED, f"{size / taken / 1e6:.0f} MB/s"
        yield Row(f"speed of {name} / one connection", multiple, "" if name == "rclone" else target, detail)


def _timed(mount: Callable[[], AbstractContextManager[Path]], consume: Callable[[Path], object]) -> float:
    with mount() as root, Stopwatch() as watch:
        consume(root)
    return watch.seconds


def _read_tensors(space: Workspace, server: Server, *flags: object, peaks: Peaks | None = None) -> float:
    digests = remote_model(space).digests(space)
    with _ztfs(space, server, *flags) as root, (peaks or Peaks()).watching(mounts.daemon_of(space, root)):
        with Stopwatch() as watch:
            access.read(access.files(root, digests))
        access.check_files(root, digests)
    return watch.seconds


def forward(space: Workspace) -> Iterator[Row]:
    peaks, small = Peaks(), f"ztfs --cache-size {CACHE_MIB}MiB"
    with _serve(space, SLOW) as server:
        ours, theirs = partial(_ztfs, space, server), partial(_rclone, space, server, *STREAMS)
        trials: dict[str, Callable[[], float]] = {
            "ztfs": partial(_read_tensors, space, server),
            "ztfs .export/": partial(_timed, ours, lambda root: access.read([f"{root}/.export/{FILE}"])),
            small: partial(_read_tensors, space, server, "--cache-size", f"{CACHE_MIB}MiB", peaks=peaks),
            "rclone": partial(_timed, theirs, lambda root: access.read([f"{root}/{FILE}"])),
        }
        yield from _rows(space, contest(space.for_slow_work(), trials, warm_up=False), "≥ 12")
    yield Row(f"peak memory of {small} (VmHWM), MiB", peaks.bytes["VmHWM"] / MIB, f"< {CACHE_MIB + 100}")


def _touch_far_apart(path: Path) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(access.touch, np.array_split(access.mapped(path), THREADS)))


def threads(space: Workspace) -> Iterator[Row]:
    with _serve(space, SLOW) as server:
        ours, theirs = partial(_ztfs, space, server), partial(_rclone, space, server, *STREAMS_AND_CACHE)
        trials: dict[str, Callable[[], float]] = {
            "ztfs": partial(_timed, ours, lambda root: _touch_far_apart(root / ".export" / FILE)),
            "rclone": partial(_timed, theirs, lambda root: _touch_far_apart(root / FILE)),
        }
        yield from _rows(space, contest(space.for_slow_work(), trials, warm_up=False), "≥ 8")


def _read_shares(space: Workspace, root: Path) -> None:
    """Reads the second quarter of each tensor from the container itself."""
    model = remote_model(space)
    with open(root / FILE, "rb", buffering=0) as file:
        start = model.source(space).stat().st_size - model.size
        for tensor in model.tensors:
            os.pread(file.fileno(), tensor.size // RANKS, start + tensor.size // RANKS)
            start += tensor.size


def fetched(space: Workspace) -> Iterator[Row]:
    model, rank = remote_model(space), f".rank/1-of-{RANKS}"
    digests, share = model.digests(space), model.size / RANKS
    with _serve(space, SLOW) as server:

        def cost(mount: AbstractContextManager[Path], consume: Callable[[Path], object]) -> int:
            before = server.sent()
            with mount as root:
                consume(root)
            return server.sent() - before

        yield Row("MiB fetched to list", cost(_ztfs(space, server), os.listdir) / MIB, "< 2")
        readers: dict[str, Callable[[Path], None]] = {
            "files": lambda root: access.read(access.files(root / rank, digests)),
            ".export/": lambda root: access.map_and_touch([f"{root}/{rank}/.export/{FILE}"]),
        }
        for name, read in readers.items():
            yield Row(
                f"bytes fetched by a rank's {name} / its share",
                cost(_ztfs(space, server), read) / share,
                "≤ 1.25",
            )
        with space.scratch() as kept:
            for _ in range(2):
                mount = mounts.ztfs(space, f"{server.url}/{FILE}", "--cache-dir", kept)
                again = cost(mount, partial(access.check_files, want=digests))
        yield Row("bytes fetched by a second mount", again, "≤ 1", "the one byte that shows the version")
        with suppress(Unavailable):
            theirs = cost(_rclone(space, server), partial(_read_shares, space))
            yield Row("bytes fetched by rclone for a rank / its share", theirs / share)


def uncapped(space: Workspace) -> Iterator[Row]:
    size, part, connections = remote_model(space).size, 8 * MIB, 16

    def plain(server: Server) -> float:
        ranges = [(start, min(part, size - start)) for start in range(0, size, part)]
        with ThreadPoolExecutor(connections) as pool, Stopwatch() as watch:
            list(pool.map(server.get, [ranges[i::connections] for i in range(connections)]))
        return watch.seconds

    for name, flags in {f"{LATENCY} away": ["-latency", LATENCY], "on loopback": []}.items():
        with _serve(space, flags) as server:
            peer = f"{connections} plain GETs, {name}"
            trials = {"ztfs": partial(_read_tensors, space, server), peer: partial(plain, server)}
            mounted = {f"rclone mount, {name}": [], f"rclone mount with streams, {name}": STREAMS}
            for label, settings in mounted.items():
                theirs = partial(_rclone, space, server, *settings)
                trials[label] = partial(_timed, theirs, lambda root: access.read([f"{root}/{FILE}"]))
            targets = {peer: "≥ 0.8"} | dict.fromkeys(mounted, "≥ 1")
            yield from speeds(contest(space, trials, warm_up=False), size, targets)


EXPERIMENTS: dict[str, Experiment] = {
    "remote/forward": forward,
    "remote/mmap-threads": threads,
    "remote/bytes-fetched": fetched,
    "remote/uncapped": uncapped,
}
