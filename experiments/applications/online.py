"""Online adaptation: a stream of the digits 0 to 4 turns into one of 5 to 9."""

import time

import matplotlib.pyplot as plt
import numpy as np
from autoenc import Autoencoder
from common import OUT, autoenc, error, labelled, report, save
from sklearn.decomposition import IncrementalPCA

(train, digits), (test, truth) = labelled("mnist"), labelled("mnist:test")
train, test = train.reshape(-1, 784), test.reshape(-1, 784)
early, late, BATCH = train[digits < 5][:25_000], train[digits >= 5][:25_000], 500
tests = [test[truth < 5], test[truth >= 5]]
models = {
    "`partial_fit`": Autoencoder(30, settings={"model.hidden": [512]}),
    "Incremental PCA": IncrementalPCA(30),
}
figure, axis = plt.subplots(figsize=(6, 2.8))
table = []
for name, model in models.items():
    curve, seconds = [], 0.0
    for at, batch in enumerate(np.split(np.vstack([early, late]), 50_000 // BATCH)):
        start = time.perf_counter()
        model.partial_fit(batch)
        seconds += time.perf_counter() - start
        current = tests[at * BATCH >= len(early)]
        curve.append(error(model.inverse_transform(model.transform(current)), current))
    axis.plot(BATCH * np.arange(1, len(curve) + 1), curve, label=name.strip("`"))
    table.append([name, *(f"{curve[at]:.2f}" for at in (49, 50, 99)), f"{seconds:.1f}"])
axis.axvline(len(early), color="0.8", zorder=0)
axis.set(
    xlabel="rows seen: digits 0 to 4, then 5 to 9",
    ylabel="test error on the current digits",
    ylim=0,
)
axis.legend()
save(figure, "online")

for name, rows in {"early": early, "late": late, "late-test": tests[1]}.items():
    np.save(OUT / f"{name}.npy", rows)
common = ["--test", OUT / "late-test.npy", "--force", "--out"]
first = autoenc("fit", OUT / "early.npy", "--dim=30", *common, OUT / "first")
second = autoenc(
    "fit",
    OUT / "late.npy",
    "--from",
    OUT / "first",
    "--set=train.epochs=3",
    *common,
    OUT / "second",
)
table.append(
    [
        "`fit`, then 3 epochs `--from` it",
        "",
        *(f"{it['error']['test']:.2f}" for it in (first, second)),
        f"{first['seconds'] + second['seconds']:.1f}",
    ]
)
report(["Model", "Before the change", "At the change", "At the end", "Seconds"], table)
