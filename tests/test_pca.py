"""PCA against scikit-learn, and networks that start at it."""

import numpy as np
import pytest
from conftest import assert_close, sets
from safetensors.numpy import load_file
from sklearn.decomposition import PCA


@pytest.mark.parametrize(("rows", "columns"), [(500, 20), (40, 900)])
def test_pca_is_scikit_learns_with_its_signs(autoenc, rng, rows, columns):
    x = rng.normal(size=(rows, columns)) * np.linspace(2, 1, columns) + 5
    np.save("x.npy", x)
    metrics = autoenc.json("fit x.npy --method pca --dim 4 --out m")
    wanted = PCA(4, svd_solver="full").fit(x)
    assert_close(np.load("m/codes.npy"), wanted.transform(x))
    assert_close(metrics["explained_variance"], wanted.explained_variance_, 1e-9)
    error = ((wanted.inverse_transform(wanted.transform(x)) - x) ** 2).sum(1).mean()
    assert metrics["error"]["train"] == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("recipe", ["auto", "plain"])
def test_an_offset_costs_no_digits(autoenc, rng, recipe):
    np.save("x.npy", np.array([[100001, 100000], [100000, 100001]], "f4"))
    autoenc(f"fit x.npy --method pca --dim 1 --config {recipe} --out m")
    assert_close(np.load("m/codes.npy"), [[0.70711], [-0.70711]])
    axis = load_file("m/weights.safetensors")["encoder.0.weight"]
    assert_close(axis / np.linalg.norm(axis), [[0.70711, -0.70711]])

    small = 0.01 * rng.normal(size=(200, 5))
    errors = []
    for x in (small, small + 1e6):
        np.save("x.npy", x)
        errors.append(
            autoenc.json(f"fit x.npy --dim 2 --config {recipe} --out n --force")["pca_error"]
        )
    assert errors[1] == pytest.approx(errors[0], rel=1e-5)


def test_explained_variance(autoenc):
    np.save("x.npy", np.array([[2, 0], [-2, 0], [0, 1], [0, -1]], "f8"))
    metrics = autoenc.json("fit x.npy --method pca --dim 1 --out m")
    assert metrics["explained_variance"] == pytest.approx([8 / 3])
    assert metrics["explained_variance_ratio"] == pytest.approx([0.8])


@pytest.mark.parametrize(
    ("hidden", "activation", "code"),
    [
        ([], "relu", "linear"),
        ([], "relu", "sigmoid"),
        ([12, 10], "sigmoid", "sigmoid"),
        ([15], "tanh", "tanh"),
        ([15], "elu", "linear"),
        ([40, 20], "relu", "sigmoid"),
        ([20], "leaky_relu", "linear"),
        ([33], "silu", "linear"),
        ([33], "gelu", "linear"),
    ],
)
def test_the_exact_start_has_pcas_error(autoenc, digits, hidden, activation, code):
    np.save("x.npy", digits[:600, 300:500])
    settings = sets(
        model__init="pca", model__hidden=hidden, model__activation=activation,
        model__code_activation=code, train__epochs=0, data__validation=100,
    )  # fmt: skip
    metrics = autoenc.json("fit x.npy --config plain --dim 10 --out m", *settings)
    assert metrics["method"] == "autoencoder"
    assert metrics["error"] == pytest.approx(metrics["pca_error"], rel=2e-4)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [("model.hidden=[5]", "needs 6 units"), ("model.output=sigmoid", "output is linear")],
)
def test_an_impossible_exact_start_is_refused(autoenc, rng, setting, reason):
    np.save("x.npy", rng.random((20, 8)))
    line = f"fit x.npy --config plain --dim 3 --out m --set {setting} --set model.init="
    autoenc.fails(line + "pca", status=2, says=reason)
    autoenc(line + "auto")
    assert "init: pytorch" in (autoenc.folder / "m/config.yaml").read_text()
