"""LDA, LLE, Isomap, neighbourhood measures and intrinsic dimension, against outside references."""

import json
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skdim
from autoenc import Autoencoder, continuity, intrinsic_dimension, load, trustworthiness
from conftest import assert_close, curved, python_model, read_csv, sets
from safetensors.numpy import load_file, save_file
from scipy.linalg import orthogonal_procrustes
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.datasets import load_digits, load_iris, make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import from_numpy


def assert_same_map(ours, theirs, tolerance):
    """Pairs of fitted and new codes, up to one rotation or reflection."""
    turn = orthogonal_procrustes(ours[0], theirs[0])[0]
    for found, wanted in zip(ours, theirs, strict=True):
        assert_close(found @ turn, wanted, tolerance)


@pytest.mark.parametrize("case", ["iris", "8x8 digits", "wide", "large"])
def test_lda_is_scikit_learns(autoenc, digits, rng, case):
    x, y = load_iris(return_X_y=True) if case == "iris" else load_digits(return_X_y=True)
    if case == "wide":
        x, y = rng.normal(size=(60, 300)) + np.arange(60)[:, None] % 4, np.arange(60) % 4
    if case == "large":
        x, y = digits[:6000], digits[:6000, 300:305].argmax(1)
    np.savez("x.npz", x=x[10:], y=y[10:])
    np.save("new.npy", x[:10])
    error = autoenc.json("fit x.npz --method lda --out m", *sets(model__shrinkage=0))["error"][
        "train"
    ]
    lda = LinearDiscriminantAnalysis().fit(x[10:].astype("f8"), y[10:])
    ours, theirs = (
        [np.load("m/codes.npy"), autoenc.array("encode m new.npy")],
        [lda.transform(it) for it in (x[10:], x[:10])],
    )
    signs = np.sign((ours[0] * theirs[0]).sum(0))
    for found, wanted in zip(ours, theirs, strict=True):
        assert_close(found * signs, wanted, 2e-3 if case == "large" else 2e-5)
    rebuilt = LinearRegression().fit(theirs[0], x[10:]).predict(theirs[0])
    assert error == pytest.approx(np.square(rebuilt - x[10:]).sum(1).mean(), rel=1e-4)
    assert_close(python_model("m").encode(from_numpy(x[:10])), ours[1])


@pytest.mark.parametrize("rows", [40, 400])
def test_shrunk_lda_is_scikit_learns(rng, rows):
    y = np.arange(rows) % 2
    x = rng.normal(size=(rows, 80)) @ rng.normal(size=(80, 80)) + 2 * y[:, None]
    model = Autoencoder(method="lda", settings={"model.shrinkage": 0.3}).fit(x, y)
    codes = model.transform(x)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(x, y).decision_function(x)
    assert abs(np.corrcoef(codes[:, 0], theirs)[0, 1]) == pytest.approx(1, abs=1e-6)
    assert_close(model.inverse_transform(codes), LinearRegression().fit(codes, x).predict(codes))


def test_lda_takes_its_classes_from_y_and_says_what_it_lacks(autoenc):
    x, y = load_iris(return_X_y=True)
    names = np.array(["a", "b", "c"], object)[y]
    names[::10] = None
    ours = Autoencoder(method="lda", settings={"model.shrinkage": 0}).fit(x, names).transform(x)
    known = np.arange(150) % 10 > 0
    assert_close(
        np.abs(ours), np.abs(LinearDiscriminantAnalysis().fit(x[known], y[known]).transform(x))
    )
    np.save("x.npy", x)
    np.save("y.npy", y)
    autoenc.fails("fit x.npy --method lda --out m", says="no labels")
    autoenc.fails(
        "fit x.npy --labels y.npy --method lda --dim 3 --out m", status=2, says="at most 2"
    )


