"""Libraries: a mount of a thousand models, and the conversion of a pipeline against diffusers'."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import mounts
from bench.isolation import isolated
from bench.measure import Peaks, Stopwatch, contest, timed_output
from bench.results import Experiment, Row, cost, memory
from bench.workspace import Workspace, run

TENSORS = 300  # as in a model of 32 layers
READY, ALL = "mounting", "opening all"


def _library(space: Workspace, count: int) -> Path:
    def make(root: Path) -> None:
        for number in range(count):
            folder = root / f"checkpoint-{number}"
            folder.mkdir(parents=True)
            (folder / "config.json").write_text("{}")
            values = np.full(64, number, np.float32)
            save_file({f"layers.{i}.weight": values for i in range(TENSORS)}, folder / "model.safetensors")

    return space.cached(f"library-{count}", make)


def _read_all(root: Path, source: Path) -> int:
    """Reads every model as one file, and returns how many there were."""
    names = os.listdir(root)
    for name in names:
        want = (source / name / "model.safetensors").read_bytes()
        assert (root / name / ".export/model.safetensors").read_bytes() == want, name
    return len(names)


def _time_reading(space: Workspace, count: int) -> float:
    source = _library(space, count)
    with mounts.ztfs(space, source) as root, Stopwatch() as watch:
        assert _read_all(root, source) == count
    return watch.seconds


def thousand_models(space: Workspace) -> Iterator[Row]:
    count = max(space.scaled(1000), 20)
    source = _library(space, count)

    def mount() -> float:
        with space.scratch() as scratch:
            try:
                with Stopwatch() as watch:
                    run(space.ztfs, "mount", source, scratch / "mount")
            finally:
                run(space.ztfs, "umount", scratch / "mount")
        return watch.seconds

    def open_all() -> float:
        with Stopwatch() as watch:
            subprocess.run([space.ztfs, "info", source], check=True, stdout=subprocess.DEVNULL)
        return watch.seconds

    yield cost(contest(space, {READY: mount, ALL: open_all}), READY, ALL, "< 0.1")
    sizes = {f"{n:,} models": partial(_time_reading, space, n) for n in (count, count // 10)}
    whole, tenth = sizes
    yield cost(contest(space, sizes), whole, tenth, "≤ 12")

    peaks = Peaks()
    with mounts.ztfs(space, source) as root:
        daemon = mounts.daemon_of(space, root)
        with peaks.watching(daemon):
            _read_all(root, source)
        yield Row("descriptors after reading all", len(os.listdir(f"/proc/{daemon}/fd")), "< 500")
    yield from memory(peaks, "< 200")


def pipeline(space: Workspace) -> Iterator[Row]:
    import diffusers
    import torch
    import transformers

    def make(folder: Path) -> None:
        torch.manual_seed(0)
        width = 32 * max(space.scaled(4), 1)
        unet = diffusers.UNet2DConditionModel(block_out_channels=(width, 2 * width, 4 * width, 4 * width))
        encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(num_hidden_layers=2))
        absent = dict.fromkeys(["tokenizer", "safety_checker", "feature_extractor"])
        parts = {"vae": diffusers.AutoencoderKL(), "scheduler": diffusers.DDIMScheduler(), **absent}
        diffusers.StableDiffusionPipeline(
            unet=unet, text_encoder=encoder, requires_safety_checker=False, **parts
        ).save_pretrained(folder)

    source = space.cached("pipeline", make)
    unet = "unet/diffusion_pytorch_model.safetensors"

    def check(copy: Path) -> None:
        run(space.ztfs, "diff", source / unet, copy / unet, "--dtype", "bfloat16")

    def ours() -> float:
        with space.scratch() as scratch:
            command: list[str | Path] = [space.ztfs, "convert", "--dtype", "bfloat16", source]
            seconds = timed_output(command, f"{scratch}/half/", Peaks())
            check(scratch / "half")
        return seconds

    def theirs() -> float:
        with space.scratch() as scratch:
            with Stopwatch() as watch:
                loaded = diffusers.StableDiffusionPipeline.from_pretrained(
                    source, dtype=torch.bfloat16, tokenizer=None
                )
                loaded.save_pretrained(scratch)
                run("sync", *scratch.rglob("*"))
            check(scratch)
        return watch.seconds

    peer = "diffusers' load, save and sync"
    yield cost(contest(space, {"ztfs": ours, peer: theirs}), peer, "ztfs", "≥ 3")


EXPERIMENTS: dict[str, Experiment] = {
    "library/thousand": thousand_models,
    "library/pipeline": isolated(pipeline),
}
