"""The Python package installs as the README says, and then reads and mounts a real model."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

REPOSITORY = Path(__file__).parents[2]
NAME = "embeddings.LayerNorm.weight"
USE = f"""
import numpy, sys, ztfs
with ztfs.open(sys.argv[1]) as model, ztfs.mount(sys.argv[1], ro=True) as folder:
    print(model["{NAME}"].tolist(), numpy.load(folder / ".npy/{NAME}.npy").tolist())
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_a_new_environment_reads_and_mounts(cache_folder, state_dir, tmp_path, way):
    requirement = f"git+file://{REPOSITORY}#subdirectory=cmd/python"
    if way == "wheel":
        subprocess.run(["make", "dist", f"PYTHON={sys.executable}"], cwd=REPOSITORY, check=True)
        (requirement,) = REPOSITORY.glob(f"dist/*_{platform.machine()}.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", requirement], check=True)

    folder = cache_folder("sentence-transformers/all-MiniLM-L6-v2")
    environment = {**os.environ, "PATH": "/usr/bin:/bin", "ZTFS_STATE_DIR": state_dir}
    command = [tmp_path / "venv/bin/python", "-c", USE, folder]
    shown = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    want = load_file(Path(folder, "model.safetensors"))[NAME].tolist()
    assert shown == f"{want} {want}\n"