@pytest.mark.parametrize("method", ["lle", "isomap"])
@pytest.mark.parametrize(("case", "dim"), [("roll", 2), ("tiny", 3), ("digits", 5)])
def test_maps_are_scikit_learns(autoenc, digits, rng, method, case, dim):
    """For LLE, the roll has a sparse factor and the digits are iterated."""
    rows = {
        "roll": make_swiss_roll(1250, random_state=0)[0],
        "tiny": rng.normal(size=(65, 5)),
        "digits": digits[:3050],
    }[case]
    train, new = rows[50:], rows[:50]
    np.save("x.npy", train)
    np.save("new.npy", new)
    autoenc(f"fit x.npy --method {method} --dim {dim} --scale none --out m")
    kind = {"lle": manifold.LocallyLinearEmbedding, "isomap": manifold.Isomap}[method]
    theirs = kind(n_neighbors=10, n_components=dim, eigen_solver="dense").fit(train.astype("f8"))
    codes = autoenc.array("encode m new.npy")
    assert_same_map(
        [np.load("m/codes.npy"), codes],
        [theirs.embedding_, theirs.transform(new.astype("f8"))],
        2e-3,
    )
    assert_close(autoenc.array("encode m x.npy"), np.load("m/codes.npy"), 1e-6)
    model = pickle.loads(pickle.dumps(load("m")))
    assert np.array_equal(np.vstack([model.transform(row[None]) for row in new]), codes)


def test_landmarks_keep_the_roll_unrolled():
    rows, along = make_swiss_roll(8000, random_state=0)
    codes = Autoencoder(2, method="isomap", settings={"model.landmarks": 200}).fit_transform(
        rows + 1e6
    )
    assert abs(spearmanr(codes[:, 0], along).statistic) > 0.999
    assert abs(spearmanr(codes[:, 1], rows[:, 1]).statistic) > 0.98


def test_lle_takes_duplicate_rows(autoenc):
    rows = np.array([[0, 1], [0, 1], [-1, 2], [5, 7], [-3, 2], [9, 9]], "f4")
    np.save("x.npy", rows)
    autoenc("fit x.npy --method lle --dim 1 --set model.neighbors=2 --out m")
    codes = np.load("m/codes.npy")
    assert codes[0] == codes[1] and np.array_equal(autoenc.array("encode m x.npy"), codes)
    theirs = manifold.LocallyLinearEmbedding(n_neighbors=2, n_components=1).fit_transform(rows)
    assert_close(np.abs(codes), np.abs(theirs), 0.01)
    autoenc.fails(
        "fit x.npy --method lle --set model.neighbors=6 --out n", status=2, says="only 5 others"
    )


@pytest.mark.filterwarnings("ignore")
def test_isomap_bridges_a_split_graph_and_says_so(autoenc, rng):
    rows = np.column_stack([np.r_[:10, 100:110], np.zeros(20)]) + rng.normal(0, 0.1, (20, 2))
    np.save("x.npy", rows)
    assert (
        "2 parts, which were bridged"
        in autoenc(
            "fit x.npy --method isomap --dim 1 --scale none --set model.neighbors=3 --out m"
        ).stdout
    )
    codes = np.load("m/codes.npy")
    assert np.abs(codes[:10] - codes[10:].T).min() > 90
    assert_close(
        np.abs(codes), np.abs(manifold.Isomap(n_neighbors=3, n_components=1).fit_transform(rows))
    )


def test_a_map_takes_a_table_and_only_encodes(autoenc, wine):
    wine["kind"], wine.loc[::9, "ash"] = np.where(wine["alcohol"] > 13, "strong", "mild"), np.nan
    wine.to_csv("w.csv", index=False)
    wine.iloc[:, ::-1].to_csv("moved.csv", index=False)
    autoenc("fit w.csv --method isomap --out m")
    autoenc("encode m moved.csv --out codes.csv")
    assert read_csv("codes.csv") == read_csv("m/codes.csv")
    assert autoenc.json("probe m w.csv")["accuracy"] > 85
    assert "178 rows" in autoenc("inspect m").stdout
    for line in (
        "decode m m/codes.npy",
        "score m w.csv",
        "reconstruct m w.csv",
        "export m --format onnx",
    ):
        autoenc.fails(f"{line} --out o.npy", status=2, says="only encodes")
    tensors = load_file("m/weights.safetensors")
    save_file(tensors | {"edges": tensors["edges"] + 1000}, "m/weights.safetensors")
    autoenc.fails("inspect m", says="graph")


