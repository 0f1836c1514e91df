"""Times autoenc beside its peers in one run, on a machine that is otherwise idle.

    python benches/speed.py [SECTION]...

Prints the tables of docs/performance.md. CELLS=PATTERN keeps the training cells that match.
"""

import os
import statistics
import sys
import tempfile

from classical import classical, inputs
from harness import Cell, fit, peak
from markdown_table import show
from training import families, grids, probes, shapes, table1
from using import commands, python, readers, words

SECTIONS = [
    shapes,
    families,
    probes,
    grids,
    table1,
    python,
    inputs,
    commands,
    readers,
    classical,
    words,
]


def table(cells: list[Cell]) -> None:
    """A library's time is that of its fastest way."""
    libraries = list(dict.fromkeys(way.split(",")[0] for cell in cells for way in cell.peers))

    def row(cell: Cell) -> list[str]:
        times = [[v for way, v in cell.peers.items() if way.startswith(it)] for it in libraries]
        theirs = [f"{min(it):.3g}" if it else "" for it in times]
        ends = [f"{cell.ratio:.2f}", *cell.more.values()]
        return [cell.name, str(cell.cores), f"{cell.ours:.3g}", *theirs, *ends]

    show(["Cell", "Cores", "autoenc", *libraries, "Ratio", *cells[0].more], list(map(row, cells)))


def main() -> None:
    fit("mnist", "--method=pca", "--dim=2")  # Downloads MNIST if it is not in the cache.
    print(f"One core's peak in f32: {peak():.0f} GFLOP/s\n")
    everything: list[Cell] = []
    for section in SECTIONS:
        if section.__name__ not in (sys.argv[1:] or [section.__name__]):
            continue
        print(f"## {section.__name__}\n", flush=True)
        cells = []
        for cell in section():
            print(f"{cell.ratio:.2f} {cell}", file=sys.stderr)
            cells.append(cell)
        if cells:
            table(cells)
        everything += cells
    ratios = [cell.ratio for cell in everything]
    print(f"{len(ratios)} cells, with a geometric mean of {statistics.geometric_mean(ratios):.2f}.")
    print(
        f"{sum(it < 2 for it in ratios)} are below 2, and {sum(it < 1 for it in ratios)} below 1.\n"
    )
    worst = sorted(everything, key=lambda cell: cell.ratio)[:8]
    show(
        ["Worst cells", "Cores", "Ratio"],
        [[it.name, str(it.cores), f"{it.ratio:.2f}"] for it in worst],
    )


if __name__ == "__main__":
    if "AUTOENC_DATA" in os.environ:
        os.environ["AUTOENC_DATA"] = os.path.abspath(os.environ["AUTOENC_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
