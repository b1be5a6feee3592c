"""The README's first screen and the recipes work as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY = Path(__file__).parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def examples(page, until):
    """Returns the page's examples before the text `until`, as one shell script."""
    text = (REPOSITORY / page).read_text().split(until)[0]
    python = "python - <<'END'\nimport numpy, pathlib, torch, transformers\n{}END\n"
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    return "".join(code if kind == "sh" else python.format(code) for kind, code in blocks)


@pytest.fixture
def shell(ztfs, mount_points, state_dir, tmp_path):
    mount_points += [tmp_path / "smol", tmp_path / "model"]
    binary = Path(ztfs("--version").args[0])
    path = os.pathsep.join([str(binary.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "ZTFS_STATE_DIR": state_dir}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def run(script):
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, text=True
        )

    return run


def test_first_screen(shell, tmp_path):
    shown = shell(examples("README.md", "It is one static binary"))
    assert re.search(r"(?s)family +llama.*no NaN or infinity in 9 tensors.*Paris", shown)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "shards").dtype == torch.float16


def test_recipes(shell, cache_folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(cache_folder(SMOLLM))
    norm = model.model.norm.weight.detach().clone()
    model.model.layers[3].mlp.up_proj.weight.data[5, 7] = torch.nan
    model.save_pretrained(tmp_path / "diverged")
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(model, config).save_pretrained(tmp_path / "adapter")

    shown = shell(examples("docs/recipes.md", "## Running in a container"))

    assert re.search(r"(?s)cosine 0\.99.*Rome.*layers\.3\.mlp\.up_proj\.weight.*\[5, 7\]", shown)
    assert (tmp_path / "where.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "part-00001-of-00003.gguf").exists()
    assert "Ada" in gguf.GGUFReader(tmp_path / "smol.gguf").fields["tokenizer.chat_template"].contents()
    assert "Ada" in AutoTokenizer.from_pretrained(tmp_path / "shards").chat_template
    edited = AutoModelForCausalLM.from_pretrained(tmp_path / "shards").model.norm.weight
    torch.testing.assert_close(edited, norm * 0.5, rtol=0, atol=0)
