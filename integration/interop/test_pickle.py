"""Plain pickles of NumPy arrays read as those arrays, and nothing in them is run."""

import json
import os
import pickle
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

TYPES = ["?", "i1", ">i2", "u4", "i8", "f2", ">f4", "f8", ">c8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_type_order_and_size(ztfs, mount, tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    arrays = {"scalar": np.array(2.5), "empty": np.zeros((0, 3)), "zeros": np.zeros(5000)}
    for size in (3, 400):
        base = np.random.default_rng(size).uniform(0, 100, (size, 4, 5))
        arrays |= {f"{np.dtype(dtype).name}-{size}": base.astype(dtype) for dtype in TYPES}
        views = {"fortran": base.T, "turned": base.transpose(1, 2, 0), "stepped": base[::-2, 1:]}
        arrays |= {f"{name}-{size}": view for name, view in views.items()}
    ragged = np.array([np.ones(1), np.ones(2)], object)
    others = {"words": np.array(["a", "bc"]), "step": 2**3000, "text": "é" * 5000, "call": MakesAFolder()}
    path = tmp_path / "weights.pkl"
    path.write_bytes(pickle.dumps(arrays | others | {"ragged": ragged}, protocol))

    root = mount(path)
    assert len(list(root.glob("*.bin"))) == len(arrays) + len(ragged)
    for name, array in arrays.items():
        sidecar = json.loads((root / f"{name}.json").read_bytes())
        assert (sidecar["dtype"], tuple(sidecar["shape"])) == (array.dtype.name, array.shape), name
        assert (root / f"{name}.bin").read_bytes() == array.astype(array.dtype.name).tobytes(), name
    metadata = json.loads((root / "__metadata__.json").read_bytes())["metadata"]
    assert (int(metadata["step"]), metadata["text"]) == (others["step"], others["text"])
    assert [part["name"] for part in json.loads(ztfs("ls", "--json", path).stdout)["left_out"]] == ["words"]
    assert not (tmp_path / "ran").exists()


def test_an_array_whose_buffer_went_elsewhere_is_unreadable(ztfs, tmp_path):
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"w": np.ones(3)}, 5, buffer_callback=[].append))
    assert "buffer_callback" in ztfs("cat", tmp_path / "w.pkl", "w.bin", check=False).stderr


@dataclass(slots=True)
class Layer:
    kernel: np.ndarray


def test_slots_byte_keys_and_narrow_scalars(ztfs, tmp_path):
    path = tmp_path / "m.pkl"
    scalars = {"half": np.float16(0.25), "brain": ml_dtypes.bfloat16(-1.5)}
    path.write_bytes(pickle.dumps({b"dense": Layer(np.arange(3.0))} | scalars))
    assert ztfs("cat", path, "dense.kernel.bin", text=False).stdout == np.arange(3.0).tobytes()
    assert json.loads(ztfs("cat", path, "__metadata__.json").stdout)["metadata"] == {
        "half": 0.25,
        "brain": -1.5,
    }


@pytest.mark.parametrize("protocol", [0, 1])
def test_older_protocols_get_a_remedy(ztfs, tmp_path, protocol):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps({"w": np.ones(2)}, protocol))
    assert "protocol 0 or 1" in ztfs("ls", tmp_path / "m.pkl", check=False).stderr
