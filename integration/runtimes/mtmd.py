"""Encodes an image with llama.cpp's libmtmd: mtmd.py MODEL PROJECTOR PIXELS.npy RESULT.npy.

It is a program of its own, since the library aborts the process on a bad file.
"""

import ctypes as c
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

POINTER = c.c_void_p


class ModelParameters(c.Structure):
    _fields_ = [("defaults", c.c_uint64 * 32)]


class Parameters(c.Structure):
    _fields_ = [
        ("use_gpu", c.c_bool),
        ("print_timings", c.c_bool),
        ("threads", c.c_int),
        ("image_marker", c.c_char_p),
        ("media_marker", c.c_char_p),
        ("flash_attention", c.c_int),
        ("warmup", c.c_bool),
        ("image_min_tokens", c.c_int),
        ("image_max_tokens", c.c_int),
        ("callback", POINTER * 2),
    ]


class Text(c.Structure):
    _fields_ = [("text", c.c_char_p), ("add_special", c.c_bool), ("parse_special", c.c_bool)]


def encode(model_file: str, projector: str, pixels: np.ndarray) -> np.ndarray:
    library = c.CDLL(str(Path(str(shutil.which("llama-results"))).resolve().parents[1] / "lib/libmtmd.so"))

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(library, name)
        function.restype = result
        value = function(*arguments)
        assert result is not POINTER or value, f"{name} failed"
        return POINTER(value) if result is POINTER else value

    call("llama_backend_init", None)
    defaults = call("llama_model_default_params", ModelParameters)
    model = call("llama_model_load_from_file", POINTER, model_file.encode(), defaults)
    parameters = call("mtmd_context_params_default", Parameters)
    parameters.use_gpu = parameters.warmup = False
    parameters.threads, parameters.flash_attention, parameters.image_min_tokens = 1, 0, 1
    context = call("mtmd_init_from_file", POINTER, projector.encode(), model, parameters)

    bitmap = call("mtmd_bitmap_init", POINTER, pixels.shape[1], pixels.shape[0], pixels.tobytes())
    chunks, text = call("mtmd_input_chunks_init", POINTER), Text(parameters.media_marker, False, True)
    assert not call("mtmd_tokenize", c.c_int, context, chunks, c.byref(text), c.byref(bitmap), c.c_size_t(1))
    count = call("mtmd_input_chunks_size", c.c_size_t, chunks)
    parts = [call("mtmd_input_chunks_get", POINTER, chunks, c.c_size_t(i)) for i in range(count)]
    (image,) = [part for part in parts if call("mtmd_input_chunk_get_type", c.c_int, part) == 1]
    assert not call("mtmd_encode_chunk", c.c_int, context, image)
    tokens = call("mtmd_input_chunk_get_n_tokens", c.c_size_t, image)
    width = call("llama_model_n_embd_inp", c.c_int, model)
    return np.ctypeslib.as_array(call("mtmd_get_output_embd", c.POINTER(c.c_float), context), (tokens, width))


if __name__ == "__main__":
    np.save(sys.argv[4], encode(sys.argv[1], sys.argv[2], np.load(sys.argv[3])))
