"""Runs an encoder-decoder in libllama, since none of llama.cpp's programs prints its logits.

Usage: encode_decode.py MODEL OUTPUT INPUT_IDS DECODER_IDS, with commas between the ids.
It is a process of its own because libllama and torch each bring an OpenMP.
"""

import ctypes
import shutil
import sys
from pathlib import Path
from typing import Any


class Opaque(ctypes.Structure):
    """Has room for any struct of llama.h, all of which are passed in memory."""

    _fields_ = [("words", ctypes.c_int64 * 64)]


def main(path: str, output: str, prompt: list[int], answer: list[int]) -> None:
    library = ctypes.CDLL(
        str(Path(shutil.which("llama-results") or "").resolve().parents[1] / "lib/libllama.so")
    )

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(library, name)
        function.restype = result
        value = function(*arguments)
        return ctypes.c_void_p(value) if result is ctypes.c_void_p else value

    def run(name: str, ids: list[int]) -> None:
        tokens = (ctypes.c_int32 * len(ids))(*ids)
        if call(name, ctypes.c_int, context, call("llama_batch_get_one", Opaque, tokens, len(ids))):
            sys.exit(f"{name} failed")

    call("ggml_backend_load_all", None)
    defaults = call("llama_model_default_params", Opaque)
    model = call("llama_model_load_from_file", ctypes.c_void_p, path.encode(), defaults)
    context = call(
        "llama_init_from_model", ctypes.c_void_p, model, call("llama_context_default_params", Opaque)
    )
    size = call("llama_vocab_n_tokens", ctypes.c_int, call("llama_model_get_vocab", ctypes.c_void_p, model))
    run("llama_encode", prompt)
    with open(output, "wb") as file:
        for token in answer:
            run("llama_decode", [token])
            file.write(ctypes.string_at(call("llama_get_logits_ith", ctypes.c_void_p, context, -1), 4 * size))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *([int(id) for id in ids.split(",")] for ids in sys.argv[3:]))