@pytest.mark.parametrize("columns", [3, 200])
def test_neighbourhood_measures_are_scikit_learns(rng, columns):
    rows = curved(rng, 700, columns)
    codes = PCA(1, svd_solver="full").fit_transform(rows) + rng.normal(0, 0.05, (700, 2))
    for count in (1, 12):
        assert trustworthiness(rows, codes, n_neighbors=count) == pytest.approx(
            manifold.trustworthiness(rows, codes, n_neighbors=count), abs=1e-6
        )
        assert continuity(rows, codes, n_neighbors=count) == pytest.approx(
            manifold.trustworthiness(codes, rows, n_neighbors=count), abs=1e-6
        )
    with pytest.raises(ValueError, match="under half the rows"):
        trustworthiness(rows[:7], codes[:7], n_neighbors=5)
    with pytest.raises(ValueError, match="700 rows"):
        trustworthiness(rows, codes[:99])


def test_the_intrinsic_dimension_is_scikit_dimensions_and_ignores_repeats(autoenc, rng):
    rows = np.sin(rng.normal(size=(1500, 4)) @ rng.normal(size=(4, 12)) / 3)
    np.save("x.npy", np.vstack([rows, rows[:700]]))
    found = autoenc.json("dim x.npy --scale none --out curve.svg")
    assert found["rows"] == 1500 and Path("curve.svg").read_text().startswith("<svg")
    assert found["maximum_likelihood"] == pytest.approx(
        skdim.id.MLE().fit(rows).dimension_, rel=1e-5
    )
    assert found["two_nn"] == pytest.approx(skdim.id.TwoNN().fit(rows).dimension_, rel=1e-5)
    assert_close(
        found["l_curve"][1:], 1 - PCA().fit(np.load("x.npy")).explained_variance_ratio_.cumsum()
    )
    assert (
        autoenc.json("dim x.npy")["corner"] == autoenc.json("fit x.npy --method pca --out m")["dim"]
    )
    assert "about 4 dimensions" in autoenc("dim x.npy").stdout
    lattice = np.argwhere(np.ones((30, 30))).astype(float)
    grid, wanted = intrinsic_dimension(lattice), skdim.id.MLE().fit(lattice).dimension_
    assert grid["two_nn"] is None and grid["maximum_likelihood"] == pytest.approx(wanted, rel=1e-5)
    assert intrinsic_dimension(np.ones((50, 3)))["maximum_likelihood"] is None


def test_compare_measures_what_scikit_learn_measures(autoenc, rng):
    x, y = load_digits(return_X_y=True)
    x = x + rng.normal(0, 0.01, x.shape)
    np.savez("train.npz", x=x[:1300], y=y[:1300])
    np.savez("test.npz", x=x[1300:], y=y[1300:])
    found = autoenc.json(
        "compare train.npz --test test.npz --dim 10,3 --scale none --out c",
        *sets(probe__epochs=2, model__shrinkage=0),
    )
    entries = {(it["method"], it["dim"]): it for it in found["entries"]}
    assert len(entries) == len(read_csv("c/comparison.csv")) == 10
    peers = {
        "pca": PCA(3, svd_solver="full"),
        "lda": LinearDiscriminantAnalysis(n_components=3),
        "isomap": manifold.Isomap(n_neighbors=10, n_components=3),
    }
    for method, peer in peers.items():
        known, codes, ours = (
            peer.fit_transform(x[:1300], y[:1300]),
            peer.transform(x[1300:]),
            entries[method, 3],
        )
        assert ours["trustworthiness"] == pytest.approx(
            manifold.trustworthiness(x[1300:], codes, n_neighbors=10), abs=1e-4
        )
        assert ours["continuity"] == pytest.approx(
            manifold.trustworthiness(codes, x[1300:], n_neighbors=10), abs=1e-4
        )
        assert ours["neighbor_accuracy"] == pytest.approx(
            100 * KNeighborsClassifier(1).fit(known, y[:1300]).score(codes, y[1300:]), abs=0.3
        )
    rebuilt = peers["pca"].inverse_transform(peers["pca"].transform(x[1300:]))
    assert entries["pca", 3]["error"] == pytest.approx(
        np.square(rebuilt - x[1300:]).sum(1).mean(), rel=1e-4
    )
    assert entries["lle", 3]["error"] is None and entries["lda", 9]["neighbor_accuracy"] > 85
    assert found["recommendation"].startswith("At 10 codes, use the autoencoder to rebuild rows")


