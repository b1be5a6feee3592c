"""Reads files of the tree from `ztfs serve`."""

import io
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ztfs._command import Error

# A thread asks for this much at a time.
_LEAST, _MOST = 4 << 20, 16 << 20


class Missing(Error):
    """The tree has no such file."""


class _Socket(socket.socket):
    """Fills a buffer in one system call, and not in one turn of the interpreter for each packet."""

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = socket.MSG_WAITALL) -> int:
        return super().recv_into(buffer, nbytes, flags)


@dataclass(frozen=True)
class Client:
    """Each request has a connection of its own, so threads and forks share nothing."""

    socket_path: str
    threads: int = min(2 * (os.cpu_count() or 1), 16)

    @contextmanager
    def _request(self, route: str, **query: str | int) -> Iterator[io.BufferedReader]:
        """Speaks HTTP/1.0 by itself, since http.client takes longer over a header than ztfs over a small tensor."""
        request = f"GET {route}?{urlencode(query, errors='surrogateescape')} HTTP/1.0\r\n\r\n"
        try:
            with _Socket(socket.AF_UNIX) as connection, connection.makefile("rb") as response:
                connection.connect(self.socket_path)
                connection.sendall(request.encode())
                status = response.readline().split()[1:2]
                while response.readline().strip():
                    pass
                if not status:
                    raise ConnectionResetError
                if status != [b"200"]:
                    kind = Missing if status == [b"404"] else Error
                    raise kind(response.read().decode(errors="replace").strip())
                yield response
        except OSError as cause:
            raise Error("the model is closed, or its ztfs process has ended; open it again") from cause

    def index(self) -> bytes:
        with self._request("/index") as response:
            return response.read()

    def size(self, path: str) -> int:
        with self._request("/size", path=path) as response:
            return int(response.read())

    def check(self, path: str) -> None:
        """Has the child read a file, and so check its digest."""
        with self._request("/check", path=path):
            pass

    def read_into(self, buffer: memoryview, path: str, offset: int = 0) -> None:
        share = min(max(len(buffer) // self.threads + 1, _LEAST), _MOST)

        def read_share(start: int) -> None:
            end = min(start + share, len(buffer))
            while start < end:  # A failure cuts the answer short, and is told to the next request.
                with self._request("/read", path=path, offset=offset + start, length=end - start) as response:
                    start += response.readinto(buffer[start:end])

        if len(buffer) <= share:
            return read_share(0)
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(read_share, range(0, len(buffer), share)))


class RawFile(io.RawIOBase):
    """A file of the tree. It holds `owner`, so that the model stays open."""

    def __init__(self, client: Client, path: str, owner: object) -> None:
        self._client, self._owner, self.name = client, owner, path
        self._size, self._position = client.size(path), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(f"{self.name}: cannot seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        if wanted:
            self._client.read_into(wanted, self.name, self._position)
        self._position += len(wanted)
        return len(wanted)

    def readall(self) -> bytes:
        rest = bytearray(max(self._size - self._position, 0))
        self.readinto(rest)
        return bytes(rest)
