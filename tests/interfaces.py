"""One fit through the command or through the estimator, with the same questions for both."""

import itertools
import json
import warnings

import numpy as np
import pandas as pd
from autoenc import Autoencoder

NAMES = itertools.count()


def saved(rows):
    if isinstance(rows, pd.DataFrame):
        rows.to_csv(path := f"rows{next(NAMES)}.csv", index=False)
    else:
        np.save(path := f"rows{next(NAMES)}.npy", rows)
    return path


class Command:
    def __init__(self, shell, rows, dim=3, labels=None, **settings):
        self.shell, self.folder = shell, f"model{next(NAMES)}"
        flags = [f"--set={key.replace('__', '.')}={json.dumps(it)}" for key, it in settings.items()]
        flags += [] if labels is None else ["--labels", saved(labels)]
        done = shell(f"fit {saved(rows)} --dim {dim} --out {self.folder}", *flags)
        self.text, self.warnings = done.stdout, done.stderr
        self.metrics = json.loads((shell.folder / self.folder / "metrics.json").read_text())

    @property
    def validation_errors(self):
        return pd.read_csv(f"{self.folder}/history.csv")["validation_error"].tolist()

    def apply(self, command, rows, *more):
        done = self.shell(f"{command} {self.folder} {saved(rows)} --out result.npy", *more)
        self.warnings = done.stderr
        return np.load("result.npy")

    def encode(self, rows):
        return self.apply("encode", rows)

    def reconstruct(self, rows):
        return self.apply("reconstruct", rows)

    def scores(self, rows):
        return self.apply("score", rows)

    def flagged(self, rows):
        self.warnings = self.shell(f"score {self.folder} {saved(rows)} --out scores.csv").stderr
        return pd.read_csv("scores.csv")["flagged"].to_numpy()


class Estimator:
    def __init__(self, shell, rows, dim=3, labels=None, **settings):
        settings = {key.replace("__", "."): value for key, value in settings.items()}
        self.model = Autoencoder(dim, settings=settings)
        self.call(self.model.fit, rows, labels)
        self.text, self.metrics = self.model.verdict_, self.model.metrics_

    @property
    def validation_errors(self):
        return [epoch["validation_error"] for epoch in self.model.history_]

    def call(self, method, *arguments):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = method(*arguments)
        self.warnings = "\n".join(str(warning.message) for warning in caught)
        return result

    def encode(self, rows):
        return self.call(self.model.transform, rows)

    def reconstruct(self, rows):
        return self.call(self.model.reconstruct, rows)

    def scores(self, rows):
        return -self.call(self.model.score_samples, rows)

    def flagged(self, rows):
        return self.scores(rows) > -self.model.offset_


def error(model, rows):
    return ((model.reconstruct(rows) - rows) ** 2).sum(1).mean()


def low(rng, rows):
    """Ten columns near a flat space of three dimensions."""
    mixing = np.random.default_rng(1).normal(size=(3, 10))
    return rng.normal(size=(rows, 3)) @ mixing + 0.3 * rng.normal(size=(rows, 10))


def frame(rows, **columns):
    return pd.DataFrame(rows).add_prefix("x").assign(**columns)
