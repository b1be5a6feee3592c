"""The size of a tsar of real weights, against the stages that tsar's own writer would choose."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.numpy
import zfpy
import zstandard
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from bench import mounts
from bench.libraries import Arrays
from bench.results import Experiment, Row
from bench.values import Array
from bench.workspace import MIB, Unavailable, Workspace, run, say

MODELS = ["microsoft/resnet-152", "microsoft/resnet-50"]
TARGETS = {"0": "≤ 1", "1e-6": "≤ 1", "1e-5": "≤ 1", "1e-4": "≤ 1", "1e-3": "≤ 0.8"}


@cache
def _download() -> tuple[str, Path]:
    for name in MODELS:
        try:
            return name, Path(hf_hub_download(name, "model.safetensors"))
        except (OSError, EntryNotFoundError) as error:
            say(f"  {name} cannot be downloaded: {type(error).__name__}")
    raise Unavailable("no ResNet can be downloaded")


def _zstd(*planes: Array) -> list[bytes]:
    return [zstandard.compress(plane.tobytes(), 9) for plane in planes]


def _split(bits: Array, fraction_bits: int) -> list[bytes]:
    """Compresses the exponents apart from the fractions, which have the sign just above them."""
    exponents = (bits >> fraction_bits).astype(np.uint8)
    fractions = bits & ((1 << fraction_bits) - 1) | bits >> (fraction_bits + 8) << fraction_bits
    return _zstd(exponents, fractions.view(np.uint8).reshape(bits.size, -1)[:, : (fraction_bits + 1) // 8])


def _within(got: Array, want: Array, error: float) -> bool:
    return bool(np.abs(got.astype(np.float64) - want).max() <= error)


def _reference_chunks(error: float, array: Array) -> list[bytes]:
    """Returns the chunks of the smallest pipeline that keeps within the error."""
    values = array.reshape(-1)
    if values.dtype != np.float32:
        return _zstd(values)
    pipelines = [_split(values.view(np.uint32), 23)]
    if _within(narrow := values.astype("bfloat16"), values, error):
        pipelines.append(_split(narrow.view(np.uint16), 7))
    stream = zfpy.compress_numpy(values, tolerance=error)
    if len(stream) < sum(map(len, pipelines[0])) and _within(zfpy.decompress_numpy(stream), values, error):
        pipelines.append([stream])
    return min(pipelines, key=lambda chunks: sum(map(len, chunks)))


def _reference_size(arrays: Arrays, error: float) -> int:
    """Counts equal chunks once, and leaves out the zip's records and the index, which ours includes."""
    with ThreadPoolExecutor() as pool:
        blobs = pool.map(partial(_reference_chunks, error), arrays.values())
        return sum(map(len, {chunk for chunks in blobs for chunk in chunks}))


def size(error: str, space: Workspace) -> Iterator[Row]:
    name, download = _download()
    arrays = safetensors.numpy.load_file(download)
    arrays = dict(islice(sorted(arrays.items()), space.scaled(len(arrays))))
    stem = Path(name).name
    source = space.cached(f"{stem}.safetensors", partial(safetensors.numpy.save_file, arrays))
    reference = space.cached(
        f"{stem}.{error}.size", lambda path: path.write_text(str(_reference_size(arrays, float(error))))
    )
    with space.scratch() as scratch:
        archive = scratch / "model.tsar"
        run(space.ztfs, "convert", source, archive, "--max-error", error)
        with mounts.ztfs(space, archive) as root:
            for tensor, want in arrays.items():
                got = np.fromfile(root / f"{tensor}.bin", want.dtype).reshape(want.shape)
                if not _within(got, want, float(error)):
                    raise AssertionError(f"tensor {tensor!r} is off by more than {error}")
        ours, theirs = archive.stat().st_size / MIB, int(reference.read_text()) / MIB
    yield Row(
        "size / tsar's stages", ours / theirs, TARGETS[error], f"{ours:.1f} / {theirs:.1f} MiB of {stem}"
    )


EXPERIMENTS: dict[str, Experiment] = {f"tsar-size/{error}": partial(size, error) for error in TARGETS}
