"""Anomaly scores."""

import numpy as np
import pandas as pd
import pytest
from autoenc import Autoencoder
from conftest import read_csv


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_clean_rows_are_flagged_at_the_stated_rate(rng, rate):
    mixing = rng.normal(size=(10, 10))
    shares = []
    for _ in range(5):
        model = Autoencoder(3, settings={"score.false_alarm": rate}).fit(
            rng.normal(size=(500, 10)) @ mixing
        )
        shares.append(
            np.mean(model.score_samples(rng.normal(size=(5000, 10)) @ mixing) < model.offset_)
        )
    assert np.mean(shares) == pytest.approx(rate, rel=0.5)
    assert (
        np.mean(model.score_samples(5 * rng.normal(size=(500, 10)) @ mixing) < model.offset_) > 0.9
    )


@pytest.mark.parametrize("count", [1500, 10_000])
def test_the_rate_holds_where_all_rows_have_about_the_same_error(rng, count):
    """The threshold comes from other models than the one kept: folds, or PCA before its refit."""

    def table(rows):
        levels = {name: rng.choice(list("abcdefghijkl"), rows) for name in "xyz"}
        return pd.DataFrame(rng.random((rows, 10))).add_prefix("c").assign(**levels)

    for _ in range(3):
        model = Autoencoder(10, method="pca").fit(table(count))
        assert 0.002 < np.mean(model.score_samples(table(5000)) < model.offset_) < 0.025


def test_the_wrong_cell_is_blamed_with_its_right_value(autoenc, rng):
    def table(rows):
        x = rng.normal(size=(rows, 2)) @ np.random.default_rng(5).normal(size=(2, 12))
        frame = pd.DataFrame(
            (x + 0.03 * rng.normal(size=x.shape)) * np.logspace(0, 3, 12)
        ).add_prefix("c")
        return frame.assign(id=[f"r{row}" for row in range(rows)])

    table(600).to_csv("x.csv", index=False)
    new = table(200)
    right = new.loc[17, "c9"]
    new.loc[17, "c9"] = wrong = right + 4 * new.c9.std()
    new.to_csv("new.csv", index=False)
    autoenc("fit x.csv --dim 2 --out m")
    assert '"r17"' in autoenc("score m new.csv --out s.csv").stdout.splitlines()[2]
    rows = read_csv("s.csv")
    assert (rows[17]["flagged"], rows[17]["blame_1"], rows[17]["blame_2"]) == ("true", "c9", "")
    assert float(rows[17]["observed_1"]) == wrong
    assert float(rows[17]["expected_1"]) == pytest.approx(right, abs=0.2 * new.c9.std())
    scores = autoenc.array("score m new.csv")
    assert np.array_equal(scores, np.array([row["score"] for row in rows], "f4"))
    assert autoenc.json("score m new.csv --false-alarm 0.2 --out s.npy")["flagged"] > 20
    autoenc.fails("score m new.csv --false-alarm 5 --out s.npy", status=2, says="false-alarm")


def test_a_row_far_along_the_surface_is_flagged(rng):
    axes = rng.normal(size=(2, 8))
    model = Autoencoder(2, method="pca").fit(
        rng.normal(size=(500, 2)) @ axes + 0.1 * rng.normal(size=(500, 8))
    )
    assert model.score_samples(np.array([[8.0, 0]]) @ axes)[0] < model.offset_
