"""Real weights packed from plain files, and from the changes that a crash left behind."""

import filecmp
import json
import os
import select
import shutil
import signal

import gguf
import numpy as np
import pytest

EDITED = "output_norm.weight"


def stored(path):
    return {
        tensor.name: (tensor.tensor_type, tensor.shape.tolist(), tensor.data.tobytes())
        for tensor in gguf.GGUFReader(path).tensors
    }


def test_extracted_files_pack_to_what_llama_cpp_wrote(ztfs, quantized_gguf, tmp_path):
    ztfs("extract", quantized_gguf, tmp_path / "files")
    for tensor in gguf.GGUFReader(quantized_gguf).tensors:
        assert (tmp_path / f"files/{tensor.name}.bin").read_bytes() == tensor.data.tobytes(), tensor.name
    ztfs("pack", tmp_path / "files", tmp_path / "packed.gguf")
    assert stored(tmp_path / "packed.gguf") == stored(quantized_gguf)


@pytest.fixture
def crashed(ztfs, mount, quantized_gguf, tmp_path):
    """A copy of the model whose daemon was killed after the first value of EDITED was set to 7."""
    path = shutil.copy(quantized_gguf, tmp_path)
    root = mount(path, "--rw")
    with (root / f"{EDITED}.bin").open("r+b") as file:
        file.write(np.float32(7).tobytes())
    with open(os.pidfd_open(json.loads(ztfs("status", "--json", root).stdout)["models"][0]["pid"])) as daemon:
        signal.pidfd_send_signal(daemon.fileno(), signal.SIGKILL)
        select.select([daemon], [], [])
    return path


def test_commit_packs_the_edit_and_nothing_else(ztfs, crashed, quantized_gguf):
    ztfs("commit", crashed)
    want = stored(quantized_gguf)
    kind, shape, data = want[EDITED]
    want[EDITED] = kind, shape, np.float32(7).tobytes() + data[4:]
    assert stored(crashed) == want


def test_discard_leaves_the_model_as_it_was(ztfs, crashed, quantized_gguf, tmp_path):
    assert len(list(tmp_path.iterdir())) == 2
    ztfs("discard", crashed)
    assert [path.name for path in tmp_path.iterdir()] == [quantized_gguf.name]
    assert filecmp.cmp(crashed, quantized_gguf, shallow=False)
