"""scikit-learn, on the networks that it has: one activation throughout, and no further terms.

As a script it does what one of our commands does, and prints the seconds that this took once its
imports were done:

    sklearn_peer.py fit DATA OUT
    sklearn_peer.py encode MODEL DATA OUT
"""

import importlib
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peer import Array, Saved, Ways


def use_threads(count: int) -> None:
    """Its BLAS takes the cores that the process is held to."""


def train(folder: str, data: str, compiles: bool) -> Ways:
    from sklearn.neural_network import MLPRegressor

    saved = Saved(folder, data)
    model, rows = saved.settings["model"], saved.scaled()
    if (model["activation"], model["code_activation"]) != ("sigmoid", "sigmoid"):
        return {}
    widths = [*model["hidden"], model["dim"], *model["hidden"][::-1]]
    network = MLPRegressor(
        hidden_layer_sizes=widths, activation="logistic", batch_size=saved.train["batch_size"]
    )
    return {"MLP": partial(network.partial_fit, rows, rows)}


def probe(data: str, labels: str) -> Ways:
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier(hidden_layer_sizes=[1200], activation="logistic", batch_size=100)
    return {"MLP": partial(network.partial_fit, np.load(data), np.load(labels), classes=range(10))}


def read(path: str) -> Array:
    """With the usual library for each format."""
    if path.endswith((".npy", ".npz")):
        return np.asarray(np.load(path) if path.endswith(".npy") else np.load(path)["x"])
    if path.endswith("images"):
        from PIL import Image

        return np.array([np.asarray(Image.open(it)).ravel() / 255 for it in Path(path).iterdir()])
    import pandas as pd

    readers: dict[str, Any] = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel}
    reader = readers.get(Path(path).suffix, partial(pd.read_csv, engine="pyarrow"))
    return np.asarray(reader(path))


def fit_file(data: str, out: str) -> None:
    from sklearn.decomposition import PCA

    np.save(out, PCA(5).fit_transform(read(data)))


def encode_file(folder: str, data: str, out: str) -> None:
    import torch

    model = torch.jit.load(f"{folder}/model.pt")
    with torch.inference_mode():
        parts = torch.from_numpy(read(data)).split(4096)
        np.save(out, torch.cat([model.encode(part) for part in parts]))


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    readers = "sklearn.decomposition pandas pyarrow.csv pyarrow.parquet openpyxl PIL.PngImagePlugin"
    for module in (readers if command == "fit" else "torch").split():
        importlib.import_module(module)
    start = time.perf_counter()
    if command == "fit":
        fit_file(*arguments)
    else:
        encode_file(*arguments)
    print(time.perf_counter() - start)
