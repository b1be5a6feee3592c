"""Tiny seeded models, run by llama.cpp and by transformers. Nothing is downloaded."""

import os
import shutil
import sys

import pytest

from runtimes import tiny

# transformers would otherwise fetch code from the Hub and run it.
os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules["kernels"] = None


@pytest.fixture(scope="session", autouse=True)
def llama_cpp():
    if not shutil.which("llama-results"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama.cpp is not on the PATH")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model(case) returns the folder of one of tiny.CASES. Tests must not change it."""
    root = tmp_path_factory.mktemp("tiny")

    def folder(case):
        if not (root / case).exists():
            tiny.make(case, root / case)
        return root / case

    return folder
