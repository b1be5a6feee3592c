"""Describes the machine that the results come from."""

import os
import platform
import re
from pathlib import Path

from bench.workspace import GIB, Workspace, run


def describe(space: Workspace) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    filesystem = run("df", "--output=fstype", space.folder).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}, "
        f"{memory:.0f} GiB of memory, Linux {platform.release()}, {filesystem}, "
        f"{'as' if os.geteuid() == 0 else 'not as'} root."
    )
