"""--quantize of a real model, against compressed-tensors on the CPU."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

from bench import access, hub
from bench.isolation import isolated
from bench.measure import Peaks, Stopwatch, contest, timed_output
from bench.results import Experiment, Row, memory, speeds
from bench.workspace import Workspace, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = "compressed-tensors"
# The library's preset and format for each scheme.
SCHEMES = {
    "fp8": ("FP8_DYNAMIC", "float-quantized"),
    "fp8-block": ("FP8_BLOCK", "float-quantized"),
    "nvfp4": ("NVFP4A16", "nvfp4-pack-quantized"),
}
FUSED = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]


def _global_scale(name: str, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    own = name.split(".")[-2]
    parts = [tensors[name.replace(own, other)] for other in next((s for s in FUSED if own in s), (own,))]
    largest = torch.stack([part.abs().amax() for part in parts]).amax()
    return torch.as_tensor(generate_gparam(-largest, largest))


def _by_library(scheme_name: str, source: Path, output: Path) -> None:
    """Does what llm-compressor's model_free_ptq does: scales from each group's range, with no model class."""
    preset, format_name = SCHEMES[scheme_name]
    scheme, compressor = (
        preset_name_to_scheme(preset, ["Linear"]),
        BaseCompressor.get_value_from_registry(format_name),
    )
    tensors, result = load_file(source), {}
    for name, weight in tensors.items():
        if not name.endswith("_proj.weight"):
            result[name] = weight
            continue
        rows, columns = weight.shape
        height, width = scheme.weights.block_structure or (1, scheme.weights.group_size or columns)
        padding = (0, -columns % width, 0, -rows % height)
        padded = torch.nn.functional.pad(weight, padding) if any(padding) else weight
        tiles = padded.reshape(-1, height, padded.shape[1] // width, width)
        state = {"weight": weight}
        if scheme_name == "nvfp4":
            state["weight_global_scale"] = _global_scale(name, tensors)
        state["weight_scale"], _ = calculate_qparams(
            tiles.amin((1, 3)), tiles.amax((1, 3)), scheme.weights, state.get("weight_global_scale")
        )
        module = name.removesuffix("weight")
        result |= {module + key: t.contiguous() for key, t in compressor.compress(state, scheme).items()}
    save_file(result, output)


def _error(space: Workspace, source: Path, quantized: Path) -> float:
    run(space.ztfs, "convert", quantized, quantized.parent / "plain.safetensors", "--dequant", "--force")
    want, got = load_file(source), load_file(quantized.parent / "plain.safetensors")
    return float(sum(float((got[name].float() - t).square().sum()) for name, t in want.items()) ** 0.5)


def quantize(scheme: str, space: Workspace) -> Iterator[Row]:
    folder, peaks = hub.download(MODEL), Peaks()
    source = folder / "model.safetensors"

    def ours() -> float:
        access.warm(source)
        with space.scratch() as scratch:
            return timed_output([space.ztfs, "convert", "--quantize", scheme, folder], f"{scratch}/m/", peaks)

    def theirs() -> float:
        access.warm(source)
        with space.scratch() as scratch, Stopwatch() as watch:
            _by_library(scheme, source, scratch / "model.safetensors")
        return watch.seconds

    yield from speeds(contest(space, {"ztfs": ours, PEER: theirs}), source.stat().st_size, {PEER: "≥ 3"})
    yield from memory(peaks, "< 300")
    with space.scratch() as scratch:
        run(space.ztfs, "convert", folder, f"{scratch}/m/", "--quantize", scheme)
        our_error = _error(space, source, scratch / "m")
        _by_library(scheme, source, scratch / "m/model.safetensors")
        yield Row(f"RMS error / {PEER}'s", our_error / _error(space, source, scratch / "m"), "≤ 1", "")


EXPERIMENTS: dict[str, Experiment] = {f"scaled/{name}": isolated(partial(quantize, name)) for name in SCHEMES}
