"""A Hugging Face folder to a bfloat16 GGUF that llama.cpp runs, against the Python way to convert it."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import safe_open

from bench import access
from bench.measure import Peaks, Stopwatch, contest
from bench.results import Experiment, Row, memory
from bench.workspace import MIB, Unavailable, Workspace, run

# Each model, and the name of its embeddings.
MODELS = {
    "openai-community/gpt2": "wte.weight",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "model.embed_tokens.weight",
}
CONVERTER = "LLAMA_CPP_CONVERTER"
LOAD_AND_SAVE = """
import sys, torch, transformers
source, copy = sys.argv[1:]
transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).save_pretrained(copy)
transformers.AutoTokenizer.from_pretrained(source).save_pretrained(copy)
"""


def _download(name: str) -> Path:
    files = ["model.safetensors", "config.json", "generation_config.json", "tokenizer*.json"]
    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except OSError as error:
        raise Unavailable(f"{name} cannot be downloaded: {error}") from error


def _peer(folder: Path) -> tuple[str, list[str | Path]]:
    """Returns its name, and its command but for the output."""
    if not importlib.util.find_spec("transformers"):
        raise Unavailable("transformers is not installed")
    if script := os.environ.get(CONVERTER):
        return "llama.cpp's converter", [sys.executable, script, folder, "--outtype", "bf16", "--outfile"]
    return "transformers' load and save", [sys.executable, "-c", LOAD_AND_SAVE, folder]


def _timed(command: list[str | Path], output: Path, peaks: Peaks) -> float:
    """Ends with the output on the disk."""
    with Stopwatch() as watch:
        quiet = subprocess.DEVNULL
        with subprocess.Popen([*command, output], stdout=quiet, stderr=quiet) as process:
            with peaks.watching(process.pid):
                if process.wait():
                    raise RuntimeError(f"{command[:3]} exited with {process.returncode}")
        run("sync", *(output.iterdir() if output.is_dir() else [output]))
    return watch.seconds


def _check(model: Path, folder: Path, embeddings: str) -> None:
    with safe_open(folder / "model.safetensors", "numpy") as source:
        want = source.get_tensor(embeddings).astype("bfloat16")
    # The reader would take seconds over the vocabulary, so the embeddings are looked for as bytes.
    if want.tobytes() not in model.read_bytes():
        raise AssertionError(f"{model} lacks the embeddings in bfloat16")


def to_gguf(name: str, space: Workspace) -> Iterator[Row]:
    folder = _download(name)
    peer, peer_command = _peer(folder)
    ours, theirs = Peaks(), Peaks()

    def trial(command: list[str | Path], peaks: Peaks) -> float:
        access.warm(folder / "model.safetensors")
        with space.scratch() as scratch:
            seconds = _timed(command, scratch / "model.gguf", peaks)
            if peaks is ours:
                _check(scratch / "model.gguf", folder, MODELS[name])
        return seconds

    command: list[str | Path] = [space.ztfs, "convert", "--for", "llama.cpp", "--dtype", "bfloat16", folder]
    seconds = contest(space, {"ztfs": partial(trial, command, ours)}, warm_up=False)
    seconds |= contest(space.for_slow_work(), {peer: partial(trial, peer_command, theirs)}, warm_up=False)
    detail = (
        f"{seconds['ztfs']:.3g} / {seconds[peer]:.3g} s; the peer held {theirs.bytes['VmHWM'] / MIB:.0f} MiB"
    )
    yield Row(f"speed / {peer}", seconds[peer] / seconds["ztfs"], "≥ 10", detail)
    yield from memory(ours, "< 200")


EXPERIMENTS: dict[str, Experiment] = {
    f"for/{Path(name).name}/bf16": partial(to_gguf, name) for name in MODELS
}
