"""Every recipe through every command, and the effect that each exists for."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from autoenc import Autoencoder, load
from conftest import ROOT, assert_close, curved, python_model, read_csv, sets
from safetensors.numpy import load_file
from scipy.stats import kstest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from torch import nn

WORDS = ("skip-gram", "cbow")
RECIPES = sorted(it.stem for it in (ROOT / "experiments/recipes").iterdir() if it.stem not in WORDS)
MIXTURES = [
    "convolutional+denoising+variational",
    "convolutional+binary --set model.tied=true --set model.kernel=3",
    "lstm+adversarial --set model.hidden=[9,7]",
    "deep --set model.init=greedy --set model.activation=sinusoid",
    "network --set model.init=hierarchical-pca --set model.hidden=[20]",
    "network --set model.activation=quadratic",
]


@pytest.fixture(scope="module")
def small_digits():
    return (load_digits().images / 16).astype("f4")


def check_exports(autoenc, rows):
    """Of the model in `m`, against the commands."""
    np.save("new.npy", rows)
    codes, rebuilt = autoenc.array("encode m new.npy"), autoenc.array("reconstruct m new.npy")
    for module in (python_model("m"), torch.jit.load("m/model.pt")):
        assert_close(module.encode(torch.from_numpy(rows)), codes)
        assert_close(module(torch.from_numpy(rows[:1])), rebuilt[:1])
        assert module.state_dict().keys() == load_file("m/weights.safetensors").keys()
        module(torch.from_numpy(rows)).sum().backward()
        assert all(weight.grad is not None for weight in module.parameters())
    autoenc("export m --format onnx --out onnx")
    onnx.checker.check_model("onnx/encoder.onnx", full_check=True)
    onnx.checker.check_model("onnx/decoder.onnx", full_check=True)
    encoder, decoder = (
        onnxruntime.InferenceSession(f"onnx/{half}.onnx") for half in ("encoder", "decoder")
    )
    assert_close(encoder.run(None, {"rows": rows.reshape(len(rows), -1)})[0], codes)
    assert_close(decoder.run(None, {"codes": codes})[0], rebuilt)
    return codes


@pytest.mark.parametrize("recipe", RECIPES + MIXTURES)
def test_every_recipe_trains_saves_reloads_and_exports(autoenc, small_digits, recipe):
    np.save("x.npy", small_digits[:300])
    short = sets(train__epochs=2, data__validation=40, likelihood__rows=5)
    autoenc(f"fit x.npy --dim 6 --out m --config {recipe}", *short)
    rows = small_digits[300:500]
    codes = check_exports(autoenc, rows)

    model = pickle.loads(pickle.dumps(load("m")))
    assert np.array_equal(model.transform(rows), codes)
    assert_close(model.transform(rows[::-1])[::-1], codes, 2e-6)
    assert_close(np.vstack([model.transform(row[None]) for row in rows[:20]]), codes[:20], 2e-6)
    assert np.isfinite(model.score_samples(rows)).all()

    autoenc("export m --format state-dict --out w.pt")
    autoenc("import w.pt --config m --out back")
    assert np.array_equal(load("back").transform(rows), codes)
    autoenc("fit x.npy --config m/config.yaml --out again")
    assert (
        Path("again/weights.safetensors").read_bytes() == Path("m/weights.safetensors").read_bytes()
    )


@pytest.mark.parametrize("shape", [(7, 9, 3), (3, 10, 5), (1, 23), (2, 2), (33, 20), (49,)])
def test_convolutions_take_any_image(autoenc, rng, shape):
    np.save("x.npy", rng.random((40, *shape), "f4"))
    autoenc("fit x.npy --config convolutional --dim 3 --set train.epochs=1 --out m")
    check_exports(autoenc, rng.random((3, *shape), "f4"))
    assert load_file("m/weights.safetensors")["encoder.0.weight"].shape[1] == (
        3 if 3 in shape else 1
    )


def test_a_table_with_gaps_and_categories_takes_a_variant(autoenc, wine):
    wine["kind"] = np.where(wine["alcohol"] > 13, "strong", "mild")
    wine.loc[::7, "ash"] = np.nan
    wine.to_csv("w.csv", index=False)
    autoenc("fit w.csv --config variational+denoising --dim 1 --out m")
    assert np.load("m/codes.npy").shape == (178, 1)
    autoenc("sample m --count 300 --out new.csv")
    new = pd.read_csv("new.csv")
    assert new["proline"].mean() == pytest.approx(wine["proline"].mean(), rel=0.15)
    assert new.groupby("kind")["alcohol"].mean().diff().iloc[-1] > 0.3
    autoenc.fails("fit w.csv --id sample --config convolutional --out n", status=2, says="no order")


def fitted(rows, recipe, dim=16, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    return Autoencoder(dim, config=recipe, settings={"train.steps": 1200} | settings).fit(rows)


def error(found, wanted):
    return np.square(found - wanted).reshape(len(found), -1).sum(1).mean()


def test_penalties_make_codes_sparse_and_contracted(small_digits):
    train, test = np.split(small_digits, [1500])

    def activity(recipe, **settings):
        codes = np.abs(fitted(train, recipe, None, **settings).transform(test))
        return np.mean(codes.sum(1) ** 2 / np.square(codes).sum(1))

    def jacobian(**settings):
        module = fitted(train, "contractive", **settings).to_torch()
        return (
            torch.autograd.functional.jacobian(
                lambda x: module.encode(x).sum(0), torch.from_numpy(test)
            )
            .square()
            .sum()
        )

    assert activity("sparse-l1") < 0.8 * activity("overcomplete")
    assert activity("sparse-kl") < 0.5 * activity("sparse-kl", objective__kl=0)
    assert activity("dictionary") < 0.85 * activity("dictionary", objective__l1=0)
    assert jacobian() < 0.7 * jacobian(objective__contraction=0)


def test_denoising_cleans_and_correntropy_resists_outliers(small_digits, rng):
    train, test = np.split(small_digits, [1500])
    noisy = test + rng.normal(0, 0.3, test.shape).astype("f4")
    errors = [
        error(fitted(train, name).reconstruct(noisy), test) for name in ("denoising", "network")
    ]
    assert errors[0] < 0.8 * errors[1]
    spoilt = np.where(rng.random(train.shape) < 0.03, np.float32(6), train)
    errors = [error(fitted(spoilt, name).reconstruct(test), test) for name in ("robust", "network")]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("recipe", ["variational", "adversarial"])
def test_codes_follow_the_prior_and_samples_follow_the_data(autoenc, rng, recipe):
    rows = curved(rng, 3000)
    model = fitted(rows, recipe, 2, train__steps=2500)
    assert max(kstest(code, "norm").statistic for code in model.transform(rows).T) < 0.1
    new = model.sample(2000, random_state=1)
    assert np.abs(np.cov(new.T) - np.cov(rows.T)).max() < 0.12
    model.save("m")
    assert np.array_equal(autoenc.array("sample m --count 10 --seed 1"), new[:10])
    autoenc.fails("sample m --count 9999999999999 --out s.npy", says="limit")


def test_only_generative_models_are_sampled(autoenc, small_digits):
    np.save("x.npy", small_digits)
    autoenc("fit x.npy --config contractive --dim 30 --out m")
    near = autoenc.array("sample m --count 1797 --near x.npy")
    assert (
        error(autoenc.array("reconstruct m x.npy"), small_digits)
        < error(near, small_digits)
        < small_digits.var(0).sum() / 2
    )
    free = autoenc.array("sample m --count 500")
    assert free.var(0).sum() == pytest.approx(small_digits.var(0).sum(), rel=0.5)
    autoenc("fit x.npy --method pca --dim 3 --out pca")
    autoenc.fails("sample pca --count 1 --out s.npy", status=2, says="variational")


def test_an_objective_is_never_swapped_for_pca_and_carries_over(autoenc, rng):
    np.save("x.npy", rng.normal(size=(100, 6)))
    flags = sets(objective__latent="variational", objective__noise="masking", train__steps=5)
    assert autoenc.json("fit x.npy --dim 2 --out m", *flags)["method"] == "autoencoder"
    autoenc("fit x.npy --from m --set train.steps=5 --set objective.noise=none --out n")
    before, after = (json.loads(Path(it, "model.json").read_text())["objective"] for it in "mn")
    assert after == before | {"noise": "none", "noise_level": "auto"}
    autoenc.fails(
        "fit x.npy --from m --set objective.latent=plain --out o", status=2, says="is variational"
    )


def test_the_epoch_is_chosen_by_the_whole_objective(autoenc, small_digits):
    np.save("x.npy", small_digits)
    metrics = autoenc.json("fit x.npy --config denoising --dim 8 --set train.epochs=6 --out m")
    history = pd.read_csv("m/history.csv")
    assert history["validation_loss"].idxmin() == metrics["best_epoch"]
    assert history["validation_error"][metrics["best_epoch"]] == pytest.approx(
        metrics["error"]["validation"], rel=1e-4
    )
    assert (history["validation_loss"] > history["validation_error"]).all()


def test_layerwise_starts(autoenc, small_digits):
    rows = small_digits.reshape(-1, 64)
    np.save("x.npy", rows)

    def start(init, **settings):
        flags = sets(model__init=init, model__hidden=[30], train__epochs=0, **settings)
        return autoenc.json("fit x.npy --config plain --dim 8 --out m --force", *flags)["error"][
            "train"
        ]

    pca = PCA(8).fit(rows)
    wanted = error(pca.inverse_transform(pca.transform(rows)), rows)
    assert start("hierarchical-pca", model__activation="linear") == pytest.approx(wanted, rel=1e-4)
    assert (
        start("greedy", model__activation="tanh", train__pretrain_epochs=100, train__lr=0.01)
        < 1.2 * wanted
    )


def test_partial_fit_goes_on_as_one_run_would(rng):
    rows = curved(rng, 4000)
    settings = {"train.batch_size": 4000, "train.lr": 0.01, "model.hidden": [16], "model.dim": 2}
    whole = Autoencoder(config="plain", settings=settings | {"train.epochs": 20}).fit(rows)
    stream = Autoencoder(config="plain", settings=settings)
    for _ in range(20):
        stream.partial_fit(rows)
    assert_close(stream.transform(rows), whole.transform(rows), 1e-3)

    # The critic goes on too.
    settings |= {"objective.latent": "adversarial"}
    whole = Autoencoder(config="plain", settings=settings | {"train.epochs": 10}).fit(rows)
    stream = Autoencoder(config="plain", settings=settings)
    for _ in range(10):
        stream.partial_fit(rows)
    assert_close(stream.transform(rows), whole.transform(rows), 1e-3)

    model, pca = Autoencoder(2), Autoencoder(2, method="pca").fit(rows)
    for batch in np.split(np.tile(rows, (8, 1)), 320):
        model.partial_fit(batch)
    assert -model.partial_fit(rows[:1]).score(rows) < -0.5 * pca.score(rows)


def test_a_convolutional_encoder_is_fine_tuned_as_a_classifier(autoenc, small_digits):
    np.savez("x.npz", x=small_digits, y=load_digits().target)
    autoenc("fit x.npz --config convolutional+variational --dim 2 --set train.epochs=3 --out m")
    frozen, tuned = (
        autoenc.json(f"probe m x.npz --set probe.hidden=[] --set probe.epochs=15 {it}")
        for it in ("", "--fine-tune")
    )
    assert tuned["accuracy"] > frozen["accuracy"] + 10


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc_mu, self.fc_logvar = nn.Linear(64, 20), nn.Linear(20, 4), nn.Linear(20, 4)
        self.fc3, self.fc4 = nn.Linear(4, 20), nn.Linear(20, 64)

    def forward(self, x):
        return self.fc4(self.fc3(self.fc_mu(self.fc1(x.flatten(1)).relu())).relu())


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.enc_fc = nn.Conv2d(1, 5, 3, 2, 1), nn.Linear(80, 4)
        self.dec_fc, self.up = nn.Linear(4, 80), nn.ConvTranspose2d(5, 1, 3, 2, 1, 1)

    def forward(self, x):
        codes = self.enc_fc(self.down(x[:, None]).relu().flatten(1))
        return self.up(self.dec_fc(codes).relu().view(-1, 5, 4, 4))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.reader, self.code = nn.LSTM(8, 6, 2, batch_first=True), nn.Linear(6, 4)
        self.writer, self.out = nn.LSTM(4, 6, 2, batch_first=True), nn.Linear(6, 8)

    def forward(self, x):
        codes = self.code(self.reader(x)[0][:, -1])
        return self.out(self.writer(codes[:, None].expand(-1, 8, -1))[0])


@pytest.mark.parametrize("kind", [Vae, Convolutional, Recurrent])
def test_foreign_networks_of_each_family_are_imported(autoenc, small_digits, kind):
    module, rows = kind(), small_digits[:9]
    torch.save(module.state_dict(), "w.pt")
    np.save("x.npy", rows)
    told = sets(model__activation="relu", model__code_activation="linear", model__output="linear")
    if kind is not Vae:
        autoenc.fails("import w.pt --out m", *told, status=2, says="model.shape")
    autoenc("import w.pt --set model.shape=[8,8] --out m", *told)
    assert_close(
        autoenc.array("reconstruct m x.npy"), module(torch.from_numpy(rows)).reshape(rows.shape)
    )


def test_an_lstm_denoises_a_table_of_signals(autoenc, rng):
    time = np.arange(3000)
    clean = pd.DataFrame({"a": np.sin(time / 4), "b": np.cos(time / 7)})
    (clean + 0.3 * rng.normal(size=clean.shape)).to_csv("s.csv", index=False)
    autoenc("fit s.csv --config lstm+denoising --window 12 --dim 4 --set train.steps=400 --out m")
    autoenc("reconstruct m s.csv --out clean.csv")
    assert error(pd.read_csv("clean.csv").to_numpy(), clean.to_numpy()) < 2 * 0.3**2 / 3
    assert len(read_csv("m/codes.csv")) == 3000


def test_a_model_that_goes_on_drops_bounds_that_the_new_rows_pass(small_digits):
    stream = Autoencoder(8).partial_fit(small_digits[:200] / 4)
    for _ in range(5):
        stream.partial_fit(small_digits)
    warm = Autoencoder(8, config="network", warm_start=True, settings={"train.steps": 200})
    with pytest.warns(UserWarning, match="unit"):
        warm.fit(small_digits / 40).fit(small_digits)
    assert min(model.reconstruct(small_digits).max() for model in (stream, warm)) > 0.9
    with pytest.raises(ValueError, match="scaling of its first rows"):
        Autoencoder(8, config="binary").partial_fit(small_digits).partial_fit(2 * small_digits)


def test_mixed_recipes_keep_each_others_kinds(autoenc, small_digits):
    np.save("x.npy", small_digits[:60])

    def resolved(recipe):
        autoenc(f"fit x.npy --config {recipe} --dim 3 --set train.epochs=0 --out m --force")
        return yaml.safe_load(Path("m/config.yaml").read_text())

    assert resolved("robust+variational")["objective"]["loss"] == "correntropy"
    assert resolved("deep+contractive")["model"]["hidden"] == [512, 256]
    assert resolved("lstm+contractive")["model"]["hidden"] == [64]
    for recipe in ("variational+adversarial", "convolutional+lstm", "binary+robust"):
        autoenc.fails(f"fit x.npy --config {recipe} --out n", status=2, says="only one")


def test_a_continued_fit_records_the_layers_that_it_has(autoenc, wine):
    wine.assign(constant=5).to_csv("w.csv", index=False)
    said = autoenc("fit w.csv --config dictionary --set train.steps=5 --out d").stdout
    assert "reduce nothing" in said
    autoenc("fit w.csv --from d --set train.steps=5 --out e")
    first, second = (yaml.safe_load(Path(it, "config.yaml").read_text())["model"] for it in "de")
    assert first == second
    autoenc("fit w.csv --config variational --dim 2 --set train.steps=5 --out v")
    assert autoenc.array("sample v --count 9")[:, -1] == pytest.approx(5)


def test_auto_moves_images_and_nothing_else(autoenc, digits, rng):
    def fitted(rows, *flags):
        np.save("x.npy", rows)
        result = autoenc.json("fit x.npy --dim 10 --set verdict.folds=0 --out m --force", *flags)
        settings = yaml.safe_load(Path("m/config.yaml").read_text())
        return settings["objective"]["shift"], result["verdict"]["autoencoder"]

    images = digits[:600].reshape(-1, 28, 28)
    (share, error), (_, unmoved) = fitted(images), fitted(images, "--set=objective.shift=0")
    assert share == 0.5 and error < 0.97 * unmoved
    sensors = rng.normal(size=(200, 20, 20)).cumsum(1)
    for rows in (sensors, digits[:200], load_digits().images[:200]):
        assert fitted(rows, "--set=train.steps=1")[0] == 0
