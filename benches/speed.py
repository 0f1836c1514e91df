"""Times autoenc beside PyTorch in one run, on a machine that is otherwise idle.

    python benches/speed.py [epochs] [variants] [words] [grid] [default] [python] [readers]

Prints the Markdown tables of docs/performance.md. Each contender runs in a process of its own.
"""

import csv
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from autoenc import Autoencoder, reference
from markdown_table import show
from PIL import Image

HERE = Path(__file__).parent.absolute()
BINARY = HERE.parent / "target/release/autoenc"
PAPER = HERE.parent / "experiments/recipes/bourlard-2022.yaml"
DEEP = ["model.hidden=[500]"]
GRID_EPOCHS = 30
VARIANTS = """deep expansion overcomplete sparse-l1 sparse-kl dictionary contractive denoising
robust binary variational adversarial convolutional lstm"""


def run(command: list[Any], cores: int = 2) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of a process that is held to the first `cores` cores."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    # A child's own peak starts at its parent's, so a small process in between measures it.
    measure = "import resource as r, subprocess as s, sys, time; t = time.perf_counter(); "
    measure += "s.run(sys.argv[1:], check=True); "
    measure += "print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    whole = [sys.executable, "-S", "-c", measure, "taskset", "-c", allowed, *map(str, command)]
    *output, usage = subprocess.check_output(whole, text=True).splitlines()
    seconds, megabytes = map(float, usage.split())
    return seconds, megabytes, "\n".join(output)


def fit(data: str, *flags: Any, cores: int = 2) -> tuple[float, float, dict[str, Any]]:
    command = [BINARY, "fit", data, "--out=m", "--force", "--json", "--quiet", *flags]
    seconds, megabytes, output = run(command, cores)
    return seconds, megabytes, json.loads(output)


def best_epoch() -> float:
    with open("m/history.csv") as file:
        return min(float(row["seconds"]) for row in list(csv.DictReader(file))[1:])


def pytorch(data: str, way: str, threads: int, settings: list[str], cores: int) -> list[float]:
    """The seconds of each epoch."""
    command = [sys.executable, HERE / "torch_peer.py", data, PAPER, way, threads, *settings]
    return list(json.loads(run(command, cores)[2]))


def epochs() -> None:
    """The best of four epochs, at batch 100 unless said."""
    rng, table = np.random.default_rng(), []
    columns, dim, batch = (int(rng.integers(*ends)) for ends in [(200, 2000), (5, 150), (32, 256)])
    np.save("narrow.npy", rng.random((60_000, 13), np.float32))
    np.save("drawn.npy", rng.random((30_000, columns), np.float32))
    drawn = [f"model.dim={dim}", f"train.batch_size={batch}"]
    for name, data, settings in [
        ("MNIST, 784-50-784", "mnist", []),
        ("MNIST, 784-500-50-500-784", "mnist", DEEP),
        ("Random, 13-64-3-64-13", "narrow.npy", ["model.hidden=[64]", "model.dim=3"]),
        (f"Drawn: {columns}-{dim}-{columns}, batch {batch}", "drawn.npy", drawn),
    ]:
        settings = [*settings, "train.epochs=4"]
        for cores in (1, 2):
            flags = [f"--set={setting}" for setting in settings]
            megabytes = fit(data, "--config", PAPER, *flags, cores=cores)[1]
            ours = best_epoch()
            theirs = [
                min(pytorch(data, way, cores, settings, cores)) for way in ("loader", "fused")
            ]
            times = [f"{seconds:.3f}" for seconds in (ours, *theirs)]
            table.append(
                [name, str(cores), *times, f"{min(theirs) / ours:.2f}", f"{megabytes:.0f}"]
            )
    show(["Network", "Cores", "autoenc", "DataLoader", "Fused", "Ratio", "Our MB"], table)


