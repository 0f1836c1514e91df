"""New digits from three kinds of model, and the likelihood of a 784-400-40 VAE."""

from pathlib import Path

import numpy as np
from common import OUT, Array, autoenc, labelled, report, strips

np.save(OUT / "seeds.npy", labelled("mnist:test")[0][:18])


def samples(model: Path, *flags: object) -> Array:
    autoenc("sample", model, "--count=18", "--out", OUT / "samples.npy", *flags)
    found: Array = np.load(OUT / "samples.npy")
    return found


for recipe, dim in [("variational", 10), ("adversarial", 10), ("contractive", 50)]:
    autoenc("fit", "mnist", "--config", recipe, "--dim", dim, "--out", OUT / recipe, "--force")
images = {recipe: samples(OUT / recipe) for recipe in ("variational", "adversarial", "contractive")}
images["contractive, near"] = samples(OUT / "contractive", "--near", OUT / "seeds.npy")
strips(images | {"these digits": np.load(OUT / "seeds.npy")}, "generate")

config = Path(__file__).parents[1] / "vae.yaml"
found = autoenc(
    "fit", "mnist", "--test=mnist:test", "--config", config, "--out", OUT / "vae", "--force"
)["likelihood"]
report(
    ["Test rows", "Samples", "Negative ELBO", "Negative log-likelihood"],
    [[found["rows"], found["samples"], f"{-found['elbo']:.1f}", f"{-found['log_likelihood']:.1f}"]],
)
