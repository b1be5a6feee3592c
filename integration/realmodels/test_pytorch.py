"""What torch.save writes reads right, and nothing in it is run."""

import argparse
import json
import os
from collections import namedtuple

import numpy as np
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128"),
]
# torch.load cannot read these back from the legacy layout.
NEWER_DTYPES = ["uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]
Pair = namedtuple("Pair", "first second")


@pytest.fixture(params=[(True, 2), (True, 5), (False, 2), (False, 4)], ids=str)
def save(request, tmp_path):
    zipped, protocol = request.param

    def save(value):
        path = tmp_path / "checkpoint.pt"
        torch.save(value, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
        return path

    return save


def assert_shows(root, tensors):
    assert {path.stem for path in root.glob("*.bin")} == set(tensors)
    for name, tensor in tensors.items():
        sidecar = json.loads((root / f"{name}.json").read_text())
        assert (f"torch.{sidecar['dtype']}", sidecar["shape"]) == (str(tensor.dtype), list(tensor.shape))
        dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
        assert (root / f"{name}.bin").read_bytes() == bytes(dense.untyped_storage()), name


def metadata(root):
    return json.loads((root / "__metadata__.json").read_text())["metadata"]


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2, bias=False), torch.nn.BatchNorm2d(3))


def test_every_dtype_and_view(mount, save):
    base = torch.arange(120.0).reshape(4, 5, 6)
    waves = torch.complex(base, base + 1)
    tensors = {name: base.to(getattr(torch, name)).transpose(0, 2) for name in DTYPES + NEWER_DTYPES} | {
        "base": base,
        "tied": base,
        "rows": base[1:3],
        "stepped": base[::2, 1:, ::4],
        "scalar": base[1, 2, 3],
        "empty": base[:, :0],
        "expanded": base[0, :, :1].expand(2, 5, 3),
        "windows": base.flatten().unfold(0, 7, 3),
        "conjugate": waves.conj(),
        "negated": waves.clone().conj().imag,
        "parameter": torch.nn.Parameter(base),
    }
    assert_shows(mount(save(tensors)), tensors)


def test_a_training_checkpoint(mount, save):
    model, array = network(), np.arange(6.0).reshape(2, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.5)
    model(torch.ones(2, 2, 3, 3)).sum().backward()
    optimizer.step()
    args = argparse.Namespace(lr=0.1, device=torch.device("cpu"), mean=torch.ones(2), dtype=torch.half)
    args.itself = args
    plain = {
        "epoch": 3,
        "seed": 2**64 - 1,
        "name": "café",
        "sizes": [1, [2.5, None]],
        "best": np.float64(0.75),
    }
    objects = {"args": args, "pair": Pair(torch.ones(1), 2), "array": array.astype(">f8").T, "raw": b"\xff"}
    root = mount(save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), **plain, **objects}))

    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.state.{number}.{name}": tensor for name, tensor in state.items()}
    assert_shows(
        root, tensors | {"args.mean": args.mean, "pair.0": torch.ones(1), "array": torch.tensor(array.T)}
    )
    shown = metadata(root)
    assert shown["optimizer.param_groups"][0]["lr"] == 0.5
    want = plain | {"args.lr": 0.1, "args.device": 'torch.device("cpu")', "args.dtype": "torch.float16"}
    assert shown.items() >= (want | {"pair.1": 2, "raw": {"$bytes": "/w=="}}).items()


def test_a_whole_module_has_the_names_of_its_state_dict(mount, save):
    assert_shows(mount(save(network())), network().state_dict())


def test_sparse_tensors(mount, save):
    dense = torch.tensor([[0, 1.5, 0], [2, 0, 3]])
    root = mount(save({"coo": dense.to_sparse(), "csr": dense.to_sparse_csr()}))
    assert_shows(root / ".dense", {"coo": dense, "csr": dense})


def test_nothing_is_run(mount, save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert_shows(mount(save({"call": MakesAFolder(), "w": torch.ones(2)})), {"w": torch.ones(2)})
    assert not (tmp_path / "ran").exists()


def test_a_sharded_folder_converts_to_safetensors(ztfs, mount, tmp_path):
    tensors, folder = network().state_dict(), tmp_path / "model"
    folder.mkdir()
    save_torch_state_dict(dict(tensors), folder, max_shard_size=100, safe_serialization=False)
    torch.save(argparse.Namespace(lr=0.1), folder / "training_args.bin")
    assert (folder / "pytorch_model.bin.index.json").exists()
    assert_shows(mount(folder), tensors)
    ztfs("verify", folder)
    ztfs("convert", folder, tmp_path / "model.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), dict(tensors), rtol=0, atol=0)
