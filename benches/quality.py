"""How the default recipe does against PCA, and how well its anomaly scores rank.

    python benches/quality.py [errors] [noise] [anomalies]

Prints the Markdown tables of docs/results.md.
"""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from autoenc import Autoencoder, reference
from markdown_table import show
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ShuffleSplit

Array: TypeAlias = NDArray[Any]

ROOT = Path(__file__).parent.parent


def real_data() -> Iterator[tuple[str, Array]]:
    yield "iris", datasets.load_iris().data
    yield "wine", datasets.load_wine().data
    yield "diabetes", datasets.load_diabetes(scaled=False).data
    yield "breast cancer", datasets.load_breast_cancer().data
    yield "8x8 digits", datasets.load_digits().data
    photo = datasets.load_sample_image("china.jpg")
    yield "photo patches", extract_patches_2d(photo, (6, 6), max_patches=3000, random_state=0)
    digits = reference.read_rows(str(ROOT / "assets/mnist/t10k-images-idx3-ubyte.gz"))
    yield "MNIST sample", digits[:300].numpy()
    faces = Path(os.environ.get("AUTOENC_DATA", ""), "olivetti/olivetti.npz")
    if faces.exists():
        yield "Olivetti faces, 32x32", np.load(faces)["images"][:, ::2, ::2]


def splits(x: Array) -> Iterator[tuple[Array, Array]]:
    x = x.reshape(len(x), -1).astype(np.float64)
    for train, test in ShuffleSplit(5, test_size=0.2, random_state=0).split(x):
        yield x[train], x[test]


def errors() -> None:
    """Our test error over that of scikit-learn's PCA, fitted on the same rows and scaling."""
    table = []
    for name, x in real_data():
        row, seconds = [name, f"{len(x)} x {x[0].size}"], []
        for dim in (2, 5, 10):
            if dim >= x[0].size:
                row.append("")
                continue
            ours, theirs, networks = 0.0, 0.0, 0
            for seed, (train, test) in enumerate(splits(x)):
                model = Autoencoder(dim, random_state=seed).fit(train)
                scale = model.to_torch().get_buffer("scale").numpy()
                pca = PCA(dim, svd_solver="full").fit(train / scale)
                rebuilt = pca.inverse_transform(pca.transform(test / scale))
                theirs += ((rebuilt - test / scale) ** 2).sum()
                ours += (
                    ((model.inverse_transform(model.transform(test)) - test) / scale) ** 2
                ).sum()
                networks += model.method_ == "autoencoder"
                seconds.append(model.metrics_["seconds"])
            row.append(f"{ours / theirs:.3f} ({networks})")
        table.append([*row, f"{np.median(seconds):.1f}"])
    show(["Data", "Shape", "2 codes", "5 codes", "10 codes", "Seconds a fit"], table)


def noise() -> None:
    rows = (np.random.default_rng(seed).normal(size=(800, 25)) for seed in range(20))
    fits = (Autoencoder(5, random_state=seed).fit(x) for seed, x in enumerate(rows))
    kept = sum("use PCA" in model.verdict_ for model in fits)
    print(f'Gaussian noise of 800 x 25 at 5 codes: "use PCA" for {kept} of 20 seeds.\n')


def contradict(rows: Array, rng: np.random.Generator) -> Array:
    """Moves one cell of each row to the other end of its column, so that it stays in range."""
    low, middle, high = np.quantile(rows, [0.02, 0.5, 0.98], axis=0)
    changed, at = rows.copy(), np.arange(len(rows))
    column = rng.choice(np.flatnonzero(high > low), len(rows))
    changed[at, column] = np.where(rows[at, column] > middle[column], low[column], high[column])
    return changed


def scorers(model: Autoencoder) -> list[Callable[[Array], Array]]:
    scale = model.to_torch().get_buffer("scale").numpy()

    def residual(x: Array) -> Array:
        squares: Array = ((model.inverse_transform(model.transform(x)) - x) / scale) ** 2
        return np.asarray(squares.sum(1))

    return [residual, lambda x: -model.score_samples(x)]


def anomalies() -> None:
    """AUROC of the residual alone, and of `score`, which adds the distance in code space."""
    rng, table = np.random.default_rng(0), []

    def measure(name: str, dim: int, cases: list[tuple[Array, Array, Array]]) -> None:
        areas = []
        alarms: list[bool] = []
        for train, normal, odd in cases:
            model = Autoencoder(dim).fit(train)
            truth, rows = np.arange(len(normal) + len(odd)) >= len(normal), np.vstack([normal, odd])
            areas.append([roc_auc_score(truth, score(rows)) for score in scorers(model)])
            alarms.extend(model.score_samples(normal) < model.offset_)
        means = [f"{area:.3f}" for area in np.mean(areas, axis=0)]
        table.append([name, str(dim), *means, f"{np.mean(alarms):.1%}"])

    for name, x in list(real_data())[1:4]:
        cases = [(train, test, contradict(test, rng)) for train, test in splits(x)]
        measure(f"{name}, one cell contradicted", 5, cases)
    for name, load, dim in [
        ("wine", datasets.load_wine, 5),
        ("breast cancer", datasets.load_breast_cancer, 5),
        ("8x8 digits", datasets.load_digits, 10),
    ]:
        x, y = load(return_X_y=True)
        cases = [(*next(splits(x[y == kind])), x[y != kind]) for kind in np.unique(y)]
        measure(f"{name}, other classes", dim, cases)
    show(["Anomalies", "Codes", "Residual", "With code distance", "False alarms"], table)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["errors", "noise", "anomalies"]:
        {"errors": errors, "noise": noise, "anomalies": anomalies}[section]()
