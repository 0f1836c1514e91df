"""Every check and timing that needs a GPU.

    python benches/gpu.py [checks] [training] [encoding]

It needs no cargo: AUTOENC names the command, if that is not in target/release. With DEVICE=cpu the
CPU stands in, on fewer rows, which shows only that the script runs. CELLS=PATTERN keeps the checks
and the cells that match. The status is 1 if a check fails.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

os.environ.setdefault("DEVICE", "cuda")
# JAX would take most of the GPU's memory at its start.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np
from gpu_checks import FOR_ANY_NETWORK, Check, checks
from harness import Cell, best_epoch, fit, machine, peers
from markdown_table import show
from peer import DEVICE, best, digits

CORES = len(os.sched_getaffinity(0))
ROWS = 50_000 if DEVICE == "cuda" else 400
PAPER = {"train.batch_size": 100, "model.dim": 50}
NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "784-50, batch 100": ("bourlard-2022", PAPER),
    "784-500-50, batch 100": ("bourlard-2022", PAPER | {"model.hidden": [500]}),
    "784-1000-500-250-30, batch 200": (
        "bourlard-2022",
        {"model.hidden": [1000, 500, 250], "model.dim": 30, "train.batch_size": 200},
    ),
    "784-2048-1024-128, batch 1,000": (
        "bourlard-2022",
        {"model.hidden": [2048, 1024], "model.dim": 128, "train.batch_size": min(1000, ROWS)},
    ),
    **{it: (it, PAPER) for it in ("denoising", "variational", "convolutional", "lstm")},
}


def is_wanted(name: str) -> bool:
    return re.search(os.environ.get("CELLS", ""), name) is not None


def run_checks() -> bool:
    def outcome(check: Check) -> list[str]:
        name, run = check
        try:
            return [name, "ok", run()]
        except AssertionError as why:
            return [name, "FAILED", str(why)]

    with ThreadPoolExecutor(max(1, CORES // 2)) as pool:
        rows = list(pool.map(outcome, (check for check in checks() if is_wanted(check[0]))))
    print("## Checks\n\nCodes and losses are relative differences from the CPU's.\n")
    show(["Check", "Result", "Found"], rows)
    return all(row[1] == "ok" for row in rows)


def train(recipe: str, settings: dict[str, Any], epochs: int) -> Any:
    """Into the folder `m`, on `rows.npy`."""
    common = {"train.epochs": epochs, "data.validation": 0, "likelihood.rows": 0, "report": False}
    flags = [f"--set={key}={value}" for key, value in (common | settings).items()]
    return fit("rows.npy", "--config", recipe, f"--device={DEVICE}", *flags, cores=CORES)[1]


def training() -> Iterator[Cell]:
    """Milliseconds for an epoch."""
    for name, (recipe, settings) in NETWORKS.items():
        if is_wanted(name):
            ours = {}
            for engine in ["dense"] * (recipe == "bourlard-2022") + FOR_ANY_NETWORK:
                train(recipe, settings | {"train.engine": engine}, epochs=5)
                ours[engine] = best_epoch()
            found = peers("train", "m", "rows.npy", False, cores=CORES, only=["jax", "torch"])
            for engine, seconds in ours.items():
                yield Cell(name, CORES, seconds, found, {"Engine": engine})


def encoding() -> Iterator[Cell]:
    """Milliseconds from rows in the host's memory to codes there."""
    import autoenc

    rows = np.load("rows.npy")
    for name, (recipe, settings) in NETWORKS.items():
        if is_wanted(name) and name not in ("denoising", "variational"):
            train(recipe, settings, epochs=0)
            model = autoenc.load("m").set_params(device=DEVICE)
            ours = best(partial(model.transform, rows))
            found = peers("apply", "m", "rows.npy", False, cores=CORES, only=["jax", "torch"])
            yield Cell(name.split(",")[0], CORES, ours, found)


def show_timings(cells: list[Cell]) -> None:
    """TF32 has fewer digits than our f32, so it is shown and is in no ratio."""
    ways = list(dict.fromkeys(way for cell in cells for way in cell.peers))

    def row(cell: Cell) -> list[str]:
        times = [f"{1e3 * cell.peers[way]:.3g}" if way in cell.peers else "" for way in ways]
        ratios = [
            min(it for way, it in cell.peers.items() if way.startswith(peer) and "TF32" not in way)
            / cell.ours
            for peer in ("PyTorch", "JAX")
        ]
        figures = [f"{1e3 * cell.ours:.3g}", *times, *(f"{ratio:.2f}" for ratio in ratios)]
        return [cell.name, *cell.more.values(), *figures]

    header = ["Network", *cells[0].more, "autoenc", *ways, "PyTorch / ours", "JAX / ours"]
    show(header, list(map(row, cells)))


def main(sections: list[str]) -> int:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    gpu = subprocess.check_output(query, text=True).strip() if DEVICE == "cuda" else "none"
    print("# Checks and timings on a GPU\n")
    print("`make gpu` prints this page, and [Performance](../performance.md) has the method.\n")
    print(f"The GPU and its driver: {gpu}. The host: {machine()}.")
    print(f"torch is {version('torch')}, and JAX {version('jax')}. There are {ROWS:,} digits.\n")
    has_passed = "checks" not in sections or run_checks()
    np.save("rows.npy", digits(ROWS).reshape(-1, 28, 28))
    for section in (training, encoding):
        if section.__name__ in sections and (cells := list(section())):
            print(f"## {section.__name__.capitalize()}\n\n{section.__doc__}\n")
            show_timings(cells)
    return 0 if has_passed else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main(sys.argv[1:] or ["checks", "training", "encoding"]))
