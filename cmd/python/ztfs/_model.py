"""A model as a mapping from names to arrays."""

import io
import itertools
import json
import math
import operator
import weakref
from collections.abc import ItemsView, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ztfs._client import Client, Missing, RawFile
from ztfs._command import Child, Error, Flag, StrPath, operand, options
from ztfs._mapping import Place, map_bytes

if TYPE_CHECKING:
    import torch


def open(source: StrPath, **steps: Flag) -> "Model":
    """Opens a model without FUSE. Only its index is read."""
    return Model(Child("serve", *options(steps), operand(source)))


@dataclass(frozen=True)
class _Tensor:
    """An entry of the server's index."""

    name: str
    view: str
    stem: str
    dtype: str | None = None
    shape: list[int] | None = None
    plain: Place | None = None
    digest: bool = False

    def worth_reading_ahead(self) -> bool:
        return self.shape is not None and math.prod(self.shape) <= 1 << 22 and (self.digest or not self.plain)


def _numpy_type(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise Error(f"NumPy has no type for {name}; read the tensor's bytes with file()") from None


class Model(Mapping[str, NDArray[Any]]):
    """Tensors by name, read when asked for. Changing an array never changes the model.

    Threads may share a model. So may a DataLoader's workers, for as long as it is open in their parent.
    """

    def __init__(self, child: Child) -> None:
        self._child: Child | None = child
        weakref.finalize(self, child.end, check=False)
        self._client = Client(child.greeting)
        index = json.loads(self._client.index())
        if index["remote"]:  # The child fetches far ahead of a reader that goes in order.
            self._client = Client(child.greeting, threads=1)
        self._tensors = {entry["name"]: _Tensor(**entry) for entry in index["tensors"]}
        self.metadata: dict[str, Any] = index["metadata"]
        child.tell()

    def close(self) -> None:
        """Ends the child process. Arrays that have been read stay valid."""
        if self._child:
            self._child.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_child": None}

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        tensor = self._tensors[name]
        mapped = self._map(tensor)
        if mapped is None:
            return self._read(tensor.view + tensor.stem, tensor.dtype, tensor.shape)
        if tensor.digest:
            self._client.check(tensor.stem + ".bin")
        return mapped

    def items(self) -> ItemsView[str, NDArray[Any]]:
        """Reads a few small tensors ahead, since much of their time is spent waiting for the child."""
        return _Items(self) if self._client.threads > 1 else super().items()

    def _items_ahead(self) -> Iterator[tuple[str, NDArray[Any]]]:
        early = (name for name, tensor in self._tensors.items() if tensor.worth_reading_ahead())
        with ThreadPoolExecutor(self._client.threads) as pool:
            started: dict[str, Future[NDArray[Any]]] = {}
            for name in self:
                for later in itertools.islice(early, self._client.threads - len(started)):
                    started[later] = pool.submit(self.__getitem__, later)
                yield name, started.pop(name).result() if name in started else self[name]

    def slice(self, name: str) -> "Slicer":
        """Returns an object that takes NumPy's basic indexing, and reads only what that needs."""
        return Slicer(self, self._tensors[name])

    def torch(self, name: str) -> "torch.Tensor":
        """Returns a tensor as PyTorch's, with no further copy."""
        import torch

        array = np.require(self[name], requirements="A")
        if array.dtype.isbuiltin == 1:
            return torch.from_numpy(array)
        # PyTorch takes no array of ml_dtypes, but has the same types under the same names.
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

    def file(self, path: str) -> io.BufferedReader:
        """Opens any file that a mount would show, such as ".export/model.gguf"."""
        return io.BufferedReader(RawFile(self._client, path, self), 1 << 18)

    def _map(self, tensor: _Tensor) -> NDArray[Any] | None:
        if not tensor.plain or not tensor.dtype or tensor.shape is None:
            return None
        dtype = _numpy_type(tensor.dtype)
        buffer = map_bytes(tensor.plain, math.prod(tensor.shape) * dtype.itemsize)
        return None if buffer is None else np.frombuffer(buffer, dtype).reshape(tensor.shape)

    def _read(self, stem: str, dtype: str | None = None, shape: list[int] | None = None) -> NDArray[Any]:
        if dtype is None or shape is None:
            with self.file(stem + ".json") as sidecar:
                description = json.load(sidecar)
            dtype, shape = description.get("dtype") or description["layout"], description["shape"]
        array = np.empty(shape, _numpy_type(dtype))
        self._client.read_into(array.reshape(-1).view(np.uint8).data, stem + ".bin")
        if self._child:
            self._child.tell()
        return array


class _Items(ItemsView[str, NDArray[Any]]):
    _mapping: Model

    def __iter__(self) -> Iterator[tuple[str, NDArray[Any]]]:
        return self._mapping._items_ahead()


class Slicer:
    """The result of `Model.slice`."""

    def __init__(self, model: Model, tensor: _Tensor) -> None:
        self._model, self._tensor = model, tensor

    def __getitem__(self, index: Any) -> NDArray[Any]:
        spec = ",".join(map(_spell, index if isinstance(index, tuple) else [index])) or "..."
        # The child checks the digest if the slice turns out to be the whole tensor.
        mapped = None if self._tensor.digest else self._model._map(self._tensor)
        if mapped is not None:
            return np.asarray(mapped[index])
        try:
            return self._model._read(f"{self._tensor.view}.slice/{spec}/{self._tensor.stem}")
        except Missing as cause:
            raise IndexError(f"{self._tensor.name} has no slice [{spec}]") from cause


def _spell(index: Any) -> str:
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        return ":".join("" if bound is None else str(operator.index(bound)) for bound in bounds)
    if index is None or index is Ellipsis:
        return "None" if index is None else "..."
    return str(operator.index(index))
