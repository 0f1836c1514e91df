"""Bourlard and Kamp's experiment of 1988: 60 cepstral vectors of 16 dimensions, at rank 5.

Theirs were the means of HMM states. Ours are those of six equal stretches of each spoken digit:
13 MFCC and the first three Δ, standardised.
"""

import numpy as np
import pandas as pd
from autoenc import Autoencoder
from common import OUT, autoenc, report

autoenc(
    "fit", "fsdd:test", "--window=1", "--method=pca", "--dim=39", "--out", OUT / "frames", "--force"
)
autoenc("reconstruct", OUT / "frames", "fsdd:test", "--out", OUT / "frames.csv")
frames = pd.read_csv(OUT / "frames.csv")
state = 6 * frames["frame"] // frames.groupby("utterance")["frame"].transform("size")
vectors = frames.iloc[:, 3:19].groupby([frames["label"], state]).mean().to_numpy()
vectors = (vectors - vectors.mean(0)) / vectors.std(0)
least = np.square(np.linalg.svd(vectors, compute_uv=False)[5:]).sum() / len(vectors)


def excess(init: str, seeds: int, optimizer: str, rate: float, epochs: int) -> str:
    """The least and the greatest error over the SVD's, in percent."""
    train = {
        "optimizer": optimizer,
        "lr": rate,
        "epochs": epochs,
        "batch_size": 60,
        "schedule": "linear",
    }
    settings = {"model.init": init, "model.code_activation": "sigmoid", "train": train}
    models = [
        Autoencoder(5, config="plain", settings=settings, random_state=seed)
        for seed in range(seeds)
    ]
    found = [100 * (-model.fit(vectors).score(vectors) / least - 1) for model in models]
    return f"{min(found):+.3f}%" + (f" to {max(found):+.3f}%" if seeds > 1 else "")


report(
    ["Start", "Training", f"Error over the SVD's {least:.4f}"],
    [
        ["SVD", "None", excess("pca", 1, "sgd", 0, 0)],
        ["SVD", "SGD, 20,000 epochs", excess("pca", 1, "sgd", 1e-7, 20_000)],
        ["SVD", "Adam, 20,000 epochs", excess("pca", 1, "adam", 1e-5, 20_000)],
        *(
            [
                "20 random ones",
                f"{name}, {epochs:,} epochs",
                excess("pytorch", 20, name.lower(), rate, epochs),
            ]
            for name, rate in [("SGD", 0.1), ("Adam", 0.02)]
            for epochs in (1000, 20_000)
        ),
    ],
)
