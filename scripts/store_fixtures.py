"""Stores a small model of every kind, with its rows and outputs, for later releases to open.

    python scripts/store_fixtures.py tests/stored/COMMIT

Run it with the build of the released commit. tests/test_stored.py opens what it writes.
"""

import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from autoenc import Autoencoder

BINARY = Path(__file__).parent.parent.absolute() / "target/release/autoenc"
KEPT = {"model.json", "weights.safetensors", "config.yaml", "metrics.json", "history.csv"}
SMALL = "--set model.hidden=[8] --set train.epochs=3"

# Each kind's rows, and the flags of its fit.
NETWORKS = {
    "table": ("table.csv", f"--dim 2 --config network {SMALL}"),
    "pca": ("table.csv", "--dim 2 --method pca"),
    "convolutional": (
        "images.npy",
        f"--dim 3 --config convolutional --set model.channels=[2,3] {SMALL}",
    ),
    "lstm": ("series.csv", f"--dim 2 --config lstm --window 6 {SMALL}"),
    "variational": ("curve.npy", f"--dim 2 --config variational {SMALL}"),
    "lda": ("table.csv", "--method lda --test table.csv"),
}
ENCODERS = {
    "lle": ("curve.npy", "--method lle"),
    "isomap": ("curve.npy", "--method isomap"),
    "words": ("text.txt", "--config skip-gram --dim 4 --set words.min_count=1"),
}


def autoenc(line: str) -> None:
    subprocess.run([BINARY, *line.split(), "--quiet"], check=True, stdout=subprocess.DEVNULL)


def write_rows() -> None:
    rng, count = np.random.default_rng(0), 80
    latent = rng.uniform(-2, 2, (count, 2))
    curve = np.sin(latent @ rng.normal(size=(2, 5))) + 0.05 * rng.normal(size=(count, 5))
    np.save("curve.npy", curve.astype("f4"))
    np.save("images.npy", rng.integers(0, 256, (40, 8, 8), dtype="u1"))

    table = pd.DataFrame(curve * [1, 10, 100, 1, 1]).add_prefix("x").round(3)
    table = table.mask(rng.random(table.shape) < 0.05)
    table.insert(0, "patient_id", [f"p{row:03}" for row in range(count)])
    table["site"] = rng.choice(["north", "south", "east", ""], count, p=[0.4, 0.3, 0.25, 0.05])
    table["diagnosis"] = np.array(["low", "middle", "high"])[np.digitize(latent[:, 0], [-1, 1])]
    table.to_csv("table.csv", index=False)

    steps = np.arange(200)[:, None]
    series = np.sin(steps / [3, 7]) + 0.05 * rng.normal(size=(200, 2))
    pd.DataFrame(series, columns=["heat", "flow"]).round(3).to_csv("series.csv", index=False)

    words = ["cat", "dog", "sat", "ran", "the", "a", "on", "mat", "road"]
    lines = (" ".join(rng.choice(words, 6)) for _ in range(40))
    Path("text.txt").write_text("\n".join(lines) + "\n")


def store_models() -> None:
    for kind, (rows, flags) in (NETWORKS | ENCODERS).items():
        autoenc(f"fit {rows} {flags} --out {kind}")
        for path in Path(kind).iterdir():
            if path.name not in KEPT:
                path.unlink()
        autoenc(f"encode {kind} {rows} --out {kind}/encode.npy")
        if kind in NETWORKS:
            autoenc(f"reconstruct {kind} {rows} --out {kind}/reconstruct.npy")
            autoenc(f"score {kind} {rows} --out {kind}/score.npy")
    autoenc("sample variational --count 5 --out variational/sample.npy")


def store_estimator() -> None:
    table = pd.read_csv("table.csv")
    settings = {"model.hidden": [8], "train.epochs": 3}
    with warnings.catch_warnings(action="ignore"):
        model = Autoencoder(2, config="network", settings=settings, random_state=1).fit(table)
    Path("estimator").mkdir()
    Path("estimator/model.pickle").write_bytes(pickle.dumps(model))
    Path("estimator/verdict.txt").write_text(model.verdict_)
    np.save("estimator/transform.npy", model.transform(table))
    np.save("estimator/score_samples.npy", model.score_samples(table))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_rows()
    store_models()
    store_estimator()
