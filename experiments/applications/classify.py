"""A convolutional encoder as the start of a classifier that has few labels."""

import numpy as np
from common import OUT, autoenc, labelled, report

images, labels = labelled("mnist")
fit = ["fit", "mnist", "--config=convolutional", "--dim=50", "--force", "--out"]
autoenc(*fit, OUT / "pretrained")
autoenc(*fit, OUT / "random", "--set=train.epochs=0")


def accuracy(model: str, count: int, *flags: str) -> str:
    found = []
    for seed in range(3):
        rows = np.random.default_rng(seed).choice(len(images), count, replace=False)
        np.savez(OUT / "few.npz", x=images[rows], y=labels[rows])
        probe = ["probe", OUT / model, OUT / "few.npz", "--test=mnist:test", f"--seed={seed}"]
        found.append(
            autoenc(*probe, "--set=probe.hidden=[]", "--set=probe.standardize=true", *flags)[
                "accuracy"
            ]
        )
    return f"{np.mean(found):.1f} ± {np.std(found, ddof=1):.1f}"


table = [
    [
        count,
        accuracy("random", count, "--fine-tune"),
        accuracy("pretrained", count),
        accuracy("pretrained", count, "--fine-tune"),
    ]
    for count in (100, 1000)
]
report(["Labels", "Random start", "Pretrained, frozen", "Pretrained, fine-tuned"], table)
