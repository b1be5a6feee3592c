"""Draws the plots from the sweep's CSV alone."""

from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from bench import sweep

READERS = {
    "ztfs": ("ztfs, with any time to mount", "#0072b2"),
    "library": ("the format's library", "#b0b0b0"),
}
BAR = 0.4
# Text stays text and ids are fixed, so the files are small and change only with the data.
STYLE: dict[Any, object] = {"svg.fonttype": "none", "svg.hashsalt": "ztfs", "font.size": 9}


class Plot(NamedTuple):
    title: str
    label: str
    # The values that each column may have.
    where: dict[str, str]


PLOTS = {
    "formats": Plot(
        "First full load, by format",
        "{format}",
        {"workload": "large matrix", "data": "weights", "operation": "load", "state": "first"},
    ),
    "workloads": Plot(
        "First reads, by workload",
        "{workload}, {operation} ({format})",
        {"workload": "mixed small llama", "operation": "load mmap tenth"},
    ),
    "cache": Plot(
        "Cold, first and repeated reads of 50 MB tensors",
        "{operation} ({format}), {state}",
        {"workload": "large", "format": "safetensors zt", "operation": "load mmap"},
    ),
    "data": Plot(
        "First full load of compressed tensors, by data",
        "{format}, {data}",
        {"format": "zt-zstd tsar", "operation": "load"},
    ),
    "writing": Plot("Converting from safetensors, with sync", "{workload}, {format}", {"operation": "write"}),
}


def _draw(plot: Plot, records: list[sweep.Record], path: Path) -> None:
    labels = sorted({plot.label.format(**record) for record in records})
    figure = Figure(figsize=(6.5, 1.1 + 0.32 * len(labels)), layout="constrained")
    axes = figure.subplots()
    for index, (reader, (legend, colour)) in enumerate(READERS.items()):
        own = [record for record in records if record["reader"] == reader]
        places = [labels.index(plot.label.format(**record)) + (index - 0.5) * BAR for record in own]
        speeds = [int(record["bytes"]) / float(record["seconds"]) / 1e9 for record in own]
        axes.bar_label(axes.barh(places, speeds, BAR, color=colour, label=legend), fmt="%.3g", padding=2)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=plot.title, xlabel="GB/s of tensor data", ylim=(len(labels) - 0.5, -0.5), xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(READERS), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(table: Path) -> None:
    """Writes the plots beside the CSV."""
    records = sweep.load(table)
    for name, plot in PLOTS.items():
        chosen = [r for r in records if all(r[key] in values.split() for key, values in plot.where.items())]
        if chosen:
            with matplotlib.rc_context(STYLE):
                _draw(plot, chosen, table.with_name(f"{name}.svg"))
