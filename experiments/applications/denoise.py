"""Noise reduction: digits by convolutions, and a noisy pair of signals by an LSTM."""

import matplotlib.pyplot as plt
import numpy as np
from autoenc import Autoencoder
from common import error, labelled, report, save, strips

rng = np.random.default_rng(0)
train, clean = labelled("mnist")[0], labelled("mnist:test")[0]
noisy = clean + rng.normal(0, 0.4, clean.shape).astype(np.float32)
denoiser = Autoencoder(
    50, config="convolutional+denoising", settings={"objective.noise_level": 0.4}
)
images = {
    "noisy": noisy,
    "PCA": Autoencoder(50, method="pca").fit(train).reconstruct(noisy),
    "denoising": denoiser.fit(train).reconstruct(noisy),
}
table = [["Digits", name, f"{error(found, clean):.3g}"] for name, found in images.items()]
strips({name: found[:18] for name, found in (images | {"clean": clean}).items()}, "denoise-images")

# Two pulse trains that share a drifting beat. No clean signal is seen in training.
phase = np.cumsum(0.25 + 0.06 * np.sin(np.arange(24_000) / 300))
signals = np.stack([np.exp(4 * np.cos(phase) - 4), np.exp(2 * np.cos(phase + 2) - 2)], 1)
heard, cut = signals + rng.normal(0, 0.2, signals.shape), 20_000
window = {"data.window": 48}
series = {
    "noisy": heard[cut:],
    "PCA": Autoencoder(4, method="pca", settings=window).fit(heard[:cut]).reconstruct(heard[cut:]),
    "denoising": Autoencoder(4, config="lstm+denoising", settings=window | {"train.steps": 1000})
    .fit(heard[:cut])
    .reconstruct(heard[cut:]),
}
table += [["Signals", name, f"{error(found, signals[cut:]):.3g}"] for name, found in series.items()]

figure, axis = plt.subplots(figsize=(8, 2.3))
shown = slice(100, 220)
axis.plot(series["noisy"][shown, 0], ".", color="0.6", label="noisy")
axis.plot(signals[cut:][shown, 0], color="black", linewidth=1, label="clean")
axis.plot(series["PCA"][shown, 0], label="PCA")
axis.plot(series["denoising"][shown, 0], label="LSTM")
axis.set(xlabel="step", ylabel="first signal")
axis.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
save(figure, "denoise-signals")
report(["Data", "Output", "Error from the clean rows"], table)
