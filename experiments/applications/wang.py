"""Draws the figures of Wang, Yao and Zhao (2016) from the runs of experiments/wang."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import yaml
from autoenc import Autoencoder, load
from common import OUT, Array, labelled, report, save
from safetensors.numpy import load_file
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier


def runs(name: str) -> pd.DataFrame:
    return pd.read_csv(OUT / name / "results.csv").rename(columns={"model.dim": "dim"})


def curves() -> None:
    """Figures 3 to 12: each curve coloured by its code, and the steps between neighbours' codes."""
    plan = yaml.safe_load((Path(__file__).parents[1] / "wang/curves.yaml").read_text())
    t, methods = np.linspace(0, 1, plan["points"]), plan["methods"]
    classes = np.arange(len(t)) * plan["classes"] // len(t)
    maps, rows = plt.figure(figsize=(11, 10)), []
    steps, bars = plt.subplots(
        len(plan["curves"]), len(methods), figsize=(11, 7.5), sharex=True, sharey="row"
    )
    for row, (curve, equations) in enumerate(plan["curves"].items()):
        points = np.column_stack([pd.eval(it, local_dict={"t": t}) for it in equations])
        for column, (method, settings) in enumerate(methods.items()):
            models = [
                Autoencoder(1, config="plain", settings=settings, random_state=seed)
                for seed in range(plan["runs"])
            ]
            found = np.array([model.fit_transform(points, classes)[:, 0] for model in models])
            codes = (found[0] - found[0].min()) / np.ptp(found[0])
            codes = codes if codes[-1] >= codes[0] else 1 - codes
            differences = np.diff(codes)
            turns = np.count_nonzero(np.diff(np.sign(differences[np.abs(differences) > 1e-6])))
            lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
            fidelity = (
                spearmanr(np.abs(differences), lengths).statistic
                if np.ptp(lengths.round(6))
                else np.nan
            )
            rows.append(
                [
                    curve,
                    method,
                    f"{np.abs(np.corrcoef(found)).min():.3f}",
                    turns,
                    f"{fidelity:.2f}".replace("nan", ""),
                ]
            )

            solid: dict[str, Any] = {"projection": "3d"} if points.shape[1] == 3 else {}
            axis: Any = maps.add_subplot(*bars.shape, row * len(methods) + column + 1, **solid)
            axis.scatter(*points.T, c=codes, s=14, **({"depthshade": False} if solid else {}))
            axis.set(xticks=[], yticks=[], title=method if row == 0 else "")
            if solid:
                axis.set(zticks=[])
            else:
                axis.set(aspect=1)
            bars[row, column].bar(range(1, len(t)), differences, width=1)
            bars[row, column].set(
                title=method if row == 0 else "", xlabel="point" if row == 4 else ""
            )
        bars[row, 0].set_ylabel(curve)
        maps.text(0.1, 0.81 - 0.158 * row, curve, rotation=90, va="center")
    maps.colorbar(axis.collections[0], ax=maps.axes, label="code", shrink=0.3, pad=0.02)
    save(maps, "curves")
    save(steps, "curves-dif")
    report(
        [
            "Curve",
            "Method",
            "Least correlation of two runs",
            "Turns of the code",
            "Steps against distances",
        ],
        rows,
    )


