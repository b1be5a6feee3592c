"""The table of containers: who writes each, and which library loads it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors.numpy
import ztensor.numpy

from bench import libraries
from bench.libraries import Arrays
from bench.models import Model
from bench.workspace import Workspace, run


@dataclass(frozen=True)
class Format:
    suffix: str
    # What `ztfs convert` needs beside the suffix. It writes the input where no library can.
    flags: tuple[str, ...] = ()
    save: Callable[[Arrays, Path], object] | None = None
    load: Callable[[Path, Iterable[str]], Arrays] | None = None
    map: Callable[[Path], Arrays] | None = None

    def container(self, space: Workspace, model: Model) -> Path:
        def write(path: Path) -> None:
            if self.save:
                self.save(model.arrays(space), path)
            else:
                run(space.ztfs, "convert", model.source(space), path, *self.flags)

        if self.suffix == "safetensors":
            return model.source(space)
        return space.cached(f"{model.name}.{self.suffix}", write)


ZSTD = ("--compress", "zstd")

FORMATS = {
    "safetensors": Format("safetensors", (), safetensors.numpy.save_file, libraries.load_safetensors),
    "gguf": Format("gguf", (), libraries.save_gguf, libraries.load_gguf, libraries.map_gguf),
    "zt": Format("zt", (), ztensor.numpy.save_file, libraries.load_ztensor, libraries.map_ztensor),
    "zt-zstd": Format(
        "zstd.zt", ZSTD, partial(ztensor.numpy.save_file, compression=True), libraries.load_ztensor
    ),
    "zt1-zstd": Format("1.zstd.zt", ("--format", "zt1", *ZSTD)),
    "tsar": Format("tsar"),
    "hpt": Format("ftz"),
    "hpt-gzip": Format("gzip.ftz", ("--compress", "gzip")),
    "pytorch": Format("pt", (), libraries.save_pytorch),
    "npz": Format("npz", (), libraries.save_npz, libraries.load_npz),
    "onnx": Format("onnx", (), libraries.save_onnx, libraries.load_onnx),
    "mtx": Format("mtx", (), libraries.save_mtx, libraries.load_mtx),
}
