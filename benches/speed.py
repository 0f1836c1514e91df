"""Times autoenc beside its peers in one run, on a machine that is otherwise idle.

    python benches/speed.py [SECTION]... > docs/timings/cpu.md

CELLS=PATTERN keeps the training cells that match, and SEED=N draws the shapes of an earlier run.
"""

import inspect
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import TypeAlias

from classical import classical, inputs
from harness import SEED, Cell, fit, machine, peak
from imported import networks
from markdown_table import show
from training import COMPILES, grids, probes, shapes, variants
from using import commands, encoding, readers, words

Section: TypeAlias = Callable[[], Iterator[Cell]]

# Only these count in the means. Their sides do the same work, and no side's imports are timed.
FAMILIES: dict[str, list[Section]] = {
    "Training": [shapes, variants, probes, grids],
    "Encoding and scoring": [encoding],
    "Imported networks": [networks],
    "PCA on arrays and DataFrames": [inputs],
    "Classical methods": [classical],
    "Word vectors": [words],
}
# Here our time includes the start of the process, and the peer's does not.
FROM_THE_START: list[Section] = [commands, readers]


def table(cells: list[Cell]) -> None:
    """A library's time is that of its fastest way."""
    libraries = list(dict.fromkeys(way.split(",")[0] for cell in cells for way in cell.peers))

    def row(cell: Cell) -> list[str]:
        times = [[v for way, v in cell.peers.items() if way.startswith(it)] for it in libraries]
        theirs = [f"{min(it):.3g}" if it else "" for it in times]
        ends = [f"{cell.ratio:.2f}", *cell.more.values()]
        return [cell.name, str(cell.cores), f"{cell.ours:.3g}", *theirs, *ends]

    show(["Cell", "Cores", "autoenc", *libraries, "Ratio", *cells[0].more], list(map(row, cells)))


def measure(section: Section, latencies: list[Cell]) -> list[Cell]:
    """Prints the section's table. Its cells of a single row go to `latencies` instead."""
    if section.__name__ not in (sys.argv[1:] or [section.__name__]):
        return []
    print(f"## {section.__name__.capitalize()}\n\n{inspect.getdoc(section)}\n", flush=True)
    cells: list[Cell] = []
    for cell in section():
        print(f"{cell.ratio:.2f} {cell}", file=sys.stderr)
        (latencies if cell.is_one_row else cells).append(cell)
    if cells:
        table(cells)
    return cells


def summary(name: str, cells: list[Cell]) -> list[str]:
    mean = statistics.geometric_mean(cell.ratio for cell in cells)
    worst = min(cells, key=lambda cell: cell.ratio)
    slower = sum(cell.ratio < 1 for cell in cells)
    return [name, str(len(cells)), f"{mean:.2f}", str(slower), f"{worst.ratio:.2f}", worst.name]


def main() -> None:
    fit("mnist", "--method=pca", "--dim=2")  # Downloads MNIST if it is not in the cache.
    print("# Timings on a CPU\n")
    print("`make bench` writes this page, and [Performance](../performance.md) has the method.\n")
    print(f"The processor is {machine()}. One core's peak in f32 is {peak():.0f} GFLOP/s.")
    compiled = "every network" if COMPILES else "only the first network"
    print(f"Shapes are drawn with `SEED={SEED}`. `torch.compile` was tried on {compiled}.\n")
    latencies: list[Cell] = []
    families = {
        name: [cell for section in sections for cell in measure(section, latencies)]
        for name, sections in FAMILIES.items()
    }
    for section in FROM_THE_START:
        measure(section, latencies)
    if latencies:
        print("## One row\n\nSeconds for one call, which is mostly each library's overhead.\n")
        table(latencies)
    # Those have only eager PyTorch beside them, which is not the fastest peer for small networks.
    others = [cells for name, cells in families.items() if name != "Imported networks"]
    families["All but the imported networks"] = [cell for cells in others for cell in cells]
    print("## Means\n")
    header = [
        "Family",
        "Cells",
        "Geometric mean",
        "Slower than a peer",
        "Worst ratio",
        "Worst cell",
    ]
    show(header, [summary(name, cells) for name, cells in families.items() if cells])


if __name__ == "__main__":
    if "AUTOENC_DATA" in os.environ:
        os.environ["AUTOENC_DATA"] = os.path.abspath(os.environ["AUTOENC_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
