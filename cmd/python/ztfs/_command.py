"""Runs the ztfs command as a child process."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

StrPath = str | os.PathLike[str]
Flag = StrPath | bool | int | float | Sequence[StrPath] | None


class Error(Exception):
    """A failure, with the command's message."""


@functools.cache
def _binary() -> str:
    """Prefers the command that came with this package, since its environment may not be on the PATH."""
    files = (file for package in metadata.distributions(name="ztfs") for file in package.files or [])
    installed = (str(file.locate()) for file in files if file.name == "ztfs")
    return next(filter(os.path.isfile, installed), "ztfs")


def options(flags: Mapping[str, Flag]) -> Iterator[str]:
    """Spells keywords as options. A list repeats its option, and `for_` is --for."""
    for keyword, given in flags.items():
        option = "--" + keyword.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                yield option
            elif value is not None and value is not False:
                yield f"{option}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def operand(path: StrPath) -> str:
    """Keeps a name that starts with a dash from being taken for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


class Child:
    """A command that prints a line when it is ready, and runs until its standard input ends."""

    def __init__(self, *arguments: str) -> None:
        # A pipe that nobody reads would fill up, and stop the child.
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (end closes it)
        self._told = 0
        self._parent = os.getpid()
        # In a session of its own, the child outlives the Ctrl-C that interrupts a notebook's cell.
        self._process = subprocess.Popen(
            [_binary(), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            start_new_session=True,
        )
        assert self._process.stdout
        try:
            self.greeting = os.fsdecode(self._process.stdout.readline().removesuffix(b"\n"))
        except BaseException:
            self._process.terminate()
            raise
        if not self.greeting:
            self.end()

    def _new_messages(self) -> str:
        descriptor = self._messages.fileno()
        told = self._told  # Threads may race to here. At worst a notice is told twice.
        self._told = size = os.fstat(descriptor).st_size
        return os.pread(descriptor, size - told, told).decode(errors="replace")

    def tell(self) -> None:
        """Passes on the child's notices. A notebook shows sys.stderr, but not what a child inherits."""
        if not self._messages.closed:
            sys.stderr.write(self._new_messages())

    def end(self, last_line: bytes = b"\n", *, check: bool = True) -> None:
        """Tells the child to end, and waits for it. A fork leaves its parent's child alone."""
        if os.getpid() != self._parent or self._messages.closed:
            return
        with self._messages:
            # Forks hold the pipe open too, so closing it would not be enough.
            self._process.communicate(last_line)
            if self._process.returncode and check:
                message = self._new_messages().strip().removeprefix("ztfs: ")
                raise Error(message or f"ztfs ended with {self._process.returncode}")
            self.tell()