def test_compare_advises_pca_for_flat_data_and_guards_its_folder(autoenc, rng):
    pd.DataFrame(
        rng.normal(size=(400, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (400, 6))
    ).add_prefix("c").to_csv("x.csv", index=False)
    said = autoenc("compare x.csv --dim 2 --out c").stdout
    assert (
        "use PCA to rebuild rows and keep neighbours together: no other" in said
        and "LDA: x.csv: no labels" in said
    )
    autoenc.fails("compare x.csv --dim 2 --out c", says="--force")
    autoenc("compare x.csv --dim 2 --methods pca --out c --force")
    Path("c/error.svg").write_text("mine")
    autoenc.fails("compare x.csv --dim 2 --out c --force", says="did not write")
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    autoenc.fails("compare x.csv --dim 2 --out mine --force", says="did not write")
    autoenc.fails(
        "compare x.csv --dim 2 --set compare.neighbors=40 --out d", status=2, says="under half"
    )
    autoenc.fails("compare x.csv --dim 7 --out d", status=2, says="6 features")


def test_a_grid_runs_every_method(autoenc):
    np.savez("x.npz", x=load_iris().data, y=load_iris().target)
    Path("e.yaml").write_text(
        json.dumps(
            {
                "data": {"train": "x.npz"},
                "model.dim": 2,
                "grid": {"method": ["lda", "lle", "isomap"]},
                "probe": {},
            }
        )
    )
    runs = autoenc.json("run e.yaml --out runs")
    assert [run["error"] is None for run in runs] == [False, True, True]
    assert min(run["accuracy"] for run in runs) > 80


@pytest.mark.parametrize("case", ["tall", "wide", "sparse"])
def test_large_float32_pca_keeps_its_digits_under_an_offset(rng, digits, case):
    count, width = (500, 9000) if case == "wide" else (9000, 500)
    rows = rng.normal(size=(count, 6)) * [9, 7, 5, 3, 2, 1] @ rng.normal(size=(6, width)) / 4
    rows = ((digits[:5001] if case == "sparse" else rows) + 30_000).astype("f4")
    model, exact = (
        Autoencoder(5, method="pca", config="plain").fit(rows),
        PCA(5, svd_solver="full").fit(rows.astype("f8")),
    )
    assert model.metrics_["explained_variance"] == pytest.approx(
        exact.explained_variance_, rel=1e-5
    )
    assert_close(model.transform(rows), exact.transform(rows.astype("f8")), 1e-4)


def test_isomap_finds_its_later_codes_among_negative_eigenvalues():
    rows = make_swiss_roll(900, random_state=0)[0]
    theirs = manifold.Isomap(n_neighbors=10, n_components=40, eigen_solver="dense").fit_transform(
        rows
    )
    ours = Autoencoder(40, method="isomap", config="plain").fit_transform(
        np.pad(rows, ((0, 0), (0, 40)))
    )
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=1e-3)


def test_a_gap_does_not_shorten_the_l_curve(autoenc, wine):
    wine.loc[3, "ash"] = np.nan
    wine.to_csv("w.csv", index=False)
    assert len(autoenc.json("dim w.csv")["l_curve"]) == 14


def test_a_map_encodes_in_a_forked_worker(rng):
    rows = rng.normal(size=(600, 5))
    model = pickle.loads(pickle.dumps(Autoencoder(2, method="isomap").fit(rows)))
    wanted = model.transform(rows[:50])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(model.transform, [rows[:50]]).get(30), wanted)
