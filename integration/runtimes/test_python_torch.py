"""The Python package gives PyTorch what safetensors does, in a DataLoader's workers too."""

import torch
import ztfs as package
from safetensors.torch import save_file


def test_a_data_loader_reads_mapped_and_converted_tensors(ztfs_on_path, tmp_path):
    values = torch.randn(300, 256, generator=torch.Generator().manual_seed(0))
    types = [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int8]
    tensors = {str(dtype): values.to(dtype) for dtype in types} | {"scalar": values[0, 0].bfloat16()}
    save_file(tensors, tmp_path / "m.safetensors")
    with package.open(tmp_path / "m.safetensors") as model:
        for name, want in tensors.items():
            got = model.torch(name)
            assert got.dtype == want.dtype and torch.equal(got.float(), want.float())

    with package.open(tmp_path / "m.safetensors", dtype="bfloat16") as model:
        names = ["torch.float32", "torch.bfloat16"] * 2
        workers = {"num_workers": 2, "timeout": 60, "multiprocessing_context": "fork"}
        loaded = list(torch.utils.data.DataLoader(names, None, collate_fn=model.torch, **workers))
    assert [torch.equal(got, values.bfloat16()) for got in loaded] == [True] * 4
