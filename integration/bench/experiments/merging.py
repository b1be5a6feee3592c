"""Blends against a raw read, an adapter's merge against peft's, and the memory of all steps together."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from bench import access, hub, mounts, servers
from bench.isolation import isolated
from bench.measure import Peaks, Stopwatch, contest
from bench.models import Model, Tensor, matrix
from bench.results import Experiment, Row, memory, speeds
from bench.workspace import MIB, Workspace, run

NAME = "weight"
RAW = "raw read"
RANK = 16


def blend(dtype: str, space: Workspace) -> Iterator[Row]:
    first, second = (Model(f"blend-{n}-{dtype}", [matrix(space, NAME, 256 * MIB, dtype)]) for n in (1, 2))
    mean = np.add(first.arrays(space)[NAME], second.arrays(space)[NAME], dtype=np.float32) / 2
    mount = partial(mounts.ztfs, space, first.source(space), "--blend", second.source(space))
    served = replace(
        servers.ztfs(space, first), mount=mount, digests={NAME: access.digest(mean.astype(dtype))}
    )
    del mean

    def blended() -> float:
        access.warm(second.source(space))
        return served.time()

    seconds = contest(space, {RAW: servers.trial(space, first, servers.ztfs), "ztfs": blended})
    return speeds(seconds, first.size, {RAW: "≥ 0.7"})


def _save_adapter(shapes: dict[str, tuple[int, ...]], folder: Path) -> None:
    """Has random factors for the layers of the given outputs and inputs."""
    torch.manual_seed(0)
    factors = {}
    for name, (outputs, inputs) in shapes.items():
        factors[f"base_model.model.{name}.lora_A.weight"] = torch.randn(RANK, inputs) / 100
        factors[f"base_model.model.{name}.lora_B.weight"] = torch.randn(outputs, RANK) / 100
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": list(shapes)}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def lora(space: Workspace) -> Iterator[Row]:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base, peaks = hub.download(hub.SMOLLM), Peaks()
    weights = load_file(base / "model.safetensors")
    shapes = {name.removesuffix(".weight"): tuple(t.shape) for name, t in weights.items() if "_proj" in name}
    adapter = space.cached("smollm-adapter", partial(_save_adapter, shapes))

    def by_mount(merged: Path) -> None:
        with (
            mounts.ztfs(space, base, "--lora", adapter) as root,
            peaks.watching(mounts.daemon_of(space, root)),
        ):
            shutil.copytree(root / ".export", merged, copy_function=shutil.copyfile)
        merged.chmod(0o700)

    def by_peft(merged: Path) -> None:
        tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
        tuned.merge_and_unload().save_pretrained(merged)

    ways: dict[str, Callable[[Path], object]] = {
        "peft": by_peft,
        "a mount": by_mount,
        "convert": lambda merged: run(space.ztfs, "convert", base, f"{merged}/", "--lora", adapter),
    }
    reference = space.cached("smollm-merged", by_peft) / "model.safetensors"

    def trial(way: str) -> float:
        """Leaves out the seconds that Python takes to import peft, and ends with the model on the disk."""
        access.warm(base / "model.safetensors")
        with space.scratch() as scratch:
            with Stopwatch() as watch:
                ways[way](scratch / "merged")
                run("sync", *(scratch / "merged").iterdir())
            got = load_file(scratch / "merged/model.safetensors")
            torch.testing.assert_close(got, load_file(reference), atol=1e-3, rtol=2**-7)
        return watch.seconds

    seconds = contest(space, {way: partial(trial, way) for way in ways})
    for way in "a mount", "convert":
        detail = f"{seconds[way]:.3g} / {seconds['peft']:.3g} s"
        yield Row(
            f"speed by {way} / peft's load, merge and save", seconds["peft"] / seconds[way], "≥ 2", detail
        )
    yield from memory(peaks, "< 200")


def all_steps(method: str, space: Workspace) -> Iterator[Row]:
    """Reads 7 GiB of the largest weights of Llama 3 70B: dequantized, adapted, and blended with their base."""
    sizes = [(28672, 8192), (8192, 28672)] * space.scaled(4)
    shapes: dict[str, tuple[int, ...]] = {f"layer.{i}": size for i, size in enumerate(sizes)}
    tensors = []
    for name, (outputs, inputs) in shapes.items():
        codes = (inputs // 8, outputs) if method == "gptq" else (inputs, outputs // 8)
        tensors += [
            Tensor(f"{name}.qweight", codes, "int32"),
            Tensor(f"{name}.qzeros", (inputs // 128, outputs // 8), "int32"),
            Tensor(f"{name}.scales", (inputs // 128, outputs), "float16"),
        ]
    folder = Model(f"large-{method}", tensors, "sparse").source(space).parent
    settings = {"quant_method": method, "bits": 4, "group_size": 128}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    adapter, peaks = space.cached("large-adapter", partial(_save_adapter, shapes)), Peaks()
    steps = ["--dequant", "--lora", adapter, "--blend", folder]
    with mounts.ztfs(space, folder, *steps) as root, peaks.watching(mounts.daemon_of(space, root)):
        access.read(access.files(root, (f"{name}.weight" for name in shapes)))
    return memory(peaks, "< 200")


EXPERIMENTS: dict[str, Experiment] = {
    **{f"blend/{dtype}": partial(blend, dtype) for dtype in ("float32", "bfloat16")},
    "lora/SmolLM2-135M-Instruct": isolated(lora),
    **{f"memory/dequant-lora-blend/{method}": partial(all_steps, method) for method in ("gptq", "awq")},
}
