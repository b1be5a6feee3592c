"""What PyTorch saves reads right, and nothing in it is run."""

import argparse
import json
import os
import pickle
import tarfile
import zipfile
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file
from torch.distributed._shard import sharded_tensor
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128"),
]
# torch.load cannot read these back from the legacy layout.
NEWER_DTYPES = ["uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]
Pair = namedtuple("Pair", "first second")
RANKS = 4
BASE = torch.arange(7.0 * 50 * 31).reshape(7, 50, 31)
PLACEMENTS = {
    "rows": (Shard(0), Shard(0)),
    "grid": (Shard(2), Shard(1)),
    "half": (Replicate(), Shard(1)),
    "whole": (Replicate(), Replicate()),
}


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


def left_out(ztfs, path):
    return [part["name"] for part in json.loads(ztfs("ls", "--json", path).stdout).get("left_out") or []]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_pickles_of_tensors(ztfs, mount, tmp_path, protocol):
    tensors = {name: BASE.to(getattr(torch, name)).transpose(0, 2) for name in DTYPES + NEWER_DTYPES}
    tensors |= {
        "small": torch.ones(2),
        "empty": torch.ones(0),
        "parameter": torch.nn.Parameter(BASE[2:, ::3]),
    }
    path = tmp_path / "weights.pkl"
    path.write_bytes(pickle.dumps(tensors | {"net": network()}, protocol))
    assert_shows(mount(path), tensors | network().state_dict(prefix="net."))
    assert left_out(ztfs, path) == []


def test_what_a_state_dict_lacks_is_named(ztfs, mount, save):
    module = network()
    module[0].register_buffer("cache", torch.ones(2), persistent=False)
    module[1].table = [torch.ones(3)]
    module.add_module("rnn", torch.nn.GRU(2, 2))
    path = save(module)
    assert_shows(mount(path), module.state_dict())
    assert sorted(left_out(ztfs, path)) == ["0.cache", "1.table"]


@pytest.mark.filterwarnings("ignore")
def test_torchscript_zipped_and_unzipped(ztfs, mount, tmp_path):
    linear, path = torch.nn.Linear(4, 3).eval(), tmp_path / "m.pt"
    script(linear).save(path)
    assert_shows(mount(path), linear.state_dict())
    freeze(trace(linear, torch.ones(4))).save(path, _extra_files={"notes": "x"})
    constants = {"constants.0": linear.weight, "constants.1": linear.bias}
    assert_shows(mount(path), constants)
    assert {"extra/notes", "code/"} <= set(left_out(ztfs, path))
    zipfile.ZipFile(path).extractall(tmp_path)
    assert_shows(mount(tmp_path / "m"), constants)


def save_as_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (2, 2))
    state = {name: distribute_tensor(BASE, mesh, placements) for name, placements in PLACEMENTS.items()}
    state["few"] = distribute_tensor(BASE[:2].bfloat16(), mesh, PLACEMENTS["rows"])
    shard = sharded_tensor.Shard.from_tensor_and_offsets(BASE[rank : rank + 1].clone(), [rank, 0, 0], rank)
    state["sharded"] = sharded_tensor.init_from_local_shards([shard], RANKS, 50, 31)
    torch.save(state, folder / f"rank{rank}.pt")
    others = {"scalar": torch.tensor(3), "empty": torch.ones(0, 2), "step": 7, "pair": (torch.ones(2), "x")}
    dcp.save(state | others, checkpoint_id=folder / "checkpoint")
    dcp.save(state | others, checkpoint_id=folder / "uncoordinated", use_collectives=False)
    dist.destroy_process_group()


def test_what_several_ranks_save(ztfs, mount, tmp_path):
    torch.multiprocessing.start_processes(save_as_rank, (tmp_path,), RANKS, start_method="fork")
    tensors = dict.fromkeys(PLACEMENTS, BASE) | {"few": BASE[:2].bfloat16(), "sharded": BASE[:RANKS]}
    root = mount(tmp_path / "checkpoint")
    others = {"scalar": torch.tensor(3), "empty": torch.ones(0, 2), "pair.0": torch.ones(2)}
    assert_shows(root, tensors | others)
    assert metadata(root) == {"step": 7, "pair.1": "x"}
    assert left_out(ztfs, tmp_path / "checkpoint") == []
    ztfs("verify", tmp_path / "checkpoint")

    assert_shows(mount(tmp_path / "uncoordinated"), tensors | others)
    copies = json.loads(ztfs("ls", "--json", tmp_path / "uncoordinated").stdout)["left_out"]
    assert [copy["file"] for copy in copies] == [f"__{rank}.metadata" for rank in range(1, RANKS)]

    shares = {"rows": BASE[:2], "grid": BASE[:, :25, :16], "half": BASE[:, :25], "whole": BASE}
    assert_shows(mount(tmp_path / "rank0.pt"), shares | {"few": BASE[:1].bfloat16(), "sharded": BASE[:1]})
    notice = ztfs("ls", tmp_path / "rank0.pt").stderr
    assert "rows" in notice and "whole" not in notice
    assert (
        "--allow incomplete" in ztfs("convert", tmp_path / "rank0.pt", tmp_path / "x.zt", check=False).stderr
    )


