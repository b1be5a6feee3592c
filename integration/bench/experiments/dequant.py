"""First reads through .dequant/, against a raw read of as many float32 values and the scheme's own library."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from bench import access, mounts, servers
from bench.isolation import isolated
from bench.measure import Peaks, Stopwatch, contest
from bench.models import Model, Tensor
from bench.results import Experiment, Row, memory, speeds
from bench.schemes import SCHEMES, Layer
from bench.workspace import Workspace

RAW = "raw float32 read"
# The largest weights of Llama 3.2 3B, one with short rows and one with long.
SHAPES = {"up": (8192, 3072), "down": (3072, 8192)}


def _save(layers: dict[str, Layer], folder: Path) -> None:
    folder.mkdir()
    tensors = {f"{name}.{key}": t for name, layer in layers.items() for key, t in layer.tensors.items()}
    metadata = {f"{name}.weight": layer.description for name, layer in layers.items() if layer.description}
    save_file(tensors, folder / "model.safetensors", metadata or None)
    (folder / "config.json").write_text(json.dumps({"quantization_config": layers["up"].settings}))


def _by_library(layers: dict[str, Layer], folder: Path) -> dict[str, torch.Tensor]:
    stored = load_file(folder / "model.safetensors")
    return {
        f"{name}.{layer.name}": layer.dequantize({key: stored[f"{name}.{key}"] for key in layer.tensors})
        for name, layer in layers.items()
    }


def _check(view: Path, want: dict[str, torch.Tensor], rotated: bool) -> None:
    for name, values in want.items():
        got = torch.from_numpy(np.fromfile(view / f"{name}.bin", np.float32)).reshape(values.shape)
        # A library that works in 16 bits may round twice.
        # One that rotates by a matrix product sums in another order.
        slack = 1e-5 * float(values.abs().max())
        if not torch.allclose(
            got, values.float(), atol=slack if rotated else 0, rtol=2**-7 if values.itemsize == 2 else 0
        ):
            raise AssertionError(f"tensor {name!r} differs from its library's")


def dequantize(scheme: str, space: Workspace) -> Iterator[Row]:
    torch.manual_seed(0)
    shapes = {name: (128 * space.scaled(rows // 128), columns) for name, (rows, columns) in SHAPES.items()}
    layers = {name: SCHEMES[scheme](*shape) for name, shape in shapes.items()}
    folder = space.cached(f"quantized-{scheme}", partial(_save, layers))
    raw, peaks = Model("mlp", [Tensor(name, shape) for name, shape in shapes.items()]), Peaks()
    names = [f"{name}.{layer.name}" for name, layer in layers.items()]
    with mounts.ztfs(space, folder) as root, peaks.watching(mounts.daemon_of(space, root)):
        _check(root / ".dequant", _by_library(layers, folder), "convrot" in scheme)

    def ours() -> float:
        access.warm(folder)
        with mounts.ztfs(space, folder) as root, Stopwatch() as watch:
            access.read(access.files(root / ".dequant", names))
        return watch.seconds

    def theirs() -> float:
        with Stopwatch() as watch:
            _by_library(layers, folder)
        return watch.seconds

    library = layers["up"].library
    seconds = contest(space, {RAW: servers.trial(space, raw, servers.ztfs), "ztfs": ours, library: theirs})
    yield from speeds(seconds, raw.size, {RAW: "≥ 0.7", library: "≥ 2"})
    yield from memory(peaks, "< 200")


EXPERIMENTS: dict[str, Experiment] = {
    f"dequant/{name}": isolated(partial(dequantize, name)) for name in SCHEMES
}
