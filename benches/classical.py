"""The cells of the classical methods, in one process. Both sides get the same arrays."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from autoenc import Autoencoder, reference, trustworthiness
from harness import SEED, Cell
from peer import best
from sklearn import manifold
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Job = Callable[[], Any]


def seconds(job: Job) -> float:
    time.sleep(0.3)  # The other side's threads spin for a while after their work.
    return best(job, least=1.0, repeats=1)


def fastest(estimators: list[Any], *data: Any) -> Any:
    """The solver that suits these data, which is not always scikit-learn's default."""
    return min(estimators, key=lambda it: best(partial(it.fit_transform, *data), repeats=1))


def cases() -> Iterator[tuple[str, str, Job, Job]]:
    rng = np.random.default_rng(SEED)
    mnist, (small, classes) = reference.read_rows("mnist").numpy(), load_digits(return_X_y=True)
    columns, count = int(rng.integers(20, 300)), int(rng.integers(2000, 4000))
    drawn = np.tanh(rng.normal(size=(count, 6)) @ rng.normal(size=(6, columns)) / 2)
    drawn += rng.normal(0, 0.01, drawn.shape)
    digits, odd, roll = "8x8 digits", f"Drawn: {count:,} x {columns}", make_swiss_roll(5000)[0]

    def pair(method: str, dim: int, peer: Any, *data: Any) -> tuple[Job, Job]:
        ours = Autoencoder(dim, method=method, config="plain")
        return partial(ours.fit_transform, *data), partial(peer.fit_transform, *data)

    for name, rows, dim in [
        (digits, small, 10),
        ("50,000 MNIST", mnist[:50_000], 50),
        ("1,000 x 50,000", rng.random((1000, 50_000), np.float32), 50),
    ]:
        solvers = ["auto", "arpack"] + ["covariance_eigh"] * (rows.shape[1] <= 1000)
        peers = [PCA(dim, svd_solver=solver) for solver in solvers]
        yield "PCA", name, *pair("pca", dim, fastest(peers, rows), rows)
    for name, rows, labels in [
        (digits, small, classes),
        (odd, drawn, drawn[:, :10].argmax(1)),
        ("50,000 MNIST", mnist[:50_000], mnist[:50_000, 400:410].argmax(1)),
    ]:
        yield "LDA", name, *pair("lda", 2, LinearDiscriminantAnalysis(n_components=2), rows, labels)
    for method, kind in [("LLE", manifold.LocallyLinearEmbedding), ("Isomap", manifold.Isomap)]:
        for name, rows in [
            ("500 8x8 digits", small[:500]),
            ("Swiss roll of 5,000", roll),
            (odd, drawn),
            ("5,000 MNIST", mnist[:5000]),
        ]:
            yield method, name, *pair(method.lower(), 2, kind(n_neighbors=10, n_jobs=-1), rows)
    for name, rows in [
        ("500 8x8 digits", small[:500]),
        (odd, drawn),
        ("10,000 MNIST", mnist[:10_000]),
    ]:
        codes = PCA(2).fit_transform(rows)
        yield (
            "Trustworthiness",
            name,
            partial(trustworthiness, rows, codes),
            partial(manifold.trustworthiness, rows, codes),
        )


def classical() -> Iterator[Cell]:
    """Seconds for `fit_transform` from Python, with 10 neighbours for LLE and Isomap."""
    warnings.simplefilter("ignore")
    for method, name, *jobs in cases():
        ours, theirs = map(seconds, jobs)
        yield Cell(f"{method}, {name}", 2, ours, {"scikit-learn": theirs})


def forms() -> Iterator[tuple[str, Any, Any]]:
    """Dense rows of 64 bits as users hold them, each with scikit-learn's way to 10 codes."""
    rng = np.random.default_rng(SEED)
    for shape in (200_000, int(rng.integers(12, 60))), (20_000, 784):
        rows = rng.random(shape)
        yield "array", rows, PCA(10, svd_solver="covariance_eigh")
        yield "DataFrame", pd.DataFrame(rows).add_prefix("c"), PCA(10, svd_solver="covariance_eigh")
    texts = {name: rng.choice([f"level {at}" for at in range(12)], 200_000) for name in "xyz"}
    one_hot = OneHotEncoder(sparse_output=False), list(texts)
    peer = make_pipeline(make_column_transformer(one_hot, remainder=StandardScaler()), PCA(10))
    numbers = pd.DataFrame(rng.random((200_000, 10))).add_prefix("c")
    yield "with categories", numbers.assign(**texts), peer


def inputs() -> Iterator[Cell]:
    """Seconds for each method of a PCA from Python."""
    for form, rows, peer in forms():
        sides = [Autoencoder(10, method="pca", config="plain"), peer]
        calls = [("fit_transform", rows), ("transform", rows[:1]), ("transform", rows)]
        if form == "array":
            calls.append(("inverse_transform", rows[:, :10].copy()))
        for method, given in calls:
            ours, theirs = (seconds(partial(getattr(side, method), given)) for side in sides)
            name = f"{method}, {form}, {len(given):,} x {rows.shape[1]}"
            yield Cell(name, 2, ours, {"scikit-learn": theirs}, is_one_row=len(given) == 1)
