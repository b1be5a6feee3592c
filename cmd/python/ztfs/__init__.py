"""Reads and mounts machine learning models, through the ztfs command.

Keywords are the command's flags: `dtype="float32"`, `dequant=True`, `include=["*.bias", "*.norm.*"]`.
"""

from ztfs._command import Error
from ztfs._model import Model, open
from ztfs._mount import mount

__all__ = ["Error", "Model", "mount", "open"]
