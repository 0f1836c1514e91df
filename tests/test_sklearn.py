"""The estimator has the habits of scikit-learn's own."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import yaml
from autoenc import Autoencoder, load
from conftest import ROOT, assert_close, curved
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytestmark = pytest.mark.filterwarnings("ignore:.*left out", "ignore:the model holds")
QUICK = {"train.steps": 20, "verdict.folds": 0}


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_an_id_column_inside_a_column_transformer(wine, output):
    step = ("codes", Autoencoder(2, method="pca"), ["sample", "alcohol", "ash", "hue"])
    columns = ColumnTransformer([step, ("rest", StandardScaler(), ["proline"])])
    assert columns.set_output(transform=output).fit_transform(wine).shape == (178, 3)
    names = ["codes__autoencoder0", "codes__autoencoder1", "rest__proline"]
    assert list(columns.get_feature_names_out()) == names
    with pytest.raises(ValueError, match="input_features"):
        columns.named_transformers_["codes"].get_feature_names_out(["sample", "alcohol", "ash"])


def test_word_vectors_of_a_table_inside_a_column_transformer():
    frame = pd.DataFrame({"city": ["rome", "oslo"] * 20, "food": ["pasta", "fish"] * 20})
    columns = ColumnTransformer([("codes", Autoencoder(2, config="cbow"), ["city", "food"])])
    assert len(columns.fit(frame).get_feature_names_out()) == 2


def test_negative_n_jobs_count_back_from_all_cores(autoenc, rng, monkeypatch):
    monkeypatch.setattr("autoenc.estimator.cpu_count", lambda: 8)
    x = curved(rng, 50)
    for n_jobs, threads in {-1: "auto", -2: 7, -100: 1, np.int64(3): 3}.items():
        Autoencoder(2, method="pca", n_jobs=n_jobs).fit(x).save("m", force=True)
        assert yaml.safe_load(Path("m/config.yaml").read_text())["threads"] == threads
    with pytest.raises(ValueError, match="n_jobs"):
        Autoencoder(2, n_jobs=0).fit(x)


def test_sample_takes_a_generator_as_its_random_state(rng):
    model = Autoencoder(2, config="variational", settings=QUICK).fit(curved(rng, 100))
    generator = np.random.RandomState(0)
    first = model.sample(3, random_state=generator)
    assert not np.array_equal(model.sample(3, random_state=generator), first)
    assert np.array_equal(model.sample(3, random_state=np.random.RandomState(0)), first)
    assert np.array_equal(model.sample(3, random_state=np.int64(5)), model.sample(3, 5))
    with pytest.raises(ValueError, match="random_state"):
        model.sample(3, random_state=-1)


@pytest.fixture
def subjects(rng):
    """Thirty groups of unrelated rows, which only `groups` can reveal."""
    return curved(rng, 240), rng.normal(size=240), rng.permutation(np.arange(240) % 30)


def test_groups_reach_the_fit_through_a_pipeline(subjects):
    x, y, groups = subjects
    pipeline = make_pipeline(StandardScaler(), Autoencoder(2, settings=QUICK), Ridge())
    assert pipeline.fit(x, y)[1].metrics_["groups"]["count"] == 240
    assert pipeline.fit(x, y, autoencoder__groups=groups)[1].metrics_["groups"]["count"] == 30


def test_groups_reach_the_splitter_and_the_fit_by_metadata_routing(subjects):
    x, y, groups = subjects
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(Autoencoder(settings=QUICK), Ridge())
        grid = {"autoencoder__n_components": [1, 3]}
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), error_score="raise")
        search.fit(x, y, groups=groups)
    assert search.best_estimator_[0].metrics_["groups"]["count"] == 30
    assert np.isfinite(search.best_score_)


@pytest.mark.parametrize(
    "flags",
    [
        "--set train.steps=20",
        "--config denoising --set train.steps=20",
        "--method pca --group sample",
        "--method lda",
        "--method isomap",
    ],
)
def test_a_loaded_model_can_be_cloned_and_refitted(autoenc, wine, flags):
    wine.to_csv("x.csv", index=False)
    autoenc(f"fit x.csv --dim 2 {flags} --out m")
    model = load("m")
    assert_close(clone(model).fit_transform(wine), np.load("m/codes.npy"))
    assert clone(model).set_params(n_components=1).fit_transform(wine[::2]).shape == (89, 1)


def test_a_model_that_was_fitted_with_groups_refits_with_or_without(autoenc, subjects):
    x, _, groups = subjects
    codes = Autoencoder(2, settings=QUICK).fit_transform(x, groups=groups)
    Autoencoder(2, settings=QUICK).fit(x, groups=groups).save("m")
    assert np.array_equal(clone(load("m")).fit_transform(x, groups=groups), codes)
    assert clone(load("m")).fit(x).metrics_["groups"]["count"] == 240


@pytest.mark.parametrize("kind", ["variational", "convolutional", "words"])
def test_a_released_model_can_be_cloned_and_refitted(kind):
    stored = ROOT / "tests/stored/affb241"
    if kind == "words":
        x = (stored / "text.txt").read_text().splitlines()
    else:
        x = np.load(stored / ("curve.npy" if kind == "variational" else "images.npy"))
    assert_close(
        clone(load(stored / kind)).fit_transform(x), load(stored / kind).transform(x), 1e-3
    )


def test_python_hears_the_warnings_that_the_command_prints(rng):
    apart = np.vstack([rng.normal(size=(40, 3)), 100 + rng.normal(size=(40, 3))])
    with pytest.warns(UserWarning, match="graph has 2 parts") as caught:
        Autoencoder(method="lle").fit(apart)
    assert all(os.path.samefile(it.filename, __file__) for it in caught)

    x = curved(rng, 400)
    model = Autoencoder(2).partial_fit(x)
    x[7, 3] = 1e6
    with pytest.warns(UserWarning, match="row 8"):
        model.partial_fit(x)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="row 8"):
        model.partial_fit(x)