def save_shares(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    state = {name: distribute_tensor(BASE, mesh, placements) for name, placements in PLACEMENTS.items()}
    state["few"] = distribute_tensor(BASE[:2].bfloat16(), mesh, PLACEMENTS["rows"])
    net = parallelize_module(two_layers(), mesh["tensor"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    state |= fully_shard(net, mesh=mesh["data"]).state_dict() | {"buffer": torch.ones(3)}
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(folder / "hub"), save_distributed=True))
    shard = sharded_tensor.Shard.from_tensor_and_offsets(BASE[rank : rank + 1].clone(), [rank, 0, 0], rank)
    state["sharded"] = sharded_tensor.init_from_local_shards([shard], RANKS, 50, 31)
    torch.save(state, folder / "fsdp" / f"model_world_size_{RANKS}_rank_{rank}.pt")
    torch.save({"moment": torch.ones(2)}, folder / "fsdp" / f"optim_world_size_{RANKS}_rank_{rank}.pt")
    torch.save({"rows": state["rows"], "own": torch.tensor([rank])}, folder / "experts" / f"rank{rank}.pt")
    dist.destroy_process_group()


def two_layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Linear(8, 5))


def test_the_files_of_ranks_are_joined(ztfs, mount, tmp_path):
    for name in ("fsdp", "experts"):
        (tmp_path / name).mkdir()
    torch.multiprocessing.start_processes(save_shares, (tmp_path,), RANKS, start_method="fork")
    tensors = dict.fromkeys(PLACEMENTS, BASE) | {"few": BASE[:2].bfloat16(), "buffer": torch.ones(3)}
    tensors |= two_layers().state_dict()
    assert_shows(mount(tmp_path / "hub"), tensors)
    assert_shows(mount(tmp_path / "fsdp"), tensors | {"sharded": BASE[:RANKS]})
    ztfs("verify", tmp_path / "fsdp")

    def refusal(source):
        return ztfs("convert", source, tmp_path / "out.zt", check=False).stderr

    assert "different values" in refusal(tmp_path / "experts")
    shares = sorted((tmp_path / "hub").glob("shard-*"))
    for share in shares:
        assert "--allow incomplete" in refusal(share)
    shares[1].unlink()
    assert "do not cover" in refusal(tmp_path / "hub")
    (tmp_path / "fsdp" / f"model_world_size_{RANKS}_rank_3.pt").unlink()
    assert 'rank_3.pt" is missing' in refusal(tmp_path / "fsdp")
    assert not (tmp_path / "out.zt").exists()


def test_ranks_that_do_not_say_how_they_were_split_are_refused(ztfs, tmp_path):
    zero3 = {"module": {"w": torch.ones(0)}, "ds_version": "0.20.4"}
    for folder, name, state, remedy in [
        ("llama", "consolidated.0{}.pth", {"w": BASE}, "split among ranks"),
        ("megatron", "mp_rank_0{}/model_optim_rng.pt", {"w": BASE}, "split among ranks"),
        ("zero", "global_step1/zero_pp_rank_{}_mp_rank_00_model_states.pt", zero3, "zero_to_fp32.py"),
    ]:
        files = [tmp_path / folder / name.format(rank) for rank in range(2)]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(state, file)
        for source in (tmp_path / folder, *files):
            done = ztfs("convert", source, tmp_path / "out.zt", check=False)
            assert done.returncode and remedy in done.stderr


def test_a_nemo_archive(ztfs, mount, tmp_path):
    (tmp_path / "saved").mkdir()
    torch.save(two_layers().state_dict(), tmp_path / "saved/model_weights.ckpt")
    (tmp_path / "saved/model_config.yaml").write_text("sample_rate: 16000\n")
    with tarfile.open(tmp_path / "asr.nemo", "w:") as archive:
        archive.add(tmp_path / "saved", arcname=".")
    root = mount(tmp_path / "asr.nemo")
    assert_shows(root, two_layers().state_dict())
    assert (root / "__files__/model_config.yaml").read_text() == "sample_rate: 16000\n"
    ztfs("verify", tmp_path / "asr.nemo")


def test_a_distributed_checkpoint_in_another_serialization_says_so(ztfs, tmp_path):
    writer = dcp.FileSystemWriter(
        tmp_path, serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS
    )
    dcp.save({"w": BASE}, storage_writer=writer, no_dist=True)
    assert "SAFETENSORS" in ztfs("cat", tmp_path, "w.bin", check=False).stderr