def variants() -> None:
    """The best of three epochs of 12,800 digits, with each recipe's own network and optimiser."""
    np.save("digits.npy", reference.read_rows("mnist")[:12_800].reshape(-1, 28, 28))
    table = []
    for recipe in os.environ.get("RECIPES", VARIANTS).split():
        flags = ["--config", recipe, "--set=data.validation=0", "--set=train.epochs=3"]
        if not recipe.startswith(("overcomplete", "sparse", "dictionary")):
            flags.append("--dim=50")
        cells = []
        for cores in (1, 2):
            engine = fit("digits.npy", *flags, "--set=likelihood.rows=0", cores=cores)[2]["engine"]
            peer = [sys.executable, HERE / "variant_peer.py", "digits.npy", "m", cores]
            ours, theirs = best_epoch(), min(json.loads(run(peer, cores)[2]))
            cells += [f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}"]
        table.append([recipe, engine, *cells])
    sides = [f"{name}, {cores}" for cores in (1, 2) for name in ("autoenc", "PyTorch", "Ratio")]
    show(["Recipe", "Engine", *sides], table)


def words() -> None:
    """Five epochs of 100 codes on $AUTOENC_TEXT, from the file to the vectors."""
    source = Path(os.environ.get("AUTOENC_TEXT", "/usr/share/dictd/gcide.dict.dz"))
    if not source.exists():
        print(f"Skipped: no {source}. Install dict-gcide, or set AUTOENC_TEXT.\n")
        return
    raw = source.read_bytes()
    text = (gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw).decode(errors="ignore")
    # Both sides get the same tokens: a paragraph a line, without the dictionary's markup.
    paragraphs = re.sub(r"\[[^]]*]|\\[^\\\n]*\\", "", text).lower().split("\n\n")
    Path("text.txt").write_text("\n".join(" ".join(re.findall("[a-z]+", it)) for it in paragraphs))
    table = []
    for recipe in ("skip-gram", "cbow"):
        ours = fit("text.txt", "--config", recipe, "--set=train.epochs=5")[0]
        peer = [sys.executable, HERE / "gensim_peer.py", "text.txt", recipe, "m/vectors.txt"]
        theirs, *scores = json.loads(run(peer)[2])
        judged = [f"{own:.3f}, {other:.3f}" for own, other in zip(*scores, strict=True)]
        table.append([recipe, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}", *judged])
    show(["Method", "autoenc", "gensim", "Ratio", "WordSim-353", "SimLex-999", "Analogies"], table)


def grid() -> None:
    """Three seeds on two cores. Our time is the whole command's; PyTorch's is its epochs alone."""
    experiment = {"data": {"train": "mnist"}, "base": str(PAPER), "seeds": [0, 1, 2]}
    Path("grid.yaml").write_text(yaml.safe_dump(experiment | {"train.epochs": GRID_EPOCHS}))
    ours, megabytes, _ = run([BINARY, "run", "grid.yaml", "--out=runs", "--quiet"])

    def seed(number: int, threads: int) -> float:
        settings = [f"seed={number}", f"train.epochs={GRID_EPOCHS}"]
        return sum(pytorch("mnist", "fused", threads, settings, cores=2))

    in_turn = [seed(number, 2) for number in range(3)]
    with ThreadPoolExecutor() as pool:
        side_by_side = max(pool.map(seed, [0, 1], [1, 1])) + in_turn[2]
    times = [f"{seconds:.1f}" for seconds in (ours, sum(in_turn), side_by_side)]
    ratio = min(sum(in_turn), side_by_side) / ours
    header = ["autoenc", "Fused, in turn", "Fused, two at once", "Ratio", "Our MB"]
    show(header, [[*times, f"{ratio:.2f}", f"{megabytes:.0f}"]])


def default() -> None:
    """The default fit, start to end, against ten epochs of 784-500-50-500-784 alone."""
    ours, _, metrics = fit("mnist", "--test=mnist:test", "--dim=50")
    theirs = sum(pytorch("mnist", "fused", 2, [*DEEP, "train.epochs=10"], cores=2))
    cells = [f"{metrics['error']['test']:.3f}", f"{ours:.1f}", f"{theirs:.1f}"]
    show(["Our test error", "Our seconds", "PyTorch's ten epochs"], [cells])


def best(job: Callable[[], Any], repeats: int = 5, calls: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(calls):
            job()
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def python() -> None:
    rows = reference.read_rows("mnist").numpy()
    np.save("mnist.npy", rows)
    model = Autoencoder(config=PAPER, settings={"train.epochs": 20})
    command = min(fit("mnist.npy", "--config", PAPER, "--set=train.epochs=20")[0] for _ in range(3))
    table = [("fit, 20 epochs, against the command", best(lambda: model.fit(rows), 3), command)]
    many = np.resize(rows, (100_000, 784))
    deep = Autoencoder(config=PAPER, settings={"train.epochs": 0, "model.hidden": [500]}).fit(rows)
    default = Autoencoder(50, settings={"train.epochs": 0}).fit(rows)
    for name, estimator, batch in [
        ("transform, 100,000 rows, 784-50", model, many),
        ("transform, 100,000 rows, 784-500-50", deep, many),
        ("transform, 100,000 rows, the default 784-512-50", default, many),
        ("transform, 100,000 rows with no zeros, 784-50", model, many + np.float32(0.01)),
        ("transform, one row, 784-50", model, many[:1]),
    ]:
        table.append((name, *transform_times(estimator, batch)))
    cells = [[name, f"{1e3 * a:.4g}", f"{1e3 * b:.4g}", f"{b / a:.2f}"] for name, a, b in table]
    show(["From Python", "autoenc, ms", "Peer, ms", "Ratio"], cells)


def transform_times(estimator: Autoencoder, rows: Any) -> tuple[float, float]:
    """Ours, and that of the same module in PyTorch, given all rows or its best size of chunk."""
    network: Any = estimator.to_torch()
    tensor, calls = torch.from_numpy(rows), 1 if len(rows) > 1 else 2000

    def in_chunks(size: int) -> float:
        return best(lambda: torch.cat([network.encode(part) for part in tensor.split(size)]), 3)

    ours = best(lambda: estimator.transform(rows), calls=calls)
    with torch.inference_mode():
        whole = best(lambda: network.encode(tensor), 3, calls)
        return ours, min([whole, *(in_chunks(size) for size in (512, 4096) if size < len(rows))])


def readers() -> None:
    """A PCA fit of 20 columns, for ten times the rows."""

    def images(frame: pd.DataFrame, name: str) -> None:
        Path(name).mkdir(exist_ok=True)
        for at, row in enumerate((frame.to_numpy() * 255).astype(np.uint8)):
            Image.fromarray(row.reshape(4, 5)).save(f"{name}/{at}.png")

    writers: list[tuple[str, int, Callable[[pd.DataFrame, str], Any]]] = [
        ("x.npy", 200_000, lambda frame, name: np.save(name, frame.to_numpy())),
        ("x.npz", 200_000, lambda frame, name: np.savez(name, x=frame.to_numpy())),
        ("x.csv", 50_000, lambda frame, name: frame.to_csv(name, index=False)),
        ("x.csv.gz", 20_000, lambda frame, name: frame.to_csv(name, index=False)),
        ("x.parquet", 100_000, lambda frame, name: frame.to_parquet(name)),
        ("x.xlsx", 5_000, lambda frame, name: frame.to_excel(name, index=False)),
        ("images", 5_000, images),
    ]
    table = []
    for name, rows, write in writers:
        costs = []
        for count in (50, rows, 10 * rows):
            values = np.random.default_rng(0).random((count, 20)).round(6)
            write(pd.DataFrame(values).add_prefix("c"), name)
            costs.append(min(fit(name, "--method=pca", "--dim=5")[:2] for _ in range(3)))
        table.append([name, f"{rows:,}", *(f"{s:.2f} s, {mb:.0f} MB" for s, mb in costs)])
    show(["Reader", "N", "50 rows", "N rows", "10 N rows"], table)


if __name__ == "__main__":
    sections = {
        section.__name__: section
        for section in (epochs, variants, words, grid, default, python, readers)
    }
    if "AUTOENC_DATA" in os.environ:
        os.environ["AUTOENC_DATA"] = os.path.abspath(os.environ["AUTOENC_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        fit("mnist", "--method=pca", "--dim=2")  # Downloads MNIST if it is not in the cache.
        for section in sys.argv[1:] or sections:
            print(f"## {section}\n", flush=True)
            sections[section]()
