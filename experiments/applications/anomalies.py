"""Anomaly detection: one-class MNIST, and faults in a time series."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from autoenc import Autoencoder
from common import OUT, Array, autoenc, labelled, report, save
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

(train, digits), (test, truth) = labelled("mnist"), labelled("mnist:test")
areas: dict[str, list[float]] = {"`score`": [], "PCA's residual": []}
for digit in range(10):
    own = train[digits == digit]
    np.save(OUT / "own.npy", own)
    autoenc("fit", OUT / "own.npy", "--dim=30", "--out", OUT / "one-class", "--force")
    autoenc("score", OUT / "one-class", "mnist:test", "--out", OUT / "scores.npy")
    pca, flat = PCA(30).fit(own.reshape(-1, 784)), test.reshape(-1, 784)
    residual = np.square(flat - pca.inverse_transform(pca.transform(flat))).sum(1)
    for found, scores in zip(areas.values(), (np.load(OUT / "scores.npy"), residual), strict=True):
        found.append(roc_auc_score(truth != digit, scores))

rng, WINDOW = np.random.default_rng(0), 32


def machine(steps: int) -> pd.DataFrame:
    """Three sensors on a shaft whose speed drifts."""
    phase = np.cumsum(0.3 + 0.1 * np.sin(np.arange(steps) / 170))
    sensors = {
        "position": np.sin(phase),
        "load": 5 + np.cos(2 * phase),
        "valve": np.tanh(4 * np.sin(phase + 1)),
    }
    return pd.DataFrame(sensors) + rng.normal(0, 0.05, (steps, 3))


# Each fault keeps every sensor within its usual range.
normal, watched, faulty = machine(12_000), machine(3000), np.zeros(3000, bool)
for at, start in enumerate(range(250, 3000, 300)):
    span, column = slice(start, start + 12), at % 3
    values = watched.iloc[span, column].to_numpy()
    watched.iloc[span, column] = values.mean() if at % 2 else values[::-1]
    faulty[start : start + 12 + WINDOW - 1] = True
models = {
    "LSTM on windows": Autoencoder(4, config="lstm", settings={"train.steps": 1000}),
    "PCA on windows": Autoencoder(4, method="pca", settings={"data.window": WINDOW}),
    "PCA on single steps": Autoencoder(2, method="pca"),
}
scored: dict[str, Array] = {
    name: -model.fit(normal).score_samples(watched) for name, model in models.items()
}

figure, (upper, lower) = plt.subplots(2, sharex=True, figsize=(8, 3.2))
upper.plot(watched["position"][:1300], linewidth=0.6, color="0.3")
lower.semilogy(scored["LSTM on windows"][:1300], linewidth=0.8)
lower.axhline(
    -models["LSTM on windows"].offset_,
    color="C3",
    linewidth=0.8,
    label="threshold, for 1% false alarms",
)
lower.fill_between(
    range(1300),
    0,
    1,
    where=faulty[:1300].tolist(),
    color="0.9",
    transform=lower.get_xaxis_transform(),
    label="a fault is in the window",
)
upper.set(ylabel="one sensor")
lower.set(xlabel="step", ylabel="score")
figure.legend(ncols=2, loc="upper center")
save(figure, "anomalies-series")

rows = [
    [name, *(f"{area:.3f}" for area in found), f"{np.mean(found):.4f}"]
    for name, found in areas.items()
]
report(["AUROC", *map(str, range(10)), "Mean"], rows)
report(
    ["Model", "AUROC"],
    [[name, f"{roc_auc_score(faulty, it):.3f}"] for name, it in scored.items()],
    append=True,
)
