"""The README's examples work, with a ztfs that `make install` has put outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

REPOSITORY = Path(__file__).parents[2]


def write_model(path):
    embedding = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("token_embd.weight", gguf.quantize(embedding, q8_0), raw_dtype=q8_0)
    writer.add_tensor("output_norm.weight", np.zeros(64, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return gguf.dequantize(gguf.quantize(embedding, q8_0), q8_0)


def test_examples(mount_points, state_dir, tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run(["make", "-s", "install", f"PREFIX={prefix}"], cwd=REPOSITORY, check=True)
    assert "ztfs mount" in (prefix / "share/man/man1/ztfs.1").read_text()
    embedding = write_model(tmp_path / "model.gguf")

    section = (REPOSITORY / "README.md").read_text().split("\n## Use\n")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    mount_points += [tmp_path / "model", tmp_path / "half"]
    path = os.pathsep.join([str(prefix / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "ZTFS_STATE_DIR": state_dir}
    shown = subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=environment)

    assert str(embedding[0, :8]) in shown.decode()
    edited = gguf.GGUFReader(tmp_path / "model.gguf")
    np.testing.assert_array_equal(edited.tensors[1].data, np.ones(64, np.float32))
    assert edited.fields["general.name"].contents() == "My model"
    assert (tmp_path / "small.zt").exists()