def weights() -> None:
    """Figures 13 and 14."""
    figure, axes = plt.subplots(2, 3, figsize=(11, 5.6))
    for row, name, dims in zip(
        axes, ("mnist", "faces"), ((2, 10, 300), (10, 40, 300)), strict=True
    ):
        folders = runs(f"{name}-weights").query("kept == 'autoencoder'").set_index("dim")["folder"]
        for axis, dim in zip(row, dims, strict=True):
            units = load_file(Path(folders[dim], "weights.safetensors"))["encoder.0.weight"]
            units = (units / np.abs(units).max(1, keepdims=True)).reshape(-1, 28, 28)
            across = {2: 2, 10: 5, 40: 8, 300: 20}[dim]
            tiles = np.pad(units, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
            axis.imshow(
                np.vstack([np.hstack(line) for line in tiles.reshape(-1, across, 30, 30)]),
                cmap="gray",
                vmin=-1,
                vmax=1,
            )
            axis.set_title(f"{'MNIST' if name == 'mnist' else 'Faces'}, {dim} codes")
            axis.axis("off")
    figure.tight_layout()
    save(figure, "weights")


def maps() -> None:
    """Figures 15 to 17."""
    (_, digits), (test, truth) = labelled("mnist"), labelled("mnist:test")
    folders = runs("mnist-weights").set_index(["case", "dim"])["folder"]
    figure, rows = plt.figure(figsize=(12, 3.2)), []
    singles, panels = plt.subplots(2, 10, figsize=(13, 2.9), sharex="row", sharey="row")
    for at, (dim, case) in enumerate(
        (dim, case) for dim in (2, 3) for case in ("autoencoder", "pca")
    ):
        codes: Array = np.load(Path(folders[case, dim], "codes.npy"))
        name = "PCA" if case == "pca" else "Autoencoder"
        axis: Any = figure.add_subplot(1, 4, at + 1, projection="3d" if dim == 3 else None)
        dots = axis.scatter(
            *codes[::3].T,
            c=digits[::3],
            cmap="tab10",
            vmin=-0.5,
            vmax=9.5,
            s=1.5,
            linewidths=0,
            alpha=0.8,
        )
        axis.set(
            title=f"{name}, {dim} codes",
            xticks=[],
            yticks=[],
            **({"zticks": []} if dim == 3 else {}),
        )
        scaled = (codes - codes.min(0)) / np.ptp(codes, axis=0)
        at_edge = (np.abs(scaled - 0.5) > 0.45).any(1).mean()
        nearest = (
            KNeighborsClassifier(1)
            .fit(codes, digits)
            .score(load(folders[case, dim]).transform(test), truth)
        )
        rows.append([name, dim, f"{100 * nearest:.1f}", f"{100 * at_edge:.1f}"])
        for digit, panel in enumerate(panels[at] if dim == 2 else []):
            panel.scatter(*codes[::10].T, color="0.88", s=1, linewidths=0)
            panel.scatter(*codes[digits == digit].T, color=f"C{digit}", s=0.6, linewidths=0)
            panel.set(
                xticks=[],
                yticks=[],
                title=digit if at == 0 else "",
                ylabel=name if digit == 0 else "",
            )
    figure.colorbar(dots, ax=figure.axes, ticks=range(10), pad=0.01, fraction=0.02)
    save(figure, "maps")
    save(singles, "maps-by-digit")
    report(["Method", "Codes", "Nearest neighbour %", "Within 5% of an edge, %"], rows, append=True)


def accuracies() -> None:
    """Figures 18 to 20, and the stacked networks."""
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.2), sharey=True)
    titles = {
        "mnist-sizes": "MNIST, 5 runs",
        "mnist-near-10": "MNIST, 15 runs",
        "faces-sizes": "Faces, 5 runs",
    }
    for axis, (name, title) in zip(axes, titles.items(), strict=True):
        by_dim = runs(name).groupby("dim")
        columns = {"frozen_accuracy": "before fine-tuning", "accuracy": "after fine-tuning"}
        for column, label in columns.items():
            axis.plot(by_dim[column].mean(), "o-", markersize=3, label=label)
            axis.fill_between(
                by_dim.size().index,
                by_dim[column].min(),
                by_dim[column].max(),
                alpha=0.2,
                linewidth=0,
            )
        axis.set(
            title=title,
            xlabel="codes",
            xscale="log" if name == "mnist-sizes" else "linear",
            ylim=(0, 100),
        )
        means = [
            [label.capitalize(), *(f"{it:.1f}" for it in by_dim[column].mean())]
            for column, label in columns.items()
        ]
        report([title, *map(str, by_dim.size().index)], means, append=True)
    axes[0].set_ylabel("softmax accuracy, %")
    axes[0].legend(title="mean and range", loc="lower right")
    save(figure, "accuracy")

    stacked = (
        runs("stacked")
        .groupby(["dim", "case"], sort=False)[["error", "frozen_accuracy", "accuracy"]]
        .mean()
    )
    rows = [
        [*key, *(f"{it:.1f}" for it in values)]
        for key, values in stacked.sort_index(level=0, sort_remaining=False).iterrows()
    ]
    report(["Codes", "Network", "Error", "Before fine-tuning %", "After %"], rows, append=True)


for part in (curves, weights, maps, accuracies):
    part()
