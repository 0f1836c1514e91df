"""What users stored with a released commit still opens, and gives what it gave."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from autoenc import load
from conftest import ROOT, assert_close
from sklearn.base import clone

STORED = ROOT / "tests/stored/affb241"
ROWS = {
    "table": "table.csv",
    "pca": "table.csv",
    "convolutional": "images.npy",
    "lstm": "series.csv",
    "variational": "curve.npy",
    "lda": "table.csv",
    "lle": "curve.npy",
    "isomap": "curve.npy",
    "words": "text.txt",
}


@pytest.mark.parametrize("kind", ROWS)
def test_a_model_gives_its_outputs(autoenc, kind):
    folder = STORED / kind
    commands = ["encode"]
    if kind not in ("lle", "isomap", "words"):
        commands += ["reconstruct", "score"]
    for command in commands:
        found = autoenc.array(command, folder, STORED / ROWS[kind])
        assert_close(found, np.load(folder / f"{command}.npy"), 1e-4)
    assert "The model is" in autoenc("inspect", folder).stdout
    assert load(folder).n_components_ == np.load(folder / "encode.npy").shape[1]


@pytest.mark.parametrize("kind", ["table", "pca", "lstm", "lda"])
def test_a_model_keeps_its_threshold(autoenc, kind):
    detector = json.loads((STORED / kind / "model.json").read_text())["detector"]
    threshold = autoenc.json("inspect", STORED / kind)["threshold"]
    assert threshold["score"] == pytest.approx(detector["held_out_scores"][0])
    assert threshold["false_alarm"] == pytest.approx(1 / (detector["held_out_rows"] + 1))


def test_a_model_draws_the_same_samples(autoenc):
    folder = STORED / "variational"
    assert_close(autoenc.array("sample --count 5", folder), np.load(folder / "sample.npy"), 1e-4)


@pytest.mark.parametrize("kind", ["table", "pca", "variational", "lstm", "lda", "isomap"])
def test_stored_settings_repeat_their_run(autoenc, kind):
    folder = STORED / kind
    autoenc("fit", STORED / ROWS[kind], "--config", folder / "config.yaml", "--out", "again")
    assert_close(np.load("again/codes.npy"), np.load(folder / "encode.npy"), 1e-3)


def test_a_pickled_estimator_loads_prints_and_clones():
    folder, table = STORED / "estimator", pd.read_csv(STORED / "table.csv")
    model = pickle.loads((folder / "model.pickle").read_bytes())
    assert_close(model.transform(table), np.load(folder / "transform.npy"), 1e-4)
    assert_close(model.score_samples(table), np.load(folder / "score_samples.npy"), 1e-4)
    assert model.verdict_ == (folder / "verdict.txt").read_text()
    assert "config='network'" in repr(model)
    assert clone(model).get_params() == model.get_params()
