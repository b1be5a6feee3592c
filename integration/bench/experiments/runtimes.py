"""A Hugging Face folder to a bfloat16 GGUF that llama.cpp runs, against the Python way to convert it.

$LLAMA_CPP_CONVERTER names llama.cpp's convert_hf_to_gguf.py, which no package installs.
"""

import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from safetensors import safe_open

from bench import access, hub
from bench.measure import Peaks, contest, timed_output
from bench.results import Experiment, Row, memory
from bench.workspace import MIB, Unavailable, Workspace

# Each model, and the name of its embeddings.
MODELS = {hub.GPT2: "wte.weight", hub.SMOLLM: "model.embed_tokens.weight"}
CONVERTER = "LLAMA_CPP_CONVERTER"
LOAD_AND_SAVE = """
import sys, torch, transformers
source, copy = sys.argv[1:]
transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).save_pretrained(copy)
transformers.AutoTokenizer.from_pretrained(source).save_pretrained(copy)
"""


def _peer(name: str, folder: Path) -> tuple[str, list[str | Path]]:
    """Returns its name, and its command but for the output."""
    if not importlib.util.find_spec("transformers"):
        raise Unavailable("transformers is not installed")
    # The converter refuses the attention masks that GPT-2's checkpoint holds.
    if (script := os.environ.get(CONVERTER)) and name != hub.GPT2:
        return "llama.cpp's converter", [sys.executable, script, folder, "--outtype", "bf16", "--outfile"]
    return "transformers' load and save", [sys.executable, "-c", LOAD_AND_SAVE, folder]


def _check(model: Path, folder: Path, embeddings: str) -> None:
    with safe_open(folder / "model.safetensors", "numpy") as source:
        want = source.get_tensor(embeddings).astype("bfloat16")
    # The reader would take seconds over the vocabulary, so the embeddings are looked for as bytes.
    if want.tobytes() not in model.read_bytes():
        raise AssertionError(f"{model} lacks the embeddings in bfloat16")


def to_gguf(name: str, space: Workspace) -> Iterator[Row]:
    folder = hub.download(name)
    peer, peer_command = _peer(name, folder)
    ours, theirs = Peaks(), Peaks()

    def trial(command: list[str | Path], peaks: Peaks) -> float:
        access.warm(folder / "model.safetensors")
        with space.scratch() as scratch:
            seconds = timed_output(command, scratch / "model.gguf", peaks)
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
