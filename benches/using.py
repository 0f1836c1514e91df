"""The cells in which fitted models are used, and files are read."""

import gzip
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from autoenc import load, reference
from harness import BINARY, HERE, PAPER, Cell, fit, peers, run
from peer import best
from PIL import Image

SCRIPT = [sys.executable, "-W", "ignore", HERE / "sklearn_peer.py"]


def encoding() -> Iterator[Cell]:
    """Seconds for `transform` and `score_samples`. A peer's score is the squared error alone."""
    digits = reference.read_rows("mnist").numpy()
    np.save("some.npy", digits[:3000])
    dense = digits + np.float32(0.01)
    for network, recipe, sets in [
        (
            "784-50",
            PAPER,
            {"one digit": digits[:1], "60,000 digits": digits, "60,000 dense": dense},
        ),
        ("784-512-50", "network", {"100 digits": digits[:100], "20,000 digits": digits[:20_000]}),
        ("convolutional", "convolutional", {"5,000 digits": digits[:5000]}),
    ]:
        fit("some.npy", "--config", recipe, "--dim=50", "--set=train.epochs=1", *BARE)
        model = load("m")
        for name, rows in sets.items():
            np.save("rows.npy", rows)
            for verb, method in [("encode", model.transform), ("score", model.score_samples)]:
                ours = best(partial(method, rows), repeats=3)
                found = peers(
                    "apply", "m", "rows.npy", verb == "score", only=["jax", "torch", "onnx"]
                )
                yield Cell(f"{verb}, {network}, {name}", 2, ours, found, is_one_row=len(rows) == 1)


BARE = ["--set=data.validation=300", "--set=report=false"]


def after_imports(*arguments: str) -> float:
    """The script prints how long its work took."""
    return min(float(run([*SCRIPT, *arguments])[1]) for _ in range(2))


def commands() -> Iterator[Cell]:
    """Seconds for our command from the start of its process, against a script that loads our
    TorchScript model, timed once its imports are done."""
    digits = reference.read_rows("mnist").numpy()
    np.save("some.npy", digits[:3000])
    fit("some.npy", "--config=network", "--dim=50", "--set=train.epochs=1", *BARE)
    for count in (100, 60_000):
        np.save("rows.npy", digits[:count])
        ours = best(partial(run, [BINARY, "encode", "m", "rows.npy", "--out=out.npy"]), 1.0)
        theirs = after_imports("encode", "m", "rows.npy", "out.npy")
        yield Cell(f"encode {count:,} digits", 2, ours, {"PyTorch, script": theirs})


def readers() -> Iterator[Cell]:
    """Seconds for a PCA of 20 columns from the start of the process, against a script with NumPy,
    pandas and pyarrow, or Pillow, timed once its imports are done. We also check the rows, and
    write a model and a report."""

    def images(frame: pd.DataFrame, name: str) -> None:
        Path(name).mkdir(exist_ok=True)
        for at, row in enumerate((frame.to_numpy() * 255).astype(np.uint8)):
            Image.fromarray(row.reshape(4, 5)).save(f"{name}/{at}.png")

    writers: list[tuple[str, int, Callable[[pd.DataFrame, str], Any]]] = [
        ("x.npy", 1_000_000, lambda frame, name: np.save(name, frame.to_numpy().copy("C"))),
        ("x.npz", 1_000_000, lambda frame, name: np.savez(name, x=frame.to_numpy().copy("C"))),
        ("x.csv", 300_000, lambda frame, name: frame.to_csv(name, index=False)),
        ("x.csv.gz", 50_000, lambda frame, name: frame.to_csv(name, index=False)),
        ("x.parquet", 500_000, lambda frame, name: frame.to_parquet(name)),
        ("x.xlsx", 10_000, lambda frame, name: frame.to_excel(name, index=False)),
        ("images", 10_000, images),
    ]
    for name, count, write in writers:
        values = np.random.default_rng(0).random((count, 20)).round(6)
        write(pd.DataFrame(values).add_prefix("c"), name)
        ours = best(partial(fit, name, "--method=pca", "--dim=5"))
        theirs = after_imports("fit", name, "out.npy")
        yield Cell(f"{name}, {count:,} rows", 2, ours, {"scikit-learn, script": theirs})


def words() -> Iterator[Cell]:
    """Seconds for five epochs of 100 codes, from the file to the vectors. The text is the GNU
    Collaborative International Dictionary of English (Debian's `dict-gcide`), or `$AUTOENC_TEXT`.
    Each score is ours and then gensim's: two rank correlations with people's ratings, and the
    share of analogies that are solved."""
    source = Path(os.environ.get("AUTOENC_TEXT", "/usr/share/dictd/gcide.dict.dz"))
    if not source.exists():
        print(f"Skipped: no {source}. Install dict-gcide, or set AUTOENC_TEXT.\n")
        return
    raw = source.read_bytes()
    text = (gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw).decode(errors="ignore")
    # Both sides get the same tokens: a paragraph a line, without the dictionary's markup.
    paragraphs = re.sub(r"\[[^]]*]|\\[^\\\n]*\\", "", text).lower().split("\n\n")
    Path("text.txt").write_text("\n".join(" ".join(re.findall("[a-z]+", it)) for it in paragraphs))
    for recipe in ("skip-gram", "cbow"):
        ours = fit("text.txt", "--config", recipe, "--set=train.epochs=5")[0]
        peer = [sys.executable, HERE / "gensim_peer.py", "text.txt", recipe, "m/vectors.txt"]
        theirs, *scores = json.loads(run(peer)[1])
        judged = [f"{own:.3f}, {other:.3f}" for own, other in zip(*scores, strict=True)]
        more = dict(zip(["WordSim-353", "SimLex-999", "Analogies"], judged, strict=True))
        yield Cell(recipe, 2, ours, {"gensim": theirs}, more)
