"""Reads files of the tree from `ztfs serve`."""

import http.client
import io
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ztfs._command import Error

_PIECE = 1 << 20
_THREADS = min(2 * (os.cpu_count() or 1), 16)


class Missing(Error):
    """The tree has no such file."""


@dataclass(frozen=True)
class Client:
    """Each request has a connection of its own, so threads and forks share nothing."""

    socket_path: str

    @contextmanager
    def _request(self, route: str, **query: str | int) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection("ztfs")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.connect(self.socket_path)
                connection.request("GET", f"{route}?{urlencode(query, errors='surrogateescape')}")
                response = connection.getresponse()
                if response.status != http.client.OK:
                    kind = Missing if response.status == http.client.NOT_FOUND else Error
                    raise kind(response.read().decode(errors="replace").strip())
                yield response
            except (OSError, http.client.HTTPException) as cause:
                raise Error("the model is closed, or its ztfs process has ended; open it again") from cause

    def index(self) -> bytes:
        with self._request("/index") as response:
            return response.read()

    def size(self, path: str) -> int:
        with self._request("/size", path=path) as response:
            return int(response.read())

    def read_into(self, buffer: memoryview, path: str, offset: int = 0) -> None:
        def read_piece(start: int) -> None:
            piece = buffer[start : start + _PIECE]
            with self._request("/read", path=path, offset=offset + start, length=len(piece)) as response:
                if response.readinto(piece) < len(piece):
                    raise ConnectionResetError

        if len(buffer) <= _PIECE:
            return read_piece(0)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(read_piece, range(0, len(buffer), _PIECE)))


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
