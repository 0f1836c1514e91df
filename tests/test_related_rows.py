"""The verdict and the alarm on rows that are copies, repeated measurements or a series."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from autoenc import Autoencoder
from conftest import curved, public
from interfaces import error, frame, low, saved
from scipy.signal import lfilter
from scipy.stats import spearmanr
from sklearn import datasets
from sklearn.decomposition import PCA


def autoregressive(rng, steps, columns, memory):
    return lfilter([1], [1, -memory], rng.normal(size=(steps + 500, columns)), axis=0)[500:]


def pca_error(train, fresh, dim=3):
    pca = PCA(dim).fit(train)
    return ((pca.inverse_transform(pca.transform(fresh)) - fresh) ** 2).sum(1).mean()


@pytest.mark.parametrize("shuffled", [False, True])
def test_copies_do_not_pass_for_new_rows(fit, rng, shuffled):
    rows = np.repeat(rng.normal(size=(100, 20)), 4, 0)
    rows = rng.permutation(rows) if shuffled else rows
    fresh = rng.normal(size=(4000, 20))
    model = fit(rows)
    assert "use PCA" in model.text and "100 groups of equal" in model.text
    assert error(model, fresh) <= 1.01 * pca_error(rows, fresh)
    assert model.flagged(fresh).mean() < 0.04


def test_the_inference_can_be_turned_off(fit, rng):
    model = fit(
        np.repeat(rng.normal(size=(100, 20)), 4, 0), data__group="none", data__ordered=False
    )
    assert "beats PCA" in model.text


@pytest.mark.parametrize("form", ["in order", "shuffled", "with an id"])
def test_repeated_measurements_are_judged_on_new_subjects(fit, rng, form):
    rows = np.repeat(rng.normal(size=(60, 20)), 8, 0) + 0.2 * rng.normal(size=(480, 20))
    fresh = rng.normal(size=(4000, 20)) + 0.2 * rng.normal(size=(4000, 20))
    if form == "with an id":
        rows, fresh = frame(rows, subject_id=np.arange(480) // 8).sample(frac=1), frame(fresh)
    model = fit(rng.permutation(rows) if form == "shuffled" else rows)
    assert "use PCA" in model.text
    assert model.metrics["groups"]["count"] == 60
    threshold = model.metrics["threshold"]
    assert threshold["held_out_groups"] == 60 and threshold["false_alarm"] < 0.02
    assert model.flagged(fresh).mean() < threshold["range"][1]


def test_near_rows_are_not_chained_into_a_few_groups(fit):
    rng = np.random.default_rng(4)
    subjects = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 10))
    rows = np.repeat(subjects + 0.2 * rng.normal(size=(200, 10)), 4, 0)
    rows = rng.permutation(rows + 0.08 * rng.normal(size=rows.shape))
    assert fit(rows, method="pca").metrics["groups"]["count"] >= 100


def test_a_series_that_repeats_itself_can_be_fitted(fit):
    phase = 2 * np.pi * (np.arange(1200) % 60) / 60
    rows = np.sin(phase[:, None] * [1, 1, 2, 2, 3] + np.arange(5))
    assert fit(rows, dim=2).metrics["verdict"]["rows"] == 1200


def test_a_series_too_short_for_folds_gets_a_holdout(autoenc, rng):
    command = f"fit {saved(autoregressive(rng, 40, 3, 0.8))} --dim 2 --method pca"
    assert autoenc.json(f"{command} --window 12 --out m")["threshold"]["held_out_rows"] == 4
    autoenc.fails(f"{command} --window 30 --set verdict.folds=2 --out n", says="none to train on")


def test_series_too_short_to_cut_are_held_out_whole(fit, rng):
    device = np.arange(200) // 50
    rows = frame(rng.normal(size=(200, 3)) + 5 * device[:, None], device_id=device)
    assert fit(rows, dim=2, data__window=30).metrics["verdict"]["rows"] == 50


def test_groups_can_be_given(autoenc, rng):
    # The rows of a subject are too far apart to be near copies, and the column has a plain name.
    subject = rng.permutation(np.arange(480) // 8)
    rows = rng.normal(size=(60, 20))[subject] + 0.7 * rng.normal(size=(480, 20))
    told = autoenc.json(f"fit {saved(frame(rows, who=subject))} --group who --dim 3 --out m")
    given = Autoencoder(3).fit(rows, groups=subject).metrics_
    for metrics in (told, given):
        assert metrics["verdict"]["groups"] == 60 and metrics["method"] == "pca"
        assert metrics["features"] == 20
    with pytest.raises(ValueError, match="479 groups for the 480 rows"):
        Autoencoder(3).fit(rows, groups=subject[1:])
    autoenc.fails(f"fit {saved(frame(rows))} --group who --out n", status=2, says="who")


def test_a_name_alone_makes_no_groups(fit, rng):
    model = fit(frame(curved(rng, 600), batch_id=rng.integers(40, size=600) + 1000), dim=2)
    assert model.metrics["groups"]["by"] == "rows" and "beats PCA" in model.text


def test_a_sensor_log_is_judged_on_other_stretches(fit, rng):
    log = autoregressive(rng, 12_000, 12, 0.98)
    model = fit(log[:1500])
    assert "use PCA" in model.text and model.metrics["groups"]["by"] == "stretches"
    assert "on new rows, from" in model.text
    assert model.flagged(log[1500:]).mean() < model.metrics["threshold"]["range"][1] < 0.2


def test_the_stated_rate_of_windows_is_the_mean_over_series(rng):
    stated, found = [], []
    for _ in range(40):
        log = autoregressive(rng, 10_000, 3, 0.95)
        model = Autoencoder(4, method="pca", settings={"data.window": 24}).fit(log[:2000])
        stated.append(model.metrics_["threshold"]["false_alarm"])
        found.append((model.score_samples(log[2000:]) < model.offset_).mean())
    rates = [(said, met) for said, met in zip(stated, found, strict=True) if said is not None]
    assert len(rates) >= 36
    said, met = np.mean(rates, axis=0)
    assert said / 2 < met < 2 * said < 0.05


def test_windows_of_a_default_fit_are_judged_on_other_stretches(fit, rng):
    model = fit(autoregressive(rng, 2000, 3, 0.95), dim=4, data__window=24)
    assert "use PCA" in model.text
    assert model.metrics["threshold"]["held_out_groups"] < 30


@pytest.mark.parametrize("source", ["generated", "SKAB"])
def test_a_series_that_drifts_gets_no_promise(fit, rng, source):
    if source == "SKAB":
        log = pd.read_csv(public("skab/anomaly-free/anomaly-free.csv"), sep=";")[:3000]
    else:
        log = autoregressive(rng, 1500, 4, 0.8)
        log[:, 0] += np.linspace(0, 10, 1500)
    model = fit(log, data__window=10)
    assert "use PCA" in model.text and "drifts" in model.text
    assert model.metrics["threshold"]["false_alarm"] is None


def test_no_window_spans_two_devices(fit, rng):
    def devices(steps):
        levels = np.random.default_rng(1).normal(size=(6, 3)) * 20
        logs = [autoregressive(rng, steps, 3, 0.7) + level for level in levels]
        return frame(np.vstack(logs), device_id=np.repeat(list("abcdef"), steps))

    model = fit(devices(400), dim=4, data__window=8, method="pca")
    fresh = devices(100)
    assert model.flagged(fresh).reshape(6, 100)[1:, :8].mean() < 0.2
    together = model.encode(fresh)
    np.testing.assert_allclose(together[100:200], model.encode(fresh[100:200]), atol=1e-5)
    interleaved = fresh.iloc[np.arange(600).reshape(6, 100).T.ravel()]
    np.testing.assert_allclose(model.encode(interleaved), together[interleaved.index], atol=1e-5)


def test_copies_do_not_tell_compare_their_labels(autoenc, rng):
    rows = np.repeat(rng.normal(size=(400, 10)), 3, 0)
    table = frame(rows, label=np.repeat(rng.choice(["a", "b"], 400), 3))
    result = autoenc.json(f"compare {saved(table)} --dim 3 --methods pca --out c")
    assert 35 < result["entries"][0]["neighbor_accuracy"] < 65


def test_the_maps_of_compare_name_the_rows_of_the_file(autoenc, rng):
    labels = rng.choice(["a", "b", "c"], 200)
    autoenc(f"compare {saved(frame(low(rng, 200), label=labels))} --dim 2 --methods pca --out c")
    page = (autoenc.folder / "c/report.html").read_text()
    points = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert list(labels[points["rows"]]) == [points["labels"][it] for it in points["classes"]]


@pytest.mark.parametrize("method", ["lle", "isomap"])
def test_copies_do_not_bend_a_neighbour_map(fit, method):
    rows, along = datasets.make_s_curve(800, random_state=0)
    codes = fit(np.repeat(rows, 3, 0), dim=2, method=method).encode(rows)
    assert max(abs(spearmanr(code, along)[0]) for code in codes.T) > 0.99


def test_lda_is_not_probed_on_labels_that_it_saw(autoenc, rng):
    data = saved(frame(rng.normal(size=(200, 150)), label=rng.choice(["a", "b"], 200)))
    autoenc(f"fit {data} --method lda --out m")
    assert autoenc.json(f"probe m {data}")["accuracy"] < 70


def test_a_probe_says_what_guessing_would_give(autoenc, rng):
    labels = np.where(np.arange(2000) % 50, "usual", "rare")
    data = saved(frame(rng.normal(size=(2000, 5)), label=labels))
    autoenc(f"fit {data} --method pca --dim 2 --out m")
    result = autoenc.json(f"probe m {data}")
    assert result["commonest_share"] == pytest.approx(result["accuracy"], abs=0.5)
    assert result["commonest_share"] > 96 and result["balanced_accuracy"] == pytest.approx(
        50, abs=1
    )
    assert "commonest label" in autoenc(f"probe m {data}").stdout


def sorted_by_class(load):
    rows, labels = load(return_X_y=True)
    return rows[np.argsort(labels, kind="stable")]


CONTROLS = {
    "iris": lambda rng: sorted_by_class(datasets.load_iris),
    "wine": lambda rng: sorted_by_class(datasets.load_wine),
    "digits": lambda rng: sorted_by_class(datasets.load_digits),
    "flchain": lambda rng: pd.read_csv(public("tables/flchain.csv")),
    "ames": lambda rng: pd.read_csv(public("tables/ames.csv")),
    "sorted by a column": lambda rng: frame(curved(rng, 800)).sort_values("x0"),
    "a few integers": lambda rng: rng.poisson([1, 2, 3, 1], size=(1500, 4)).astype(float),
    "answers from 1 to 5": lambda rng: np.clip(np.round(low(rng, 900)[:, :5] + 3), 1, 5),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_sorted_files_and_honest_repeats_are_independent_rows(fit, rng, name):
    groups = fit(CONTROLS[name](rng), dim=2, method="pca").metrics["groups"]
    assert groups["by"] == "rows" and "covers_only" not in groups


def test_sorting_costs_no_gain(fit):
    assert fit(sorted_by_class(datasets.load_digits), dim=2).metrics["method"] == "autoencoder"


def test_three_stores_are_judged_by_rows_and_said_to_be(fit, rng):
    store = np.repeat([101, 102, 103], 200)
    model = fit(frame(curved(rng, 600) + 0.6 * (store[:, None] - 102), store_id=store), dim=3)
    assert "beats PCA" in model.text
    assert 'covers only new rows of these 3 groups by "store_id"' in model.text
