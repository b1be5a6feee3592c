"""Quantizing real models with an importance matrix, against llama-quantize and libggml."""

import ctypes
import re
import resource
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np

from bench import access
from bench.experiments.kernels import load_libggml
from bench.experiments.quantizing import MODELS, THREADS, unquantized
from bench.measure import Peaks, timed_output
from bench.results import Experiment, Row, memory
from bench.values import Array
from bench.workspace import Workspace, program, run

# How many times as fast as llama-quantize each mix should be.
SPEEDS = {"q4_k_m": 4, "q3_k_m": 4, "iq4_xs": 4} | dict.fromkeys(
    ["iq3_m", "iq3_xxs", "iq2_m", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"], 3
)
WEIGHED_TYPES = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"),
    *("iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"),
]
CONTEXT, CALIBRATED_CHUNKS, SCORED_CHUNKS, SAMPLE_ROWS = 256, 12, 8, 16


def _text(space: Workspace, half: int) -> Path:
    """The start of every other one of Python's help topics: one half to calibrate on, and one to score."""
    text = "\n".join(topics[name][:1000] for name in sorted(topics)[half::2])
    return space.cached(f"topics-{half}.txt", lambda path: path.write_text(text))


def _sizes(space: Workspace, chunks: int) -> list[object]:
    return ["-c", CONTEXT, "-b", CONTEXT, "--chunks", space.scaled(chunks), "-t", THREADS, "-ngl", 0]


def _matrix(space: Workspace, model: str) -> Path:
    command = [program("llama-imatrix"), "-m", unquantized(space, model), "-f", _text(space, 0), "--no-ppl"]
    sizes = _sizes(space, CALIBRATED_CHUNKS)
    return space.cached(f"{model}.imatrix.gguf", lambda path: run(*command, *sizes, "-o", path))


def _divergence(space: Workspace, model: str, quantized: Path) -> tuple[float, float]:
    """Returns the mean KL divergence from the unquantized model, and its standard error."""
    command = [program("llama-perplexity"), "-f", _text(space, 1), *_sizes(space, SCORED_CHUNKS)]
    logits = space.cached(
        f"{model}.held-out.logits",
        lambda path: run(*command, "-m", unquantized(space, model), "--kl-divergence-base", path),
    )
    report = run(*command, "-m", quantized, "--kl-divergence", "--kl-divergence-base", logits)
    mean, error = re.findall(r"Mean +KLD *: +([\d.]+) +± +([\d.]+)", report)[0]
    return float(mean), float(error)


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def mix(model: str, name: str, space: Workspace) -> Iterator[Row]:
    """Each tool runs once, since llama-quantize takes up to a minute."""
    source, matrix, peaks = unquantized(space, model), _matrix(space, model), Peaks()
    access.warm(source)
    with space.scratch() as scratch:
        ours, theirs = scratch / "ours.gguf", scratch / "theirs.gguf"
        start = _processor_seconds()
        seconds = timed_output(
            [space.ztfs, "convert", "--imatrix", matrix, "--dtype", name, source], ours, peaks
        )
        between = _processor_seconds()
        # The shell moves the output, which comes last, to where llama-quantize wants it.
        peer = f'exec "$0" --imatrix "$1" "$2" "$3" {name} {THREADS}'
        peer_seconds = timed_output(
            ["sh", "-c", peer, program("llama-quantize"), matrix, source], theirs, Peaks()
        )
        work, peer_work = between - start, _processor_seconds() - between

        target = f"≥ {SPEEDS[name]}"
        yield Row(
            "speed / llama-quantize", peer_seconds / seconds, target, f"{seconds:.3g} / {peer_seconds:.3g} s"
        )
        yield Row("speed by processor time", peer_work / work, target, f"{work:.3g} / {peer_work:.3g} s")
        yield Row("size / llama-quantize's", ours.stat().st_size / theirs.stat().st_size, "≤ 1.0001")
        (mean, _), (peer_mean, error) = (_divergence(space, model, path) for path in (ours, theirs))
        bound, detail = f"≤ {1 + error / peer_mean:.3f}", f"{mean:.4g} / {peer_mean:.4g} ± {error:.2g}"
        yield Row("KL divergence / llama-quantize's", mean / peer_mean, bound, detail)
    yield from memory(peaks, "< 300")


def _samples(space: Workspace, model: str) -> dict[str, tuple[Array, Array]]:
    """Some rows of each measured matrix, cut to whole blocks, and the importance of their columns."""
    sums = {tensor.name: tensor.data for tensor in gguf.GGUFReader(_matrix(space, model)).tensors}
    samples = {}
    for tensor in gguf.GGUFReader(unquantized(space, model)).tensors:
        if (importance := sums.get(f"{tensor.name}.in_sum2")) is not None:
            rows = tensor.data[np.linspace(0, len(tensor.data) - 1, SAMPLE_ROWS, dtype=int)]
            columns = importance.size // 256 * 256
            values = gguf.dequantize(rows, tensor.tensor_type)[:, :columns]
            samples[tensor.name] = np.ascontiguousarray(values), importance.ravel()[:columns].copy()
    return samples


def _write(path: Path, tensors: dict[str, Array]) -> Path:
    writer = gguf.GGUFWriter(path, "samples")
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _by_libggml(values: Array, importance: Array, kind: gguf.GGMLQuantizationType) -> Array:
    quantize, blocks = load_libggml().ggml_quantize_chunk, np.zeros(values.size, np.uint8)
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    quantize.restype = ctypes.c_size_t
    size = quantize(kind, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, importance.ctypes.data)
    return blocks[:size]


def _weighted_error(
    blocks: Array, values: Array, importance: Array, kind: gguf.GGMLQuantizationType
) -> float:
    return float((importance * (gguf.dequantize(blocks, kind).reshape(values.shape) - values) ** 2).sum())


def error(model: str, space: Workspace) -> Iterator[Row]:
    samples = _samples(space, model)
    with space.scratch() as scratch:
        source = _write(scratch / "model.gguf", {name: values for name, (values, _) in samples.items()})
        matrix = _write(
            scratch / "imatrix.gguf", {f"{name}.in_sum2": sums for name, (_, sums) in samples.items()}
        )
        for name in WEIGHED_TYPES:
            kind, path = gguf.GGMLQuantizationType[name.upper()], scratch / f"{name}.gguf"
            run(space.ztfs, "convert", source, path, "--dtype", f"*={name}", "--imatrix", matrix)
            ratios = [
                _weighted_error(tensor.data, *samples[tensor.name], kind)
                / _weighted_error(_by_libggml(*samples[tensor.name], kind), *samples[tensor.name], kind)
                for tensor in gguf.GGUFReader(path).tensors
            ]
            detail = f"mean of {len(ratios)} matrices; the worst has {max(ratios):.3f}"
            yield Row(f"weighted squared error of {name} / libggml's", float(np.mean(ratios)), "≤ 1", detail)


EXPERIMENTS: dict[str, Experiment] = {
    **{f"imatrix/{model}/{name}": partial(mix, model, name) for model in MODELS for name in SPEEDS},
    **{f"imatrix/{model}/error": partial(error, model) for model in MODELS},
}
