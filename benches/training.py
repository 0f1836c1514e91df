"""The cells in which networks are trained."""

import json
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from autoenc import reference
from harness import BINARY, PAPER, SEED, Cell, best_epoch, fit, peak, peers, run
from peer import best

FAMILIES = """deep expansion overcomplete sparse-l1 sparse-kl dictionary contractive denoising
robust binary variational adversarial convolutional lstm"""
# Compiling takes a minute a cell, so COMPILE=0 leaves it out but for the paper's network.
COMPILES = os.environ.get("COMPILE", "1") != "0"
FLAGS = Path("/proc/cpuinfo").read_text().split()


def operations() -> float:
    """For a row of the model in `m`, if that is dense: three products a layer, two in the first."""
    layers = json.loads(Path("m/model.json").read_text())["layers"]
    links = [it for it in layers["encoder"] + layers["decoder"] if "inputs" in it]
    sizes = [it["inputs"] * it["outputs"] for it in links]
    return 0.0 if "layout" in layers else 2.0 * (3 * sum(sizes) - sizes[0])


def epoch(
    name: str, rows: Any, recipe: Any, settings: dict[str, Any], **options: bool
) -> Iterator[Cell]:
    """One epoch on one core and on two. A peer that is faster on one is given that time on two."""
    if not re.search(os.environ.get("CELLS", ""), name):
        return
    np.save("rows.npy", rows)
    common = {"train.epochs": 4, "data.validation": 0, "likelihood.rows": 0, "report": False}
    flags = [f"--set={key}={value}" for key, value in (common | settings).items()]
    avx2, compiles = options.get("avx2", False), options.get("compiles", COMPILES)
    fewer: dict[str, float] = {}
    for cores in (1, 2):
        fit("rows.npy", "--config", recipe, *flags, cores=cores, avx2=avx2)
        ours = best_epoch()
        found = peers("train", "m", "rows.npy", compiles, cores=cores, avx2=avx2)
        fewer = {way: min(seconds, fewer.get(way, seconds)) for way, seconds in found.items()}
        share = operations() * len(rows) / ours / (1e9 * cores * peak())
        yield Cell(name, cores, ours, fewer, {"Of peak": f"{share:.0%}" if share else ""})


def shapes() -> Iterator[Cell]:
    """Seconds for an epoch under the paper's recipe, with the encoder's widths as named. *Of peak*
    counts every multiplication of the plain products, so skipping zeros can take it over 100%.
    Digits are 81% zeros, and dense rows have none."""
    rng, digits = np.random.default_rng(SEED), reference.read_rows("mnist").numpy()

    def shape(
        rows: Any, hidden: list[int], dim: int, batch: int, note: str = "", **options: bool
    ) -> Iterator[Cell]:
        rows = rows[: len(rows) // batch * batch]
        widths = "-".join(map(str, [rows.shape[1], *hidden, dim]))
        kind = "digits" if rows.min() == rows.flat[0] == 0 else "dense"
        settings = {"model.hidden": hidden, "model.dim": dim, "train.batch_size": batch}
        name = f"{widths}, {len(rows):,} {kind}, batch {batch}{note}"
        precision = {"train.precision": "bf16"} if "bf16" in note else {}
        return epoch(name, rows, PAPER, settings | precision, **options)

    def dense(count: int, columns: int) -> Any:
        return rng.random((count, columns), np.float32)

    yield from shape(digits[:50_000], [], 50, 100, compiles=True)
    if "avx512f" in FLAGS:
        yield from shape(digits[:20_000], [], 50, 100, ", AVX2", avx2=True)
        yield from shape(digits[:3_000], [500], 50, 100, ", AVX2", avx2=True)
    if "avx512_bf16" in FLAGS:
        yield from shape(digits[:5_000], [500], 50, 100, ", bf16")
        yield from shape(digits[:2_048], [1000, 500, 250], 30, 256, ", bf16")
    yield from shape(digits[:20_000], [], 2, 100)
    yield from shape(digits[:3_000], [], 1000, 100)
    yield from shape(digits[:5_000], [500], 50, 100)
    yield from shape(digits[:2_048], [1000, 500, 250], 30, 256)
    yield from shape(dense(20_000, 13), [64], 3, 32)
    yield from shape(dense(3_000, 512), [256], 32, 32)
    yield from shape(dense(2_048, 4096), [], 256, 1024)
    for _ in range(2):
        columns, dim, batch = (int(np.exp(rng.uniform(*np.log(ends)))) for ends in RANGES)
        hidden = [int(rng.integers(dim, 4 * dim + 64))] * int(rng.integers(2))
        count = int(np.clip(1.5e9 / (columns * max([dim, *hidden])), 2 * batch, 20_000))
        yield from shape(dense(count, columns), hidden, dim, batch, ", drawn")


# Of the columns, the codes and the batch of a shape that is drawn.
RANGES = [(13, 4096), (2, 1000), (32, 1024)]


def variants() -> Iterator[Cell]:
    """Seconds for an epoch of digits, with each recipe's own network, objective and optimiser."""
    digits = reference.read_rows("mnist")[:12_800].reshape(-1, 28, 28)
    for recipe in FAMILIES.split():
        sized = recipe.startswith(("overcomplete", "sparse", "dictionary"))
        count = {"contractive": 12_800, "convolutional": 1_024, "lstm": 768}.get(recipe, 2_560)
        settings = {"train.batch_size": 128} | ({} if sized else {"model.dim": 50})
        yield from epoch(f"{recipe}, {count:,} digits", digits[:count], recipe, settings)


def probes() -> Iterator[Cell]:
    """Seconds for 20 epochs of the paper's classifier: for us, a command less that with none."""
    rows = reference.read_rows("mnist")[:10_000].numpy()
    np.save("rows.npy", rows)
    np.save("labels.npy", (rows @ np.random.default_rng(0).normal(size=(784, 10))).argmax(1))
    fit("rows.npy", "--method=pca", "--dim=50")
    test = ["--test=rows.npy", "--labels=labels.npy", "--test-labels=labels.npy"]
    for cores in (1, 2):
        command = [BINARY, "probe", "m", "rows.npy", *test]
        none, all_ = (
            best(partial(run, [*command, f"--set=probe.epochs={it}"], cores)) for it in (0, 20)
        )
        ours = all_ - none
        found = peers("probe", "m/codes.npy", "labels.npy", cores=cores)
        yield Cell("50-1200-10, 10,000 rows", cores, ours, {k: 20 * v for k, v in found.items()})


def grids() -> Iterator[Cell]:
    """Seconds for four seeds of 20 epochs: our whole command against the peers' epochs alone, which
    run either in turn on both cores or two at a time with no loss."""
    np.save("rows.npy", reference.read_rows("mnist")[:50_000])
    common = {"base": str(PAPER), "data": {"train": "rows.npy", "validation": 0}}
    Path("grid.yaml").write_text(
        yaml.safe_dump(common | {"seeds": [0, 1, 2, 3], "train.epochs": 20})
    )
    ours = run([BINARY, "run", "grid.yaml", "--out=runs", "--quiet", "--force"])[0]
    one, two = (peers("train", "runs/seed-0", "rows.npy", COMPILES, cores=it) for it in (1, 2))
    found = {way: min(40 * one[way], 80 * two[way]) for way in one}
    yield Cell("784-50 on 50,000 digits", 2, ours, found)
