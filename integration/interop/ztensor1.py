"""Runs under ztensor 1.2.3, which cannot share an environment with ztensor 2.

    ztensor1.py write FILE < pickle of (objects, options)
    ztensor1.py read FILE > pickle of objects

An object is (shape, format, attributes, {role: (dtype, bytes)}), so no array crosses between two NumPys.
"""

import pickle
import sys

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np
import ztensor


def write(path):
    objects, options = pickle.load(sys.stdin.buffer)
    with ztensor.Writer(path) as writer:
        for name, (shape, layout, attributes, parts) in objects.items():
            arrays = {role: np.frombuffer(data, dtype) for role, (dtype, data) in parts.items()}
            tensor = ztensor.Tensor(arrays, shape=shape, format=layout, attributes=attributes)
            writer.write(name, tensor, **options)


def read(path):
    objects = {}
    with ztensor.Reader(path) as reader:
        for name in reader:
            tensor = reader.read(name)
            parts = {role: (array.dtype.name, array.tobytes()) for role, array in tensor.components.items()}
            objects[name] = (tensor.shape, tensor.format, tensor.attributes, parts)
    pickle.dump(objects, sys.stdout.buffer)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](sys.argv[2])
