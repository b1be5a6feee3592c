"""The manual's examples work as they are written.

Each page's sh, console and python blocks run in order, in a fresh copy of the inputs. A console block also
shows output, where a line of "..." stands for any lines. A block that cannot run here is fenced as text.
"""

import gc
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from realmodels import manual_inputs

REPOSITORY = Path(__file__).parents[2]
MANUAL = REPOSITORY / "docs"
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# interop/test_python.py runs python.md. The other two have no examples.
NOT_RUN_HERE = {"architecture.md", "performance.md", "python.md"}
HAVE_THEIR_OWN_TEST = {"cluster.md", "libraries.md", "recipes.md"}
PAGES = sorted(
    str(page.relative_to(MANUAL))
    for page in [*MANUAL.glob("*.md"), *MANUAL.glob("formats/*.md")]
    if page.name not in NOT_RUN_HERE | HAVE_THEIR_OWN_TEST
)


@pytest.fixture(scope="session")
def inputs(ztfs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    manual_inputs.save_models(folder)
    manual_inputs.save_arrays(folder)
    ztfs("convert", folder / "model", folder / "model.gguf", "--dtype", "float16")
    ztfs("convert", folder / "model", f"{folder}/fp8-model/", "--quantize", "fp8")
    return folder


@pytest.fixture
def shell(ztfs, mount_points, state_dir, tmp_path):
    """shell(script) runs a script in tmp_path, and returns its standard output."""
    mount_points += [tmp_path / name for name in ("mnt", "out", "smol")]
    binary = Path(ztfs("--version").args[0])
    path = os.pathsep.join([str(binary.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"PATH": path, "ZTFS_STATE_DIR": state_dir, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(script):
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | settings, stdin=subprocess.DEVNULL, errors="replace"
        )

    return run


def check_transcript(shell, transcript):
    command, *shown = transcript.splitlines()
    printed = [line.split() for line in shell(command.removeprefix("$ ")).splitlines()]
    for line in shown:
        assert line == "..." or line.split() in printed


@pytest.fixture
def run_page(shell, inputs, tmp_path, monkeypatch):
    """run_page(name) runs a page's examples, and returns what its sh blocks printed."""
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(page):
        blocks = BLOCK.findall((MANUAL / page).read_text())
        assert blocks, f"{page} has no example"
        printed = ""
        for language, code in blocks:
            if language == "sh":
                printed += shell(code)
            elif language == "console":
                check_transcript(shell, code)
            else:
                exec(code, {})  # noqa: S102 - a new process would import torch again
                gc.collect()  # A mapped array would keep its mount busy.
        return printed

    return run


def test_the_readmes_remote_example(shell, tmp_path):
    section = (REPOSITORY / "README.md").read_text().split("\n## Remote models\n")[1]
    shown = shell("".join(code for _, code in BLOCK.findall(section)))
    assert re.search(r"(?s)family +llama.*no NaN or infinity in 9 tensors.*Paris", shown)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "shards").dtype == torch.float16


@pytest.mark.parametrize("page", PAGES)
def test_page(run_page, page):
    run_page(page)


def test_libraries(run_page, ollama):
    run_page("libraries.md")
    assert ollama("show", model="tuned")["details"]["family"] == "llama"


def test_cluster(run_page, s3, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("PET_MASTER_PORT", str(free.getsockname()[1]))  # torchrun's --master-port
    monkeypatch.setenv("PET_MASTER_ADDR", "127.0.0.1")
    run_page("cluster.md")
    assert s3.stat_object("models", "half/model.safetensors.index.json").size > 0


def test_recipes(run_page, tmp_path):
    shown = run_page("recipes.md")

    assert re.search(r"(?s)Rome.*layers\.3\.mlp\.up_proj\.weight.*\[5, 7\]", shown)
    assert (tmp_path / "where.png").read_bytes().startswith(b"\x89PNG")
    assert "Ada" in gguf.GGUFReader(tmp_path / "model.gguf").fields["tokenizer.chat_template"].contents()
    assert "Ada" in AutoTokenizer.from_pretrained(tmp_path / "model").chat_template
    assert (AutoModelForCausalLM.from_pretrained(tmp_path / "model").model.norm.weight == 0.5).all()
