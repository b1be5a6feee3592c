"""Builds the ztfs command into the wheel. GOARCH chooses the processor, as for any Go build."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class BuildCommand(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building ztfs needs Go 1.26 on the PATH; install it, or install a wheel")
        self._scratch = tempfile.TemporaryDirectory()
        binary = Path(self._scratch.name, "ztfs")
        build = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", str(binary), "../ztfs"]
        subprocess.run(build, cwd=self.root, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
        build_data["shared_scripts"][str(binary)] = "ztfs"
        build_data["extra_metadata"][str(Path(self.root, "../../LICENSE").resolve())] = "LICENSE"
        build_data["pure_python"] = False

        system, processor = subprocess.check_output(["go", "env", "GOOS", "GOARCH"], text=True).split()
        if system == "linux" and processor in MACHINES:
            # The binary is static, so it suits any C library and any Python.
            machine = MACHINES[processor]
            build_data["tag"] = f"py3-none-manylinux2014_{machine}.musllinux_1_1_{machine}"
        else:
            build_data["infer_tag"] = True
