"""The default recipe, its verdict, and the model folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from autoenc import Autoencoder
from conftest import ROOT, assert_close, curved, read_csv, sets
from safetensors.numpy import load_file
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine


def test_a_curved_surface_beats_pca_on_unseen_rows(autoenc, rng):
    np.save("x.npy", curved(rng, 600))
    np.save("t.npy", test := curved(rng, 500))
    done = autoenc("fit x.npy --test t.npy --dim 2 --out m")
    assert "the autoencoder beats PCA" in done.stdout and "column means" in done.stdout
    metrics = json.loads(Path("m/metrics.json").read_text())
    assert metrics["error"]["test"] < 0.3 * metrics["pca_error"]["test"]
    assert (metrics["verdict"]["judged_on"], metrics["verdict"]["rows"]) == (
        "cross-validation",
        600,
    )
    rebuilt = autoenc.array("reconstruct m t.npy")
    assert ((rebuilt - test) ** 2).sum(1).mean() == pytest.approx(
        metrics["error"]["test"], rel=1e-4
    )
    errors = [float(row["validation_error"]) for row in read_csv("m/history.csv")]
    assert errors[0] == pytest.approx(metrics["pca_error"]["validation"], rel=1e-4)
    assert np.argmin(errors) == metrics["best_epoch"]
    assert min(errors) == pytest.approx(metrics["error"]["validation"], rel=1e-4)


def test_noise_keeps_pca(autoenc, rng):
    np.save("x.npy", rng.normal(size=(800, 25)))
    assert "use PCA" in autoenc("fit x.npy --dim 5 --out m").stdout
    autoenc("fit x.npy --dim 5 --method pca --out pca")
    assert np.array_equal(np.load("m/codes.npy"), np.load("pca/codes.npy"))


def test_held_out_and_test_rows_decide_nothing(autoenc, rng):
    x = curved(rng, 2500)
    flags = sets(
        data__validation=200, verdict__holdout=300, verdict__fallback="false", train__steps=50
    )
    for name in "ab":
        np.save("x.npy", x)
        np.save("t.npy", rng.normal(size=(50, 8)))
        assert (
            autoenc.json(f"fit x.npy --test t.npy --dim 2 --out {name}", *flags)["verdict"]["rows"]
            == 300
        )
        x[2000:2300] *= 50
    assert Path("a/weights.safetensors").read_bytes() == Path("b/weights.safetensors").read_bytes()


def test_negative_values_of_low_rank(autoenc, rng):
    x = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6))
    np.save("x.npy", x := (x - x.mean(0)) / x.std(0))
    assert autoenc.json("fit x.npy --dim 2 --out m")["error"]["train"] < 1e-9
    assert_close(autoenc.array("reconstruct m x.npy"), x)


def test_twenty_rows_train_and_say_how_few_they_are(autoenc, rng):
    np.save("x.npy", rng.normal(size=(20, 4)))
    assert "very little to rest on" in autoenc("fit x.npy --dim 1 --out m").stdout
    assert np.load("m/codes.npy").shape == (20, 1)
    assert len(read_csv("m/history.csv")) > 1


def test_more_columns_than_rows(autoenc, digits):
    np.save("x.npy", digits[:50])
    np.save("t.npy", digits[5000:6000])
    metrics = autoenc.json("fit x.npy --test t.npy --dim 10 --out m")
    assert metrics["error"]["test"] <= 1.02 * metrics["pca_error"]["test"] < 45


def test_too_many_codes(autoenc, rng):
    np.save("x.npy", rng.normal(size=(100, 30)))
    autoenc.fails("fit x.npy --dim 40 --out m", status=2, says=["40", "30", "overcomplete"])
    autoenc("fit x.npy --dim 40 --config overcomplete --out m")
    assert np.load("m/codes.npy").shape == (100, 40)


def test_the_l_curve_finds_the_rank(autoenc, rng):
    axes = np.linalg.qr(rng.normal(size=(30, 4)))[0].T
    np.save("x.npy", rng.normal(size=(300, 4)) @ axes + 0.02 * rng.normal(size=(300, 30)))
    assert "4, at the corner of the L-curve" in autoenc("fit x.npy --method pca --out m").stdout


@pytest.mark.parametrize(
    ("load", "scale"),
    [
        (load_digits, "shared"),
        (load_iris, "shared"),
        (load_wine, "each"),
        (load_breast_cancer, "each"),
    ],
)
def test_the_scale_follows_the_values_in_any_format(autoenc, load, scale):
    np.save("x.npy", load().data)
    np.savetxt("x.csv", load().data, delimiter=",")
    for name in ("x.npy", "x.csv"):
        metrics = autoenc.json(f"fit {name} --method pca --dim 2 --out m --force")
        assert yaml.safe_load(Path("m/config.yaml").read_text())["data"]["scale"] == scale
        assert metrics["in_data_units"] == (scale == "shared")


def test_flat_columns_are_not_blown_up(autoenc, rng):
    x = rng.normal(size=(400, 6)) * [1, 100, 0, 1e-12, 0, 1e-17] + [0, 0, 7, 5, 0, 0]
    x[3, 4] = 0.5
    np.save("x.npy", x)
    autoenc("fit x.npy --method pca --dim 2 --out m")
    assert load_file("m/weights.safetensors")["scale"][2:] == pytest.approx([7, 5, 0.5, 1])


def test_only_evident_bounds_are_clamped(rng):
    x = curved(rng, 600)
    quick = {"train.steps": 300, "verdict.fallback": False, "verdict.folds": 0}
    assert not hasattr(Autoencoder(2, settings=quick).fit(x).to_torch(), "low")
    model = Autoencoder(2, settings=quick).fit(x.clip(min=0))
    assert model.inverse_transform(100 * rng.normal(size=(50, 2))).min() == pytest.approx(
        0, abs=1e-6
    )
    assert model.to_torch().high.isinf().all()
    assert model.metrics_["verdict"]["clamped_pca"] < model.metrics_["verdict"]["pca"]


def test_missing_cells_are_left_out_and_filled(autoenc, rng):
    x = curved(rng, 1500, 12)
    gaps = rng.random(x.shape) < 0.1
    pd.DataFrame(np.where(gaps, np.nan, x)).add_prefix("c").to_csv("x.csv", index=False)
    metrics = autoenc.json("fit x.csv --dim 2 --out m", *sets(verdict__folds=0))
    squares = (autoenc.array("reconstruct m x.csv") - x) ** 2
    autoenc("fit x.csv --dim 2 --method pca --out pca")
    by_pca = ((autoenc.array("reconstruct pca x.csv") - x) ** 2)[gaps].mean()
    assert squares[gaps].mean() < 0.5 * by_pca < 0.5 * x.var(0).mean()
    assert (squares * ~gaps).sum(1).mean() == pytest.approx(metrics["error"]["train"], rel=0.25)


def test_gaps_do_not_handicap_pca(autoenc, rng):
    x = rng.normal(size=(300, 1)) * 3 + 0.05 * rng.normal(size=(300, 3))
    x[::7, 1] = np.nan
    pd.DataFrame(x, columns=list("abc")).to_csv("x.csv", index=False)
    metrics = autoenc.json("fit x.csv --dim 1 --out m")
    assert metrics["method"] == "pca" and metrics["pca_error"]["held_out"] < 1.2 * 2 * 0.05**2
    Path("new.csv").write_text("a,b,c\n5,,5\n5,,\n")
    assert_close(autoenc.array("reconstruct m new.csv"), np.full((2, 3), 5), 0.01)


def test_a_continued_model_is_judged_only_on_test_rows(autoenc, rng):
    for name, rows in [("x", 100), ("t", 500), ("new", 2000)]:
        np.save(name, rng.normal(size=(rows, 40)))
    autoenc("fit x.npy --dim 10 --out m")
    assert autoenc.json("fit x.npy --from m --out a")["verdict"] is None
    assert autoenc.json("score a new.npy --out s.npy")["threshold"] is None
    assert (
        autoenc.json("fit x.npy --from m --test t.npy --out b")["verdict"]["outcome"]
        != "autoencoder"
    )
    assert autoenc.json("score b new.npy --out s.npy")["flagged"] < 60
    autoenc("fit x.npy --config a/config.yaml --out again")
    assert np.array_equal(np.load("again/codes.npy"), np.load("a/codes.npy"))
    autoenc.fails("fit x.npy --from m --scale none --out c", status=2, says="--from")


@pytest.mark.parametrize("size", [1e-60, 1e25])
def test_the_size_of_the_unit_does_not_matter(autoenc, rng, size):
    np.save("x.npy", x := size * rng.normal(size=(30, 3)))
    autoenc("fit x.npy --dim 3 --out m")
    assert_close(autoenc.array("reconstruct m x.npy"), x)
    if size > 1:
        autoenc.fails("fit x.npy --dim 1 --config plain --out n", says="--scale auto")


@pytest.mark.parametrize(("columns", "hidden"), [(8, 37), (128, 3), (203, 237), (333, 50)])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_rows_code_does_not_depend_on_its_batch(rng, columns, hidden, scale):
    # From all zeros to none, so that both ways through the first layer meet in one batch.
    x = curved(rng, 300, columns) * (rng.random((300, columns)) < rng.random((300, 1)) ** 2)
    x[:, 1] += 1000 * (scale == "standard")
    settings = {"model.hidden": [hidden], "data.scale": scale}
    model = Autoencoder(2, config="plain", settings=settings).fit(x)
    codes = model.transform(x)
    assert_close(codes, model.to_torch().encode(torch.from_numpy(x)))
    assert np.array_equal(model.transform(x[::-1])[::-1], codes)
    assert np.array_equal(model.transform(x[7:8]), codes[7:8])


def test_config_yaml_repeats_the_run(autoenc, rng):
    np.save("x.npy", curved(rng, 300))
    autoenc("fit x.npy --seed 5 --set train.weight_decay=1e-7 --out a")
    autoenc("fit x.npy --config a/config.yaml --out b")
    for name in ("weights.safetensors", "model.json", "model.pt", "config.yaml", "codes.npy"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()
    assert yaml.safe_load(Path("a/config.yaml").read_text())["train"]["weight_decay"] == 1e-7


@pytest.mark.parametrize("engine", ["dense", "autograd"])
@pytest.mark.parametrize("validation", [0, 50])
def test_a_diverging_run_stops_and_keeps_its_best_weights(autoenc, rng, engine, validation):
    np.save("x.npy", curved(rng, 300))
    flags = sets(
        train__optimizer="sgd", train__lr=50, train__engine=engine, data__validation=validation
    )
    autoenc.fails("fit x.npy --config plain --dim 2 --out m", *flags, says=["diverged", "train.lr"])
    autoenc("fit x.npy --config plain --dim 2 --set train.epochs=0 --out start")
    assert np.array_equal(np.load("m/codes.npy"), np.load("start/codes.npy"))


def test_no_model_and_no_users_file_is_overwritten(autoenc, rng):
    np.save("x.npy", curved(rng, 30))
    fit = "fit x.npy --method pca --out m --dim"
    autoenc(f"{fit} 2")
    Path("m/notes.txt").write_text("mine")
    autoenc.fails(f"{fit} 3", says="--force")
    autoenc.fails("fit absent.npy --out m --force", says="absent.npy")
    autoenc.fails("encode m x.npy --out m/codes.npy", status=2, says="file of a model")
    autoenc.fails("reconstruct m x.npy --out x.npy", status=2, says="replace the input")
    autoenc.fails("fit m/codes.npy --out m --force", says="replace the input")
    assert np.load("m/codes.npy").shape == (30, 2)
    autoenc(f"{fit} 3 --force")
    assert np.load("m/codes.npy").shape == (30, 3) and Path("m/notes.txt").read_text() == "mine"

    Path("project").mkdir()
    Path("project/model.py").write_text("mine")
    autoenc.fails("fit x.npy --out project --force", says="model.py")
    assert Path("project/model.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ("train.epoch=3", ['"train.epoch"', "train.epochs"]),
        ("lr=1", ["train.lr"]),
        ("model.init=PCA.", ["model.init", "pca-unscaled"]),
        ("train.batch_size=0", ["train.batch_size"]),
        ("data.validation=1.5", ["data.validation"]),
        ("train.lr=.nan", ["train.lr"]),
        ("model.hidden=[100000,100000]", ["limit"]),
    ],
)
def test_a_wrong_setting_is_named(autoenc, rng, setting, says):
    np.save("x.npy", curved(rng, 30))
    autoenc.fails(
        f"fit x.npy --dim 2 --out m --set {setting}",
        status=1 if says == ["limit"] else 2,
        says=says,
    )
    assert not Path("m").exists()


def test_a_file_starts_from_plain_and_flags_then_set_override_it(autoenc, rng):
    np.save("x.npy", curved(rng, 30))
    Path("base.yaml").write_text("\ufeffmodel: {dim: 4, hidden: [6]}\r\ntrain.epochs: 1\r\n")
    Path("c.yaml").write_text("base: base.yaml\nseed: 3\ntrain:\n  lr: 1e-2\n")
    autoenc("fit x.npy --config c.yaml --set seed=9 --seed 4 --dim 2 --out m")
    config = yaml.safe_load(Path("m/config.yaml").read_text())
    assert (config["seed"], config["model"]["dim"], config["model"]["hidden"]) == (9, 2, [6])
    assert (config["data"]["scale"], config["train"]["lr"], config["train"]["epochs"]) == (
        "none",
        0.01,
        1,
    )
    Path("c.yaml").write_text("modle:\n  dim: 2\n")
    autoenc.fails("fit x.npy --config c.yaml --out n", status=2, says=["c.yaml", "model.dim"])


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_damaged_model_is_named(autoenc, rng, name):
    np.save("x.npy", curved(rng, 30))
    autoenc("fit x.npy --method pca --dim 2 --out m")
    Path("m", name).write_bytes(Path("m", name).read_bytes()[:-20])
    autoenc.fails("inspect m", says=name)


def test_a_model_of_format_1_opens(autoenc):
    folder = ROOT / "tests/stored/format-1"
    autoenc("encode", folder, folder / "rows.csv", "--out", "codes.csv")
    ours, stored = pd.read_csv("codes.csv"), pd.read_csv(folder / "codes.csv")
    assert_close(ours.filter(like="code_"), stored.filter(like="code_"))
    assert autoenc.json("inspect", folder)["threshold"]["held_out_rows"] == 11


def test_probe(autoenc):
    data = load_digits()
    np.save("x.npy", data.data)
    np.save("y.npy", data.target.astype(str))
    autoenc("fit x.npy --method pca --dim 3 --out m")
    softmax = "probe m x.npy --labels y.npy --set probe.hidden=[]"
    frozen = autoenc.json(softmax)["accuracy"]
    # scikit-learn's logistic regression gets 69% from these codes.
    assert 62 < frozen < 76
    assert autoenc.json(softmax, "--set=probe.engine=autograd")["accuracy"] == pytest.approx(
        frozen, abs=0.6
    )
    assert autoenc.json(softmax, "--fine-tune")["accuracy"] > frozen + 5
    autoenc.fails("probe m x.npy", says="--labels")


def test_help_completions_and_quiet(autoenc, rng):
    assert "autoenc fit table.csv" in autoenc("fit --help").stdout
    assert "reconstruct" in autoenc("completions bash").stdout
    assert autoenc.call("fit").returncode == 2
    Path("x.csv").write_text("a,b\n1,2\n3,4\n5,7\n")
    assert "--header" in autoenc("fit x.csv --dim 1 --out a").stdout
    done = autoenc("fit x.csv --dim 1 --out b --quiet")
    assert "--header" not in done.stdout and not done.stderr
