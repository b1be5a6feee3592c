"""Mounts for the length of a `with` block."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ztfs._command import Child, Flag, StrPath, operand, options

# The command of `ztfs run` stands in for the block. If Python dies, `read` fails and nothing is packed.
_STAND_IN = ("sh", "-c", 'echo mounted && read -r status && exit "$status"')


@contextmanager
def mount(source: StrPath, dir: StrPath | None = None, **flags: Flag) -> Iterator[Path]:
    """Mounts `source` on `dir`, or on a temporary folder, and gives its path.

    Changes are packed if the block succeeds, and are otherwise kept for `ztfs commit`.
    """
    with ExitStack() as cleanup:
        if dir is None:
            parent = Path(tempfile.mkdtemp(prefix="ztfs-"))
            cleanup.callback(parent.rmdir)  # Never a recursive removal, which could reach into the mount.
            dir = parent / "model"
        folder = Path(dir).absolute()
        child = Child("run", *options(flags), operand(source), str(folder), "--", *_STAND_IN)
        try:
            child.tell()
            yield folder
        except BaseException:
            child.end(b"1\n", check=False)
            raise
        child.end(b"0\n")
