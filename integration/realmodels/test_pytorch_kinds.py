"""The other things that PyTorch saves: plain pickles, TorchScript, and what several ranks write."""

import json
import os
import pickle
import zipfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from test_pytorch import DTYPES, NEWER_DTYPES, assert_shows, metadata, network
from torch.distributed._shard import sharded_tensor
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

RANKS = 4
BASE = torch.arange(7.0 * 50 * 31).reshape(7, 50, 31)
PLACEMENTS = {
    "rows": (Shard(0), Shard(0)),
    "grid": (Shard(2), Shard(1)),
    "half": (Replicate(), Shard(1)),
    "whole": (Replicate(), Replicate()),
}


def left_out(ztfs, path):
    return [part["name"] for part in json.loads(ztfs("ls", "--json", path).stdout).get("left_out") or []]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_pickles_of_tensors(ztfs, mount, tmp_path, protocol):
    tensors = {name: BASE.to(getattr(torch, name)).transpose(0, 2) for name in DTYPES + NEWER_DTYPES}
    tensors |= {"small": torch.ones(2), "empty": torch.ones(0), "parameter": torch.nn.Parameter(BASE[2:, ::3])}
    path = tmp_path / "weights.pkl"
    path.write_bytes(pickle.dumps(tensors | {"net": network()}, protocol))
    assert_shows(mount(path), tensors | network().state_dict(prefix="net."))
    assert left_out(ztfs, path) == []


def test_what_a_state_dict_lacks_is_named(ztfs, mount, save_module):
    module = network()
    module[0].register_buffer("cache", torch.ones(2), persistent=False)
    module[1].table = [torch.ones(3)]
    module.add_module("rnn", torch.nn.GRU(2, 2))
    path = save_module(module)
    assert_shows(mount(path), module.state_dict())
    assert sorted(left_out(ztfs, path)) == ["0.cache", "1.table"]


@pytest.fixture(params=[True, False])
def save_module(request, tmp_path):
    def save(module):
        torch.save(module, tmp_path / "module.pt", _use_new_zipfile_serialization=request.param)
        return tmp_path / "module.pt"

    return save


@pytest.mark.filterwarnings("ignore")
def test_torchscript_zipped_and_unzipped(ztfs, mount, tmp_path):
    linear, path = torch.nn.Linear(4, 3).eval(), tmp_path / "m.pt"
    torch.jit.script(linear).save(path)
    assert_shows(mount(path), linear.state_dict())
    torch.jit.freeze(torch.jit.trace(linear, torch.ones(4))).save(path, _extra_files={"notes": "x"})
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
    dist.destroy_process_group()


def test_what_several_ranks_save(ztfs, mount, tmp_path):
    torch.multiprocessing.start_processes(save_as_rank, (tmp_path,), RANKS, start_method="fork")
    tensors = dict.fromkeys(PLACEMENTS, BASE) | {"few": BASE[:2].bfloat16(), "sharded": BASE[:RANKS]}
    root = mount(tmp_path / "checkpoint")
    assert_shows(root, tensors | {"scalar": torch.tensor(3), "empty": torch.ones(0, 2), "pair.0": torch.ones(2)})
    assert metadata(root) == {"step": 7, "pair.1": "x"}
    assert left_out(ztfs, tmp_path / "checkpoint") == []
    ztfs("verify", tmp_path / "checkpoint")

    shares = {"rows": BASE[:2], "grid": BASE[:, :25, :16], "half": BASE[:, :25], "whole": BASE}
    assert_shows(mount(tmp_path / "rank0.pt"), shares | {"few": BASE[:1].bfloat16(), "sharded": BASE[:1]})
    [notice] = left_out(ztfs, tmp_path / "rank0.pt")
    assert "rows" in notice and "whole" not in notice
