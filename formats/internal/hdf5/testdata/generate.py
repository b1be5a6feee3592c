"""Writes the fixtures beside this file. Every dataset of numbers counts up from 0."""

from pathlib import Path

import h5py
import numpy as np

for version in ("earliest", "latest"):
    with h5py.File(Path(__file__).with_name(f"{version}.h5"), "w", libver=version) as file:
        values = np.arange(35, dtype="<i2").reshape(5, 7)
        file["group/plain"] = values
        file["big-endian"] = values.astype(">i2")
        file["soft"] = h5py.SoftLink("/group/plain")
        file["group/loop"] = file["group"]
        file["text"] = "words"
        file.attrs["rate"] = 0.5
        file.create_dataset("fixed", data=values, chunks=(2, 3), compression="gzip", shuffle=True, fletcher32=True)
        file.create_dataset("growing", data=values, chunks=(2, 3), maxshape=(9, None))
        file.create_dataset("endless", data=values, chunks=(2, 3), maxshape=(None, None), compression="gzip")
        file.create_dataset("single", data=values, chunks=(5, 7), compression="gzip")
        file.create_dataset("lzf", data=values, compression="lzf")
