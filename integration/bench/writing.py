"""Timed ways to write a copy of a model. Each ends with its data on the disk."""

import shutil
from pathlib import Path

import safetensors.numpy

from bench import access, mounts
from bench.formats import FORMATS
from bench.libraries import load_safetensors
from bench.measure import Stopwatch
from bench.models import Model
from bench.workspace import Workspace, run


def _warm_source(space: Workspace, model: Model) -> Path:
    access.warm(model.source(space))
    return model.source(space)


def _check(space: Workspace, model: Model, copy: Path, format_name: str = "safetensors") -> None:
    """Reads the copy with its format's library, or else through a mount."""
    want = model.digests(space)
    if load := FORMATS[format_name].load:
        access.check_arrays(load(copy, want), want)
    else:
        with mounts.ztfs(space, copy) as root:
            access.check_files(root, want)


def cp(space: Workspace, model: Model) -> float:
    source = _warm_source(space, model)
    with space.scratch() as scratch:
        with Stopwatch() as watch:
            run("cp", source, scratch)
            run("sync", scratch / source.name)
        _check(space, model, scratch / source.name)
    return watch.seconds


def convert(space: Workspace, model: Model, format_name: str = "safetensors") -> float:
    source, target = _warm_source(space, model), FORMATS[format_name]
    with space.scratch() as scratch:
        copy = scratch / f"copy.{target.suffix}"
        with Stopwatch() as watch:
            run(space.ztfs, "convert", source, copy, *target.flags)
        _check(space, model, copy, format_name)
    return watch.seconds


def load_and_save(space: Workspace, model: Model, format_name: str = "safetensors") -> float:
    source, target = _warm_source(space, model), FORMATS[format_name]
    assert target.save, f"no library writes {format_name}"
    with space.scratch() as scratch:
        copy = scratch / f"copy.{target.suffix}"
        with Stopwatch() as watch:
            target.save(safetensors.numpy.load_file(source), copy)
            run("sync", copy)
        _check(space, model, copy, format_name)
    return watch.seconds


def _overwrite_start(path: Path, data: bytes) -> None:
    with open(path, "r+b") as file:
        file.write(data)


def edit_and_pack(space: Workspace, model: Model) -> float:
    """Times a change to four bytes of one tensor, and the unmount that packs it."""
    name, edit = model.tensors[len(model.tensors) // 2].name, b"edit"
    edited = access.bytes_of(model.arrays(space)[name]).copy()
    edited[: len(edit)] = list(edit)
    want = model.digests(space) | {name: access.digest(edited)}
    with space.scratch() as scratch:
        copy, watch = Path(shutil.copy(model.source(space), scratch)), Stopwatch()
        run("sync", copy)
        with mounts.ztfs(space, copy, "--rw", unmounting=watch) as root, watch:
            _overwrite_start(root / f"{name}.bin", edit)
        access.check_arrays(load_safetensors(copy, want), want)
    return watch.seconds


def copy_between_mounts(space: Workspace, model: Model) -> float:
    with space.scratch() as scratch, mounts.ztfs(space, _warm_source(space, model)) as origin:
        copy, watch = scratch / "copy.safetensors", Stopwatch()
        with mounts.ztfs(space, copy, "--create", unmounting=watch) as root, watch:
            run("cp", *sorted(origin.glob("*.json")), *sorted(origin.glob("*.bin")), root)
        _check(space, model, copy)
    return watch.seconds
