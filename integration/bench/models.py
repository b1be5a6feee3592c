"""The workloads: lists of tensors, and the safetensors file from which every other input is made."""

import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from bench.values import MAX_COUNT, Array, Kind, generate
from bench.workspace import Workspace

SAFETENSORS_TYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "int32": "I32",
    "int8": "I8",
}
ROW = 1024

# Digests maps the name of a tensor to the hash of its bytes.
Digests = dict[str, int]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Model:
    name: str
    tensors: Sequence[Tensor]
    kind: Kind = "weights"

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def source(self, space: Workspace) -> Path:
        return space.cached(self.name, self._write) / "model.safetensors"

    def digests(self, space: Workspace) -> Digests:
        digests: Digests = json.loads(self.source(space).with_name("digests.json").read_text())
        return digests

    def arrays(self, space: Workspace) -> dict[str, Array]:
        """Maps the tensors of the source."""
        data = np.asarray(np.memmap(self.source(space), np.uint8, "r"))[-self.size :]
        return {t.name: data[at : at + t.size].view(t.dtype).reshape(t.shape) for t, at in self._layout()}

    def _layout(self) -> Iterator[tuple[Tensor, int]]:
        offset = 0
        for tensor in self.tensors:
            yield tensor, offset
            offset += tensor.size

    def _write(self, folder: Path) -> None:
        """Streams, since the safetensors library would need the whole model in memory."""
        index = {
            t.name: {"dtype": SAFETENSORS_TYPES[t.dtype], "shape": t.shape, "data_offsets": (at, at + t.size)}
            for t, at in self._layout()
        }
        header = json.dumps(index).encode()
        header += b" " * (-len(header) % 8)
        random, digests = np.random.default_rng(zlib.crc32(self.name.encode())), {}
        folder.mkdir()
        with open(folder / "model.safetensors", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for tensor in self.tensors:
                digest = xxh3_64()
                for left in range(math.prod(tensor.shape), 0, -MAX_COUNT):
                    chunk = generate(random, self.kind, tensor.dtype, min(left, MAX_COUNT)).view(np.uint8)
                    digest.update(chunk.data)
                    if self.kind == "sparse" and not chunk.any():
                        file.seek(chunk.size, os.SEEK_CUR)
                    else:
                        file.write(chunk.data)
                digests[tensor.name] = digest.intdigest()
            file.truncate()
        (folder / "digests.json").write_text(json.dumps(digests))


def matrix(space: Workspace, name: str, size: int, dtype: str = "float32") -> Tensor:
    """Returns a tensor of about `size` bytes at full scale."""
    return Tensor(name, (space.scaled(size // ROW // np.dtype(dtype).itemsize), ROW), dtype)


def large(space: Workspace, count: int = 10) -> Model:
    return Model(f"large-{count}", [matrix(space, f"large.{i}", 50_000_000) for i in range(count)])


def small(space: Workspace, count: int) -> Model:
    return Model(f"small-{count}", [Tensor(f"small.{i}", (10, 256)) for i in range(space.scaled(count))])


def mixed(space: Workspace) -> Model:
    sizes = [50_000_000] * 2 + [4_000_000] * 20 + [100_000] * 100 + [10_000] * 400
    order = np.random.default_rng(0).permutation(sizes).tolist()
    return Model("mixed", [matrix(space, f"mixed.{i}", size) for i, size in enumerate(order)])


def llama(space: Workspace) -> Model:
    """Has the shapes of Llama 3.2 1B."""
    width, keys, hidden = 2048, 512, 8192
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {f"layers.{i}.{name}": shape for i in range(16) for name, shape in layer.items()}
    shapes = {"embed_tokens": (128_256, width), **shapes, "norm": (width,)}
    tensors = [
        Tensor(f"model.{name}.weight", (space.scaled(shape[0]), *shape[1:]), "float16")
        for name, shape in shapes.items()
    ]
    return Model("llama", tensors)


def with_data(model: Model, data: str) -> Model:
    """Returns the same shapes with other data: weights, random or mixed-dtype."""
    name, tensors = f"{model.name}-{data}", zip(model.tensors, cycle(["float16", "int8", "float32"]))
    return {
        "weights": model,
        "random": replace(model, name=name, kind="random"),
        "mixed-dtype": Model(name, [replace(tensor, dtype=dtype) for tensor, dtype in tensors]),
    }[data]


def tenfold(model: Model) -> Model:
    """Returns as many tensors, each ten times as long."""
    tensors = [replace(t, shape=(10 * t.shape[0], *t.shape[1:])) for t in model.tensors]
    return replace(model, name=f"{model.name}-tenfold", tensors=tensors)
