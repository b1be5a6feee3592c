"""Measures the ztfs binary that $ZTFS names beside its peers, and prints the ratios as Markdown.

Results are merged into those of earlier runs. The work folder keeps them, the sweep's CSV and plots,
and the inputs; remove it to have those made anew.
"""

import argparse
import os
import re
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bench import hardware, plots, results, sweep
from bench.experiments import EXPERIMENTS
from bench.workspace import REPOSITORY, Unavailable, Workspace, say

T = TypeVar("T")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", metavar="REGEX", help="run the work whose name matches")
    add("--list", action="store_true", help="print the names instead")
    add("--report", action="store_true", help="measure nothing: print the saved results, and draw the plots")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply the sizes by F, for a smoke test")
    add("--rounds", type=int, default=3, metavar="N", help="take medians of N runs (default 3)")
    add("--work", type=Path, default=REPOSITORY / "build/bench", metavar="DIR", help="default: build/bench")
    arguments = parser.parse_args()
    arguments.names = [name for name in (*EXPERIMENTS, *sweep.CELLS) if arguments.only.search(name)]
    if not arguments.names:
        parser.error("--only matches nothing; --list shows the names")
    if not 0 < arguments.scale <= 1 or arguments.rounds < 1:
        parser.error("--scale must be above 0 and at most 1, and --rounds at least 1")
    return arguments


def make_workspace(arguments: argparse.Namespace) -> Workspace:
    binary = shutil.which(os.environ.get("ZTFS", REPOSITORY / "ztfs"))
    if not binary:
        sys.exit("there is no ztfs binary; run `make`, or set ZTFS to its path")
    folder = arguments.work.resolve() / f"scale-{arguments.scale:g}"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["ZTFS_STATE_DIR"] = str(folder)
    return Workspace(Path(binary).absolute(), folder, arguments.scale, arguments.rounds)


def attempt(name: str, measure: Callable[[], list[T]], failed: list[str]) -> list[T]:
    """Returns nothing for work that fails, so that the rest still runs and no older result stands in."""
    start = time.monotonic()
    try:
        return measure()
    except Unavailable as reason:
        say(f"  skipped: {reason}")
    except Exception:  # noqa: BLE001 (it is printed, and fails the run)
        traceback.print_exc()
        failed.append(name)
    finally:
        say(f"{name}: {time.monotonic() - start:.1f} s")
    return []


def main() -> None:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(arguments.names))
        return
    # Unwind as on Ctrl-C, so that everything is unmounted.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    space = make_workspace(arguments)
    saved = space.folder / "results.json"
    table = space.folder / "sweep.csv"
    rows = results.load(saved)
    failed: list[str] = []

    def run_one(name: str) -> None:
        if cell := sweep.CELLS.get(name):
            sweep.merge(table, cell, attempt(name, lambda: sweep.measure(space, cell), failed))
        else:
            rows[name] = attempt(name, lambda: list(EXPERIMENTS[name](space)), failed)
            results.save(saved, rows)

    for name in () if arguments.report else arguments.names:
        run_one(name)
    if any(name in sweep.CELLS for name in arguments.names):
        plots.draw(table)
        say(f"the sweep and its plots are in {table.parent}")
    print(hardware.describe(space), end="\n\n")
    print(results.markdown({name: rows[name] for name in arguments.names if name in rows}))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
