"""Runs llama.cpp's converter on many folders, with one import of torch.

Usage: converter.py convert_hf_to_gguf.py FOLDER...

It knows a pre-tokenizer by a digest of token ids, which a tiny vocabulary cannot match, so a
folder may name its own in pre-tokenizer.txt. It reads config.json through transformers, which respells
it, unless the folder has a file keep-spelling. It brings its own gguf, hence this separate process.
"""

import json
import runpy
import sys
from pathlib import Path
from typing import Any


def main(script: Path, folders: list[Path]) -> None:
    sys.path.insert(0, str(script.parent))
    converter = runpy.run_path(str(script))
    text_model = sys.modules["conversion.base"].TextModel
    model_base = sys.modules["conversion.base"].ModelBase
    by_digest, respelled = text_model.get_vocab_base_pre, model_base.load_hparams

    def pre_tokenizer(model: Any, tokenizer: Any) -> Any:
        named = model.dir_model / "pre-tokenizer.txt"
        return named.read_text() if named.exists() else by_digest(model, tokenizer)

    def settings(folder: Path, *args: Any, **kwargs: Any) -> Any:
        if (folder / "keep-spelling").exists():
            return json.loads((folder / "config.json").read_text())
        return respelled(folder, *args, **kwargs)

    text_model.get_vocab_base_pre = pre_tokenizer
    model_base.load_hparams = staticmethod(settings)
    for folder in folders:
        flags = ["--fuse-qkv"] if folder.name.endswith("fused") else []
        sys.argv[1:] = [
            str(folder),
            "--model-name",
            "m",
            "--outtype",
            "f32",
            "--outfile",
            f"{folder}.gguf",
            *flags,
        ]
        converter["main"]()


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(folder) for folder in sys.argv[2:]])
