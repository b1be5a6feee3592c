"""A MinIO on loopback, for the tests and the benchmarks."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

KEY, SECRET, BUCKET = "ztfs-test", "ztfs-test-secret", "models"


@contextmanager
def serve(program: str | Path, home: Path) -> Iterator[str]:
    """Gives the HOST:PORT of a server that has one empty bucket."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(home)}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"}
    (home / "data" / BUCKET).mkdir(parents=True)
    command = [program, "server", "--quiet", "--address", address, home / "data"]
    with subprocess.Popen(command, env=settings) as process:
        try:
            _await(address)
            yield address
        finally:
            process.kill()


def _await(address: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        with suppress(OSError), direct.open(f"http://{address}/minio/health/cluster", timeout=5):
            return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start")


def environment(url: str, home: Path) -> dict[str, str]:
    """Returns the variables that lead ztfs to a server, and away from the user's own settings."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(home / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "credentials"),
        "XDG_CACHE_HOME": str(home / "cache"),
    }
