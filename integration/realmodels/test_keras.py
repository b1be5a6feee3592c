"""Every way in which Keras saves a model gives that model's weights."""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file

os.environ["KERAS_BACKEND"] = "torch"
import keras  # It reads the backend as it is imported.

SAVES = {
    "m.keras": lambda model, path: model.save(path),
    "legacy.h5": lambda model, path: model.save(path),
    "unzipped": lambda model, path: model.save(path, zipped=False),
    "m.weights.h5": lambda model, path: model.save_weights(path),
    "m.weights.json": lambda model, path: model.save_weights(path, max_shard_size=2e-5),
}


def described(arrays):
    return sorted((array.dtype.name, array.shape, array.tobytes()) for array in arrays)


@pytest.mark.parametrize("name", SAVES)
def test_weights(ztfs, tmp_path, name):
    folder = tmp_path / "saved"
    folder.mkdir()
    # The legacy format does not record that opaque bytes are bfloat16.
    last = keras.layers.Dense(9, dtype="float16" if name == "legacy.h5" else "bfloat16")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(600), last])
    SAVES[name](model, str(folder / name))
    for i, source in enumerate([folder / name, folder]):
        ztfs("convert", source, tmp_path / f"{i}.safetensors")
        got = load_file(tmp_path / f"{i}.safetensors")
        assert described(got.values()) == described(map(np.asarray, model.get_weights()))
