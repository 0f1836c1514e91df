"""A few bad cells must not bend a fit, and an odd cell must get the score that it deserves."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from autoenc import Autoencoder
from conftest import assert_close, curved, public, python_model, read_csv
from interfaces import error, frame, low, saved
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.datasets import load_digits, load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d


@pytest.mark.parametrize("wild", [999, -1e6, 1e20])
def test_one_wild_cell_changes_nothing_but_its_own_score(fit, rng, wild):
    rows, fresh = low(rng, 500), low(rng, 2000)
    dirty = rows.copy()
    dirty[41, 2] = wild
    model = fit(dirty)
    assert "row 42, column 3" in model.warnings
    assert error(model, fresh) == pytest.approx(error(fit(rows), fresh), rel=0.01)
    assert model.warnings == ""
    assert model.flagged(fresh + 40 * np.eye(10)[2]).all()
    assert model.flagged(fresh).mean() < 0.03
    assert model.flagged(dirty)[41]


def test_a_wild_cell_does_not_let_gaps_into_an_array(autoenc, rng):
    rows = low(rng, 200)
    rows[5, 5] = 1e6
    autoenc(f"fit {saved(rows)} --dim 3 --method pca --out m")
    assert_close(np.load("m/codes.npy"), autoenc.array(f"encode m {saved(rows)}"))
    rows[5, 5] = np.nan
    autoenc.fails(f"encode m {saved(rows)} --out c.npy", says="NaN or empty")


@pytest.mark.parametrize("sentinel", [-999, 9999, -99.9])
def test_a_sentinel_is_read_as_missing(fit, rng, sentinel):
    rows, fresh = low(rng, 500), low(rng, 2000)
    is_gap = rng.random(rows.shape) < 0.02
    model = fit(np.where(is_gap, sentinel, rows))
    assert f"{sentinel} is read as missing" in model.warnings and "use PCA" in model.text
    with_gaps = fit(np.where(is_gap, np.nan, rows), data__missing="fill")
    assert error(model, fresh) == pytest.approx(error(with_gaps, fresh), rel=1e-4)
    # The sentinel stays with the model, even for a batch that has it once.
    marked, empty = fresh[:3].copy(), fresh[:3].copy()
    marked[0, 0], empty[0, 0] = sentinel, np.nan
    assert_close(model.encode(marked), with_gaps.encode(empty), 1e-4)


def test_exports_know_the_sentinels(autoenc, rng):
    rows = low(rng, 300).astype("f4")
    rows[rng.random(rows.shape) < 0.03] = -999
    autoenc(f"fit {saved(rows)} --dim 3 --method pca --out m")
    autoenc("export m --format onnx --out onnx")
    codes = np.load("m/codes.npy")
    assert np.abs(codes).max() < 20
    assert_close(python_model("m").encode(torch.tensor(rows)), codes, 1e-4)
    assert_close(torch.jit.load("m/model.pt").encode(torch.tensor(rows)), codes, 1e-4)
    session = onnxruntime.InferenceSession("onnx/encoder.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: rows})[0], codes, 1e-4)


def test_markers_can_be_given_or_turned_off(autoenc, rng):
    rows = low(rng, 300)
    gaps, marked = frame(rows), frame(rows).astype(object)
    gaps.iloc[:6, 0], marked.iloc[:3, 0], marked.iloc[3:6, 0] = np.nan, -1, "refused"
    autoenc(f"fit {saved(gaps)} --dim 3 --method pca --out gaps")
    autoenc(f"fit {saved(marked)} --na -1 --na refused --dim 3 --method pca --out marked")
    assert_close(autoenc.array(f"encode marked {saved(marked)}"), np.load("gaps/codes.npy"))
    rows[:9, 0] = -999
    for flags in ("--na none", "--config plain"):
        done = autoenc(f"fit {saved(rows)} {flags} --dim 3 --method pca --force --out kept")
        assert done.stderr == "" and np.abs(np.load("kept/codes.npy")).max() > 5


def test_a_stored_config_repeats_a_fit_of_dirty_related_rows(autoenc, rng):
    rows = np.repeat(low(rng, 100), 3, 0)
    rows[:30:3, 0], rows[50, 1] = -999, 1e7
    data = saved(rows)
    autoenc(f"fit {data} --dim 3 --out m")
    autoenc(f"fit {data} --config m/config.yaml --out again")
    np.testing.assert_array_equal(np.load("m/codes.npy"), np.load("again/codes.npy"))


def test_masked_cells_are_missing(rng):
    rows = low(rng, 300)
    rows[rng.random(rows.shape) < 0.02] = 0.5
    masked = np.ma.masked_equal(rows, 0.5)
    wanted = Autoencoder(3, method="pca", settings={"data.missing": "fill"})
    wanted = wanted.fit_transform(masked.filled(np.nan))
    assert_close(Autoencoder(3, method="pca").fit(masked).transform(masked), wanted)


def test_a_gap_is_no_anomaly(fit, rng):
    model = fit(frame(curved(rng, 1500, 6)), dim=2)
    assert model.metrics["method"] == "autoencoder"
    fresh = curved(rng, 2000, 6)
    fresh[np.arange(2000), rng.integers(6, size=2000)] = np.nan
    assert model.flagged(frame(fresh)).mean() < 0.025
    assert model.flagged(frame(fresh + 3 * np.eye(6)[0]))[~np.isnan(fresh[:, 0])].mean() > 0.95


@pytest.mark.parametrize("sites", [8, 100, 150])
def test_an_unseen_category_is_rarer_than_any_seen(fit, rng, sites):
    model = fit(frame(low(rng, 600), site=[f"s{row % sites}" for row in range(600)]))
    fresh = low(rng, 200)
    known = [model.scores(frame(fresh, site=f"s{site}")).mean() for site in range(4)]
    assert model.scores(frame(fresh, site="new")).mean() > max(known)
    assert "site" in model.warnings


def test_a_constant_that_moves_is_flagged(fit, rng):
    model = fit(frame(low(rng, 500), volts=230.0))
    fresh = low(rng, 300)
    assert model.flagged(frame(fresh, volts=115.0)).all()
    assert model.flagged(frame(fresh, volts=229.0)).all()
    assert model.flagged(frame(fresh, volts=230.00002)).mean() < 0.04


@pytest.mark.parametrize(
    ("name", "start", "step"), [("Time", 0, 0.5), ("Date", 45000.25, 1 / 96), ("elapsed_s", 3, 0.1)]
)
def test_elapsed_time_is_no_feature(fit, rng, name, start, step):
    table = frame(low(rng, 1500), **{name: start + step * np.arange(1500)})
    model = fit(table[:500])
    assert model.metrics["features"] == 10 and name in model.warnings
    assert model.flagged(table[500:]).mean() < 0.04


def test_lda_ignores_a_column_that_is_constant_but_for_rounding(fit, rng):
    labels = np.arange(300) % 3
    noise = rng.random(300) * 10
    rows = np.c_[rng.normal(size=(300, 4)) + np.eye(4)[labels], (noise + 0.3) - noise]
    for settings in ({}, {"model__shrinkage": 0}):
        model = fit(rows, dim=2, labels=labels, method="lda", **settings)
        assert_close(model.encode(rows.astype("f4")), model.encode(rows), 1e-4)


def test_lda_classifies_with_as_many_columns_as_rows(fit, rng):
    labels = np.arange(1100) % 2
    rows = rng.normal(size=(1100, 98)) + 0.6 * labels[:, None]
    codes = fit(rows[:100], dim=1, labels=labels[:100], method="lda").encode(rows[100:])
    agreement = ((codes[:, 0] > 0) == labels[100:]).mean()
    assert max(agreement, 1 - agreement) > 0.97


def test_the_shrinkage_is_that_of_scikit_learn(autoenc, rng):
    labels = np.arange(90) % 3
    rows = (low(rng, 90) + labels[:, None]) * np.logspace(0, 3, 10)
    autoenc(f"fit {saved(rows)} --labels {saved(labels)} --method lda --out m")
    within = rows - np.array([rows[labels == it].mean(0) for it in range(3)])[labels]
    found = yaml.safe_load((autoenc.folder / "m/config.yaml").read_text())["model"]["shrinkage"]
    assert found == pytest.approx(ledoit_wolf_shrinkage(within / within.std(0)), rel=1e-6)


def test_training_does_not_spoil_a_start_that_is_nearly_exact(fit):
    photo = load_sample_image("china.jpg")
    patches = extract_patches_2d(photo, (24, 24), max_patches=1000, random_state=0)
    rows = patches.reshape(1000, -1).astype("f4") / 255

    def worst(**settings):
        errors = fit(rows, dim=128, verdict__folds=0, **settings).validation_errors
        return max(errors) / errors[0]

    assert worst() < 1.05 < worst(train__lr=0.002)


def test_plain_words_say_when_training_did_not_help(fit, rng):
    model = fit(low(rng, 300), train__lr=0)
    assert "Training did not help" in model.text


@pytest.mark.parametrize("name", ["ames", "credit_data", "flchain", "loans_full_schema", "meats"])
def test_honest_long_tails_of_real_tables_stay_data(fit, name):
    model = fit(pd.read_csv(public(f"tables/{name}.csv")), method="pca")
    assert "far beyond" not in model.warnings and "read as missing" not in model.warnings
    assert "Time" not in model.warnings


def test_long_tails_and_spikes_stay_data(fit, rng):
    tails = [rng.lognormal(0, 2, 3000), rng.pareto(1.5, 3000), rng.standard_t(2, 3000)]
    spikes = [rng.lognormal(5, 1, 3000) * (rng.random(3000) < share) for share in (0.02, 0.3, 0.9)]
    capped = np.minimum(rng.exponential(400, 3000).round(), 999)
    assert fit(np.column_stack([*tails, *spikes, capped]), method="pca").warnings == ""


def test_a_rarely_lit_pixel_stays_data(fit, rng):
    rows = load_digits().data + rng.normal(0, 0.01, (1797, 64))
    assert fit(rows, method="pca").warnings == ""
    rows[3, 8] = 900
    assert "leaves out 1 cell " in fit(rows, method="pca").warnings


def test_a_grid_sets_each_error_beside_its_own_pca(autoenc, rng):
    grid = {
        "data": {"train": saved(low(rng, 200) * np.logspace(0, 3, 10))},
        "base": "auto",
        "model": {"dim": 2},
        "verdict": {"folds": 0},
        "grid": {"data.scale": ["center", "each"]},
    }
    (autoenc.folder / "grid.yaml").write_text(yaml.safe_dump(grid))
    assert "error / PCA" in autoenc("run grid.yaml --out runs").stdout
    for row in read_csv("runs/results.csv"):
        ratio = float(row["error"]) / float(row["pca_error"])
        assert float(row["error_over_pca"]) == pytest.approx(ratio) and 0.5 < ratio <= 1
    assert "times PCA" in (autoenc.folder / "runs/report.html").read_text()


@pytest.mark.parametrize(
    "name", ["amount_paid", "lipid", "bid", "reynolds_number", "response_time", "steps_per_day"]
)
def test_a_name_that_ends_like_an_id_is_a_feature(fit, rng, name):
    table = frame(
        low(rng, 200), **{name: rng.choice(np.arange(20_000, 60_000), 200, replace=False)}
    )
    assert fit(table, method="pca").metrics["features"] == 11


def test_every_column_of_numbers_that_is_left_out_is_a_warning(autoenc, rng):
    ids = {f"part{at}_id": rng.permutation(200) + 1000 for at in range(12)}
    done = autoenc(f"fit {saved(frame(low(rng, 200), **ids))} -q --method pca --out m")
    assert all(name in done.stderr for name in ids)


@pytest.mark.parametrize("name", ["anomaly", "Outlier", "is_fraud"])
def test_the_answer_is_no_feature(fit, rng, name):
    table = frame(low(rng, 300), **{name: (rng.random(300) < 0.05).astype(int)})
    assert fit(table, method="pca").metrics["features"] == 10
