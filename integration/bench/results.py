"""Rows of the table, with their targets, and the file that keeps them between runs."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.measure import Peaks
from bench.workspace import MIB, Workspace

RELATIONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    # A relation and a bound, such as "≥ 0.9", or nothing.
    target: str = ""
    detail: str = ""

    def verdict(self) -> str:
        if not self.target:
            return ""
        relation, bound = self.target.split()
        return "yes" if RELATIONS[relation](self.value, float(bound)) else "**no**"


Experiment = Callable[[Workspace], Iterable[Row]]


def speeds(seconds: Mapping[str, float], size: int, targets: Mapping[str, str]) -> Iterator[Row]:
    """Compares the speed of "ztfs" with that of each peer that ran, on `size` bytes."""
    for peer, target in targets.items():
        if "ztfs" in seconds and peer in seconds:
            ours, theirs = (size / seconds[name] / 1e9 for name in ("ztfs", peer))
            yield Row(f"speed / {peer}", ours / theirs, target, f"{ours:.3g} / {theirs:.3g} GB/s")


def cost(seconds: Mapping[str, float], ours: str, peer: str, target: str) -> Row:
    detail = f"{seconds[ours]:.3g} / {seconds[peer]:.3g} s"
    return Row(f"time of {ours} / {peer}", seconds[ours] / seconds[peer], target, detail)


def memory(peaks: Peaks, target: str) -> Iterator[Row]:
    yield Row("peak own memory (RssAnon), MiB", peaks.bytes["RssAnon"] / MIB, target)
    yield Row("peak with the mapped container (VmHWM), MiB", peaks.bytes["VmHWM"] / MIB)


def load(path: Path) -> dict[str, list[Row]]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {name: [Row(**row) for row in rows] for name, rows in saved.items()}


def save(path: Path, results: Mapping[str, list[Row]]) -> None:
    path.write_text(json.dumps(results, default=asdict, indent=1))


def markdown(results: Mapping[str, list[Row]]) -> str:
    table = [["Work", "Measure", "Result", "Target", "Met", "From"], ["---"] * 6]
    for name, rows in results.items():
        for row in rows:
            value = f"{row.value:.{3 if row.value < 10 else 1}f}"
            table.append([f"`{name}`", row.measure, value, row.target, row.verdict(), row.detail])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)
