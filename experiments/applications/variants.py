"""Adds to the runs of experiments/variants.yaml the effect that each variant exists for."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from autoenc import Autoencoder, load
from common import OUT, error, labelled, report
from scipy.stats import kstest
from sklearn.metrics import log_loss

TRAIN, TEST = labelled("mnist")[0], labelled("mnist:test")[0]
with open(OUT / "results.csv") as file:
    RUNS = {run["case"]: run for run in csv.DictReader(file)}


def active(model: Autoencoder) -> float:
    """(Σ|z|)² / Σz², which is k for k equal codes."""
    codes = np.abs(model.transform(TEST))
    return float(np.mean(codes.sum(1) ** 2 / np.square(codes).sum(1)))


def jacobian(model: Autoencoder) -> float:
    """Squared, and over the codes' total variance, so that merely shrinking them gains nothing."""
    module: Any = model.to_torch()
    rows = torch.from_numpy(TEST[:500])
    slopes = torch.autograd.functional.jacobian(lambda x: module.encode(x).sum(0), rows)
    return float(slopes.square().sum() / len(rows) / model.transform(TEST).var(0).sum())


def cleaned(model: Autoencoder) -> float:
    noisy = TEST + np.random.default_rng(0).normal(0, 0.3, TEST.shape).astype(np.float32)
    return error(model.reconstruct(noisy), TEST)


def off_prior(model: Autoencoder) -> float:
    """Each code's Kolmogorov-Smirnov distance from a standard Gaussian, averaged."""
    codes = model.transform(TEST)
    return float(np.mean([kstest(code, "norm").statistic for code in codes.T]))


def surprise(model: Autoencoder) -> float:
    """Cross-entropy a row, with probabilities held 0.001 from the ends."""
    chances = model.reconstruct(TEST).ravel().astype(float).clip(1e-3, 1 - 1e-3)
    return float(784 * log_loss(TEST.ravel() > 0.5, chances))


def after_outliers(model: Autoencoder) -> float:
    """The clean test error of the same settings, trained with a tenth of the pixels white."""
    spoilt = np.where(np.random.default_rng(0).random(TRAIN.shape) < 0.1, np.float32(1), TRAIN)
    recipe = "robust" if model.metrics_["other_objective"] else "network"
    return -Autoencoder(model.n_components_, config=recipe).fit(spoilt).score(TEST)


def test_error(model: Autoencoder) -> float:
    return -model.score(TEST)


def start_error(model: Autoencoder) -> float:
    return model.history_[0]["validation_error"]


def weights(model: Autoencoder) -> float:
    return sum(weight.numel() for weight in model.to_torch().parameters()) / 1e6


# For each case: what is measured, how, and the case without the mechanism.
EFFECTS: dict[str, tuple[str, Callable[[Autoencoder], float], str]] = {
    "deep": ("Error", test_error, "shallow"),
    "deep, hierarchical PCA": ("Error before training", start_error, "deep, PyTorch's start"),
    "deep, greedy": ("Error before training", start_error, "deep, PyTorch's start"),
    "expansion": ("Error", test_error, "shallow"),
    "overcomplete": ("Error", test_error, "plain"),
    "overcomplete-deep": ("Error", test_error, "plain"),
    "sparse-l1": ("Active codes", active, "overcomplete"),
    "sparse-kl": ("Active codes", active, "sparse-kl, no penalty"),
    "dictionary": ("Active codes", active, "dictionary, no penalty"),
    "contractive": ("Jacobian", jacobian, "contractive, no penalty"),
    "denoising": ("Error from noisy digits", cleaned, "plain"),
    "robust": ("Error after training on outliers", after_outliers, "plain"),
    "binary": ("Cross-entropy", surprise, "binary, squared loss"),
    "variational": ("Distance from the prior", off_prior, "plain, 10 codes"),
    "adversarial": ("Distance from the prior", off_prior, "plain, 10 codes"),
    "convolutional": ("Error", test_error, "plain"),
    "convolutional, tied": ("Million weights", weights, "convolutional"),
    "lstm": ("Million weights", weights, "plain"),
}

table = []
for case, run in RUNS.items():
    model, effect = load(run["folder"]), ["", "", ""]
    if case in EFFECTS:
        name, measure, rival = EFFECTS[case]
        effect = [
            name,
            f"{measure(model):.3g}",
            f"{measure(load(RUNS[rival]['folder'])):.3g} ({rival})",
        ]
    seconds = json.loads(Path(run["folder"], "metrics.json").read_text())["seconds"]
    figures = [f"{float(run['error']):.2f}", f"{float(run['accuracy']):.1f}", f"{seconds:.0f}"]
    table.append([case, model.n_components_, *figures, *effect])
report(
    ["Case", "Codes", "Error", "Accuracy %", "Seconds", "Effect", "Its figure", "Without"], table
)
