"""The recipe for many machines: four torchrun workers on loopback, and a real MinIO."""

import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import safetensors.numpy

from bench.s3 import BUCKET

MIB = 1 << 20
WORKERS, DOOMED = 4, 2

# Each worker notes its process, and one is given the link that stalls.
WORKER = f"""
echo $$ > "$RANK.pid"
[ "$RANK" != {DOOMED} ] || export AWS_ENDPOINT_URL="$STALLING"
exec "$@" --share "$RANK-of-$WORLD_SIZE"
"""


@contextmanager
def stalling_link(address, allowance):
    """Gives the URL of a relay to address, and an event: it has passed on allowance bytes, and takes no more."""
    stalled, left = threading.Event(), [allowance]

    def relay(source, target, counted):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                left[0] -= counted * len(data)
                if counted and left[0] < 0:
                    stalled.set()
                else:
                    target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(address.split(":")) as server:
                threading.Thread(target=relay, args=(server, self.request, False), daemon=True).start()
                relay(self.request, server, True)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{link.server_address[1]}", stalled
        finally:
            link.shutdown()


def test_four_workers_one_killed_and_a_resume(ztfs, s3, s3_address, tmp_path):
    random = np.random.default_rng(0)
    arrays = {f"layer.{i}": random.standard_normal((3 << 10, 1024), np.float32) for i in range(16)}
    local = tmp_path / "source"
    local.mkdir()
    safetensors.numpy.save_file(arrays, local / "model.safetensors")
    (local / "config.json").write_text('{"dtype": "float32"}')
    source, dest = f"s3://{BUCKET}/workers/source/", f"s3://{BUCKET}/workers/dest/"
    flags = ["--dtype", "bfloat16", "--max-shard-size", "6MiB"]
    ztfs("convert", local, source)
    binary = ztfs("--version").args[0]

    def written():
        found = s3.list_objects(BUCKET, "workers/dest/", recursive=True)
        return {item.object_name.removeprefix("workers/dest/"): item for item in found}

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    command = [*torchrun, "--nproc-per-node", str(WORKERS), "--no-python", "sh", "worker.sh"]
    (tmp_path / "worker.sh").write_text(WORKER)
    with (
        stalling_link(s3_address, 16 * MIB) as (url, stalled),
        subprocess.Popen(
            [*command, binary, "convert", source, dest, *flags],
            cwd=tmp_path,
            env=os.environ | {"STALLING": url},
        ) as job,
    ):
        try:
            assert stalled.wait(200)
            for _ in range(600):  # torchrun ends all workers with the first, so let the others finish.
                if len(written()) >= len(arrays) * (WORKERS - 1) // WORKERS:
                    break
                time.sleep(0.1)
            os.kill(int((tmp_path / f"{DOOMED}.pid").read_text()), signal.SIGKILL)
            assert job.wait(60) != 0
        finally:
            job.terminate()

    before = written()
    assert 0 < len(before) < len(arrays)
    assert all("-of-" in name for name in before)
    assert f"{len(before)} kept" in ztfs("convert", source, dest, *flags, "--resume").stdout

    ztfs("convert", local, f"{tmp_path}/want/", *flags)
    after = written()
    assert sorted(after) == sorted(os.listdir(tmp_path / "want"))
    for name, item in after.items():
        assert s3.get_object(BUCKET, item.object_name).data == (tmp_path / "want" / name).read_bytes(), name
        assert name not in before or item.last_modified == before[name].last_modified
        assert not s3._list_multipart_uploads(BUCKET, prefix=item.object_name).uploads
