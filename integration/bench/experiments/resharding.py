"""From one S3 prefix to another, behind a slow link: ztfs alone, and with rclone down and up."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from bench import s3
from bench.experiments.remote import SLOW, Server, remote_model, slow_server
from bench.measure import Peaks, Stopwatch, contest
from bench.results import Experiment, Row, speeds
from bench.workspace import MIB, Workspace, program, run

SOURCE = f"{s3.BUCKET}/source/"
WORKERS = 4
RCLONE: dict[str, list[object]] = {
    "rclone": [],
    # As many connections as ztfs takes.
    "tuned rclone": [
        *("--transfers", 8, "--multi-thread-streams", 16, "--multi-thread-cutoff", "8M"),
        *("--multi-thread-chunk-size", "8M", "--s3-upload-cutoff", "5M", "--s3-upload-concurrency", 4),
    ],
}


@contextmanager
def _store(space: Workspace) -> Iterator[tuple[Server, list[str]]]:
    """Gives a slow store that has the model in two shards, and a command's prefix that leads to it."""
    model = remote_model(space)
    with space.scratch() as home, s3.serve(program("minio"), home) as address:

        def env(url: str) -> list[str]:
            unset = [f"--unset={name}" for name in os.environ if name.startswith("AWS_")]
            return ["env", *unset, *(f"{name}={value}" for name, value in s3.environment(url, home).items())]

        halves = ["--max-shard-size", model.size // 2]
        run(*env(f"http://{address}"), space.ztfs, "convert", model.source(space), f"s3://{SOURCE}", *halves)
        with slow_server(space, [*SLOW, "-proxy"], f"http://{address}") as server:
            yield server, env(server.url)


def _shards(space: Workspace) -> list[str]:
    return ["--max-shard-size", str(remote_model(space).size // 8)]


def reshard(space: Workspace) -> Iterator[Row]:
    peaks, outputs = Peaks(), (f"{s3.BUCKET}/out-{n}/" for n in count())
    with _store(space) as (server, env):

        def direct() -> float:
            dest = f"s3://{next(outputs)}"
            command = [*env, str(space.ztfs), "convert", f"s3://{SOURCE}", dest, *_shards(space)]
            with (
                Stopwatch() as watch,
                subprocess.Popen(command, stdout=subprocess.DEVNULL) as job,
                peaks.watching(job.pid),
            ):
                job.wait()
            run(*env, space.ztfs, "diff", remote_model(space).source(space), dest, "--disk-cache-size", 0)
            return watch.seconds

        def through_disk(flags: list[object]) -> float:
            settings = ["--s3-provider", "Minio", "--s3-env-auth", "--s3-endpoint", server.url]
            copy = [*env, program("rclone"), "copy", "--config", os.devnull, *settings, *flags]
            with space.scratch() as local, Stopwatch() as watch:
                run(*copy, f":s3:{SOURCE}", local / "in")
                run(space.ztfs, "convert", local / "in", f"{local}/out/", *_shards(space))
                run(*copy, local / "out", f":s3:{next(outputs)}")
            return watch.seconds

        trials = {"ztfs": direct} | {name: partial(through_disk, flags) for name, flags in RCLONE.items()}
        seconds = contest(space.for_slow_work(), trials, warm_up=False)
    yield from speeds(seconds, remote_model(space).size, dict.fromkeys(RCLONE, "≥ 2"))
    yield Row("peak memory (VmHWM), MiB", peaks.bytes["VmHWM"] / MIB, "< 400")


def share(space: Workspace) -> Iterator[Row]:
    with _store(space) as (server, env):
        for name, steps in {
            "as stored": [],
            "to float16": ["--dtype", "float16", "--allow", "overflow"],
        }.items():
            before, dest = server.sent(), f"s3://{s3.BUCKET}/share-{len(steps)}/"
            flags = [*_shards(space), *steps, "--share", f"1-of-{WORKERS}"]
            run(*env, space.ztfs, "convert", f"s3://{SOURCE}", dest, *flags)
            ratio = (server.sent() - before) / (remote_model(space).size / WORKERS)
            yield Row(f"bytes fetched by a worker / its share, {name}", ratio, "≤ 1.1")


EXPERIMENTS: dict[str, Experiment] = {"remote/reshard": reshard, "remote/worker": share}
