"""Quantizing real models, against llama-quantize and libggml: time, memory, error and perplexity."""

import ctypes
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np

from bench import access, hub, mounts
from bench.experiments.kernels import load_libggml
from bench.measure import Peaks, Stopwatch, contest, timed_output
from bench.results import Experiment, Row, memory, speeds
from bench.values import Array
from bench.workspace import Workspace, program, run

MODELS = {Path(name).name: name for name in (hub.GPT2, hub.SMOLLM)}
SEARCHED_TYPES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "mxfp4"]
TO_Q4_K_M = ["--for", "llama.cpp", "--dtype", "q4_k_m"]
# ztfs uses every core that it may run on, so its peers get as many.
THREADS = len(os.sched_getaffinity(0))
SAMPLE_BLOCKS = 32
CONTEXT, CHUNKS = 256, 12


def _folder(model: str) -> Path:
    return hub.download(MODELS[model])


def unquantized(space: Workspace, model: str) -> Path:
    """The GGUF that llama-quantize starts from, in the model's own type."""
    return space.cached(
        f"{model}.gguf", lambda path: run(space.ztfs, "convert", _folder(model), path, "--for", "llama.cpp")
    )


def _llama_quantize(space: Workspace, model: str, path: Path) -> None:
    run(program("llama-quantize"), unquantized(space, model), path, "Q4_K_M", THREADS)


def _ours(space: Workspace, model: str) -> Path:
    """Is never cached, so that the figures are those of the binary at hand."""
    path = space.folder / f"{model}.ztfs.q4_k_m.gguf"
    run(space.ztfs, "convert", _folder(model), path, "--force", *TO_Q4_K_M)
    return path


def q4_k_m(model: str, space: Workspace) -> Iterator[Row]:
    folder, peaks, want = _folder(model), Peaks(), _ours(space, model).read_bytes()
    weights = folder / "model.safetensors"

    def convert() -> float:
        access.warm(weights)
        with space.scratch() as scratch:
            command: list[str | Path] = [space.ztfs, "convert", *TO_Q4_K_M, folder]
            seconds = timed_output(command, scratch / "model.gguf", peaks)
            if (scratch / "model.gguf").read_bytes() != want:
                raise AssertionError("two conversions differ")
        return seconds

    def read_mount() -> float:
        access.warm(weights)
        with mounts.ztfs(space, folder) as root:
            path = root / ".for/llama.cpp/.as/q4_k_m/.export/model.gguf"
            with Stopwatch() as watch:
                access.read([str(path)])
            if path.read_bytes() != want:
                raise AssertionError("the export differs from the converted file")
        return watch.seconds

    def peer() -> float:
        access.warm(unquantized(space, model))
        with space.scratch() as scratch, Stopwatch() as watch:
            _llama_quantize(space, model, scratch / "model.gguf")
        return watch.seconds

    seconds = contest(space, {"ztfs": convert, "mount": read_mount}, warm_up=False)
    seconds |= contest(space.for_slow_work(), {"llama-quantize": peer}, warm_up=False)
    size = weights.stat().st_size
    yield from speeds(seconds, size, {"llama-quantize": "≥ 2"})
    if "mount" in seconds:
        for row in speeds(seconds | {"ztfs": seconds["mount"]}, size, {"llama-quantize": "≥ 2"}):
            yield Row(f"mounted read's {row.measure}", row.value, row.target, row.detail)
    yield from memory(peaks, "< 200")


def _score(space: Workspace, model: Path, *flags: object) -> str:
    """Takes Python's own help texts, which are English that every machine has."""
    text = space.cached(
        "topics.txt", lambda path: path.write_text("\n".join(topics[k] for k in sorted(topics)))
    )
    sizes = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", space.scaled(CHUNKS), "-t", THREADS, "-ngl", 0]
    return run(program("llama-perplexity"), "-m", model, "-f", text, *sizes, *flags)


def perplexity(model: str, space: Workspace) -> Iterator[Row]:
    """Rounding errors in a few common tokens move the perplexity either way, so the divergence goes with it."""
    logits = space.cached(
        f"{model}.logits",
        lambda path: _score(space, unquantized(space, model), "--kl-divergence-base", path),
    )
    reference = space.cached(f"{model}.q4_k_m.gguf", partial(_llama_quantize, space, model))
    flags = ["--kl-divergence", "--kl-divergence-base", logits]
    reports = [_score(space, path, *flags) for path in (_ours(space, model), reference)]
    for measure, label, target in [
        ("perplexity", r"PPL\(Q\)", "≤ 1.01"),
        ("KL divergence from the unquantized model", "KLD", ""),
    ]:
        ours, theirs = (float(re.findall(rf"Mean +{label} *: +([\d.]+)", report)[0]) for report in reports)
        yield Row(f"{measure} / llama-quantize's", ours / theirs, target, f"{ours:.4g} / {theirs:.4g}")


def _samples(space: Workspace, model: str) -> Array:
    """Blocks of 256 weights, from evenly spread places of each matrix."""
    samples = []
    for tensor in gguf.GGUFReader(unquantized(space, model)).tensors:
        if len(tensor.shape) == 2:
            blocks = tensor.data.reshape(tensor.n_elements // 256, -1)
            places = np.linspace(0, len(blocks) - 1, SAMPLE_BLOCKS, dtype=int)
            samples.append(gguf.dequantize(blocks[places], tensor.tensor_type))
    return np.stack(samples)


def _by_libggml(values: Array, kind: gguf.GGMLQuantizationType) -> Array:
    quantize, blocks = load_libggml().ggml_quantize_chunk, np.zeros(values.size, np.uint8)
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    quantize.restype = ctypes.c_size_t
    return blocks[: quantize(kind, values.ctypes.data, blocks.ctypes.data, 0, values.size // 256, 256, None)]


def error(model: str, space: Workspace) -> Iterator[Row]:
    values = _samples(space, model)

    def distances(blocks: Array, kind: gguf.GGMLQuantizationType) -> Array:
        return np.asarray(
            np.linalg.norm(gguf.dequantize(blocks, kind).reshape(values.shape) - values, axis=(1, 2))
        )

    with space.scratch() as scratch:
        np.save(scratch / "w.npy", values)
        for name in SEARCHED_TYPES:
            kind, path = gguf.GGMLQuantizationType[name.upper()], scratch / f"{name}.gguf"
            run(space.ztfs, "convert", scratch / "w.npy", path, "--dtype", name)
            ours = distances(gguf.GGUFReader(path).tensors[0].data, kind)
            ratios = ours / distances(_by_libggml(values, kind), kind)
            detail = f"mean of {len(ratios)} matrices; the worst has {ratios.max():.3f}"
            yield Row(f"RMS error of {name} / libggml's", float(ratios.mean()), "≤ 1.01", detail)


EXPERIMENTS: dict[str, Experiment] = {
    f"quantize/{model}/{work.__name__}": partial(work, model)
    for work in (q4_k_m, error, perplexity)
    for model in MODELS
}
