"""Listed layers against plain PyTorch, and the reference script against whole fits.

`AUTOENC_NETWORKS=1000` tries so many random networks, and exports them all.
"""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from autoenc import Autoencoder, load, reference
from conftest import ROOT, assert_close, curved, python_model
from random_layers import random_case
from safetensors.torch import load_file, save_file
from test_resume import contents, started, until_checkpoint

NETWORKS = int(os.environ.get("AUTOENC_NETWORKS", 90))

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def fitted(rows, settings):
    settings = {"report": False} | settings
    return Autoencoder(config="plain", settings=settings, n_jobs=1).fit(np.asarray(rows))


def weights_of(model):
    return {key: it for key, it in model.state_dict().items() if "num_batches_tracked" not in key}


def shown(case):
    """pytest prints this where a test fails."""
    print("a row is", list(case.rows.shape[1:]))
    print(yaml.safe_dump(case.settings, default_flow_style=None, width=200))
    return case


def test_the_random_networks_and_the_script_have_every_layer():
    source = (ROOT / "src/nn/listing/catalog.rs").read_text()
    catalog = set(re.search(r'const NAMES: &str = "([^"]*)"', source)[1].split())
    assert set(reference.LAYER_NAMES) == catalog
    assert set().union(*(random_case(seed).names() for seed in range(NETWORKS))) == catalog


def brings_new_layer(seed):
    earlier = set().union(*(random_case(other).names() for other in range(seed)))
    return not random_case(seed).names() <= earlier


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_initial_weights_and_gradients_are_pytorchs(seed):
    check_first_step(shown(random_case(seed)))


def check_first_step(case):
    network = case.network()
    start = network.weights()
    ours = weights_of(fitted(case.rows, case.settings | {"train.epochs": 0}))
    assert list(ours) == list(start)
    assert [key for key in start if not torch.equal(ours[key], start[key])] == []

    gradients = case.gradients(network)
    largest = max(gradient.abs().max().item() for gradient in gradients.values())
    rate = 0.1 / largest
    step = {"train.epochs": 1, "train.optimizer": "sgd", "train.lr": rate}
    model = fitted(case.rows, case.settings | step)
    assert case.kind != "kernels" or model.metrics_["engine"] == "dense"
    for key, found in weights_of(model).items():
        if key in gradients:
            error = ((start[key] - found) / rate - gradients[key]).abs().max()
            assert error <= 2e-5 * largest, key
        else:
            torch.testing.assert_close(found, network.state_dict()[key], rtol=1e-5, atol=1e-5)


def shaken(case):
    """Writes the folder `m`, in which no norm is the identity. Gives PyTorch's codes and rows."""
    fitted(case.rows, case.settings | {"train.epochs": 0}).save("untouched")
    state = load_file("untouched/weights.safetensors")
    generator = torch.Generator().manual_seed(0)
    for key, value in state.items():
        value *= 0.5 + torch.rand(value.shape, generator=generator)
        if key.endswith(("bias", "running_mean")):
            value += 0.2 * torch.randn(value.shape, generator=generator)
    save_file(state, "untouched/weights.safetensors")
    load("untouched").save("m")
    network = case.network().eval()
    network.load_weights(state)
    with torch.no_grad():
        codes = network.encode(case.rows.flatten(1))
        return codes, network.decode(codes).view_as(case.rows)


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_the_forward_pass_and_the_exports_are_pytorchs(autoenc, seed):
    case = shown(random_case(seed))
    codes, rows = shaken(case)
    check_forward_pass(case, codes, rows)
    # Exports start the binary, so by default only some networks get them.
    if "AUTOENC_NETWORKS" in os.environ or seed < 27 or brings_new_layer(seed):
        check_exports(autoenc, case, codes, rows)


def check_forward_pass(case, codes, rows):
    model = load("m")
    assert_close(model.transform(case.rows.numpy()), codes)
    assert_close(model.inverse_transform(codes.numpy()), rows)
    check_module(model.to_torch(), case, codes, rows)


@torch.no_grad()
def check_module(module, case, codes, rows):
    assert_close(module.encode(case.rows), codes)
    assert_close(module.decode(codes), rows)
    assert module(case.rows[:1]).shape == rows[:1].shape


def check_exports(autoenc, case, codes, rows):
    for kind, path in {"torchscript": "s.pt", "state-dict": "d.pt", "onnx": "onnx"}.items():
        autoenc(f"export m --format {kind} --out {path}")
    from_state = type(python_model("m"))().eval()
    from_state.load_state_dict(torch.load("d.pt", weights_only=True))
    case.network().load_state_dict(torch.load("d.pt", weights_only=True))
    for module in (python_model("m"), from_state, torch.jit.load("s.pt")):
        check_module(module, case, codes, rows)
    halves = {
        "encoder": ({"rows": case.rows.flatten(1)}, codes),
        "decoder": ({"codes": codes}, rows),
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for half, (inputs, wanted) in halves.items():
        onnx.checker.check_model(f"onnx/{half}.onnx", full_check=True)
        session = onnxruntime.InferenceSession(f"onnx/{half}.onnx", options)
        assert_close(session.run(None, {key: it.numpy() for key, it in inputs.items()})[0], wanted)


def layers(text):
    encoder, decoder = yaml.safe_load_all(text)
    return {"model.encoder": encoder, "model.decoder": decoder}


# A bias that a batch norm cancels has only rounding for a gradient, which Adam would amplify.
DENSE = layers("""
- Linear: {out_features: 32, bias: false}
- BatchNorm1d
- LeakyReLU: {negative_slope: 0.2}
- Dropout: {p: 0.2}
- Linear: {out_features: 4, bias: false}
---
- Linear: {out_features: 32, bias: false}
- BatchNorm1d: {eps: 1.0e-6, momentum: 0.3}
- GELU
- Dropout: {p: 0.1}
- Linear
""")
RESIDUAL = layers("""
- Conv2d: {out_channels: 4, kernel_size: 3, padding: 1, bias: false}
- BatchNorm2d
- SiLU
- Residual: [{Conv2d: {out_channels: 4, kernel_size: 3, padding: same}}, Tanh, Dropout2d]
- Residual:
    body: [{Conv2d: {out_channels: 6, kernel_size: 3, stride: 2, padding: 1}}, Mish]
    shortcut: [{AvgPool2d: {kernel_size: 2}}, {Conv2d: {out_channels: 6, kernel_size: 1}}]
- Flatten
- Linear: {out_features: 5}
---
- Linear: {out_features: 72}
- Unflatten: {unflattened_size: [6, 3, 4]}
- Upsample: {scale_factor: 2, mode: bilinear}
- Conv2d: {out_channels: 1, kernel_size: 3, padding: 1}
""")
RECURRENT = layers("""
- GRU: {hidden_size: 5, num_layers: 2, bidirectional: true, dropout: 0.2}
- FinalStates
- Linear: {out_features: 3}
---
- Repeat: {steps: 6}
- LSTM: {hidden_size: 7, num_layers: 2, dropout: 0.1}
- LayerNorm
- Linear
""")
VARIATIONAL_MAPS = layers("""
- Conv1d: {out_channels: 8, kernel_size: 4, stride: 2, padding: 1}
- GroupNorm: {num_groups: 2}
- PReLU: {num_parameters: 8}
- Conv1d: {out_channels: 4, kernel_size: 1}
- Gaussian
---
- ConvTranspose1d: {out_channels: 6, kernel_size: 4, stride: 2, padding: 1}
- Sigmoid
""") | {"objective.loss": "cross-entropy"}
TIED = layers("""
- nn.Dropout: {p: 0.1}
- linear: {out_features: 20}
- leaky_relu
- Linear: {out_features: 4}
---
- Linear: {tied_to: 3}
- Softplus
- Linear: {tied_to: 1}
""")
CONVOLUTIONAL = {"model.architecture": "convolutional", "model.channels": [3, 5]}
SHORT = {"model.dim": 3, "model.hidden": [9], "model.activation": "tanh"}
FITS = {
    "batch norm and dropout": DENSE,
    "a last batch of one row": DENSE | {"train.batch_size": 53},
    "residual": RESIDUAL,
    "recurrent": RECURRENT,
    "variational feature maps": VARIATIONAL_MAPS,
    "a reshaping after the sigmoid": {
        "model.encoder": [{"Linear": {"out_features": 4}}],
        "model.decoder": ["Linear", "Sigmoid", {"Reshape": {"shape": [6, 8]}}],
        "objective.loss": "cross-entropy",
    },
    "tied list": TIED | {"data.scale": "shared"},
    "convolutional": SHORT | CONVOLUTIONAL,
    "convolutional, tied and variational": SHORT
    | CONVOLUTIONAL
    | {"model.tied": True, "model.kernel": 3, "objective.latent": "variational"},
    "convolutional signal": SHORT | CONVOLUTIONAL | {"model.shape": [1, 48], "model.bias": False},
    "lstm": SHORT | {"model.architecture": "lstm", "model.hidden": [7, 5]},
    "dictionary": {"model.dim": 60, "model.tied": True, "model.bias": False, "objective.l1": 0.1},
    "sparse": SHORT | {"model.code_activation": "sigmoid", "objective.kl": 0.5},
    "contractive": SHORT | {"objective.contraction": 0.5, "model.output": "clamp"},
    "robust": SHORT | {"objective.loss": "correntropy", "data.scale": "shared"},
    "binary": SHORT
    | {"objective.loss": "cross-entropy", "objective.binarize": True, "model.output": "sigmoid"},
    "gaussian": SHORT | {"objective.noise": "gaussian", "data.scale": "shared"},
    "masking": SHORT | {"objective.noise": "masking", "data.scale": "standard"},
    "salt and pepper": SHORT | {"objective.noise": "salt-and-pepper", "data.scale": "center"},
}
TWO_EPOCHS = {"train.epochs": 2, "train.batch_size": 32, "data.validation": 0.2, "seed": 5}


@pytest.fixture
def images(autoenc, rng):
    np.save("x.npy", x := (0.5 + 0.45 * curved(rng, 200, 48)).clip(0, 1).reshape(-1, 6, 8))
    return x


def run_script(monkeypatch, arguments):
    monkeypatch.setattr("sys.argv", ["reference", *arguments.split()])
    reference.main()


def assert_same_fit(ours="m", theirs="r"):
    found, wanted = (load_file(f"{folder}/weights.safetensors") for folder in (ours, theirs))
    assert found.keys() == wanted.keys()
    for key in wanted:
        torch.testing.assert_close(found[key], wanted[key], rtol=0, atol=1e-4, msg=key)
    found, wanted = (pd.read_csv(f"{folder}/history.csv") for folder in (ours, theirs))
    columns = wanted.columns.drop("seconds")
    np.testing.assert_allclose(found[columns], wanted[columns], rtol=1e-4)


UNJUDGED = {"verdict.folds": 0, "verdict.holdout": 0, "verdict.fallback": False}


@pytest.mark.parametrize("name", FITS)
def test_two_epochs_match_the_script(images, monkeypatch, name):
    fitted(images, TWO_EPOCHS | UNJUDGED | FITS[name]).save("m")
    run_script(monkeypatch, "x.npy --config m/config.yaml --out r")
    assert_same_fit()


def write_config(settings, path="c.yaml"):
    Path(path).write_text(json.dumps(settings))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("network", [DENSE, SHORT | {"objective.noise": "masking"}])
def test_the_script_follows_categories_and_gaps(autoenc, rng, monkeypatch, network, header):
    frame = pd.DataFrame(curved(rng, 200, 5) * [1, 10, 100, 1, 1], columns=list("abcde"))
    frame = frame.round(4).mask(rng.random(frame.shape) < 0.05)
    frame.insert(2, "site", rng.choice(["north", "North ", "south", "east", ""], 200))
    frame.loc[[3, 50, 99], "e"] = -999
    frame.to_csv("x.csv", index=False, header=header)
    data = {"data.scale": "each", "data.na": [-999], "model.output": "clamp"}
    write_config(TWO_EPOCHS | UNJUDGED | network | data)
    autoenc("fit x.csv --config c.yaml --out m")
    assert {"level", "na", "fill_axes", "low"} <= load_file("m/weights.safetensors").keys()
    run_script(monkeypatch, "x.csv --config m/config.yaml --out r")
    assert_same_fit()


def test_the_script_runs_alone(images):
    fitted(images, TWO_EPOCHS | UNJUDGED | RESIDUAL).save("m")
    source = Path(reference.__file__).read_text()
    assert not re.search(r"^\s*(from|import) (autoenc|\.)", source, re.MULTILINE)
    Path("alone.py").write_text(source)
    arguments = ["x.npy", "--config", "m/config.yaml", "--compare", "m", "--out", "r"]
    subprocess.run([sys.executable, "-I", "alone.py", *arguments], check=True)
    assert_same_fit()


@pytest.mark.parametrize(
    ("assignment", "says"),
    [
        ("objective.latent=adversarial", "objective.latent"),
        ("objective.shift=0.5", "objective.shift"),
        ("objective.neighborhood=0.1", "objective.neighborhood"),
        ("objective.noise=gaussian", "objective.noise_level"),
        ("train.optimizer=muon", "train.optimizer"),
        ("train.precision=bf16", "train.precision"),
        ("data.window=8", "data.window"),
        ("data.group=patient", "data.group"),
        ("data.ordered=true", "data.ordered"),
        ("data.scale=each", "data.scale"),
        ("model.output=clamp", "model.output"),
        ("model.init=pca", "model.init"),
        ("from=m", "from"),
        ("model.encoder=[Attention]", "Attention"),
        ("model.encoder=[{Linear: {units: 3}}]", "Linear"),
    ],
)
def test_the_script_refuses_by_name_what_it_lacks(assignment, says):
    settings = reference.read_settings(None, ["model.dim=2", "data.validation=2", assignment])
    with pytest.raises(SystemExit, match=f"^error: .*{says}"):
        reference.fit(torch.rand(10, 4), settings)


def test_batch_norm_and_dropout_resume_to_the_same_bytes(autoenc, images):
    write_config(DENSE | {"train.steps": 4000, "train.batch_size": 16, "data.validation": 20})
    line = "fit x.npy --config c.yaml --threads 1 --out "
    with started(line + "whole") as unbroken:
        with started(line + "m") as process:
            until_checkpoint(process)
        assert "going on" in autoenc(line + "m --resume").stderr
        assert unbroken.wait() == 0
    assert contents() == contents("whole")


@pytest.mark.parametrize("network", [DENSE, RESIDUAL, VARIATIONAL_MAPS])
def test_config_yaml_repeats_a_listed_fit(autoenc, images, network):
    write_config(TWO_EPOCHS | UNJUDGED | network)
    autoenc("fit x.npy --config c.yaml --out m")
    autoenc("fit x.npy --config m/config.yaml --out again")
    assert contents("again") == contents()
    recorded = reference.read_settings(Path("m/config.yaml"))
    assert {key: recorded[key] for key in network} == network
    as_pyyaml_reads_it = yaml.safe_load(Path("m/config.yaml").read_text())
    Path("rewritten.yaml").write_text(yaml.safe_dump(as_pyyaml_reads_it, sort_keys=False))
    autoenc("fit x.npy --config rewritten.yaml --out rewritten")
    assert contents("rewritten") == contents()

    model = load("m").fit(images)
    assert_close(model.transform(images), np.load("m/codes.npy"), 1e-6)
    assert model.set_params(warm_start=True).fit(images).score(images) > load("m").score(images)


@pytest.mark.parametrize("network", [DENSE, RESIDUAL, RECURRENT, VARIATIONAL_MAPS])
def test_bf16_learns_what_f32_does(images, network):
    exact, rounded = (progress(images, network | {"train.precision": it}) for it in ("f32", "bf16"))
    assert exact > 0 and rounded != exact
    assert rounded == pytest.approx(exact, rel=0.1)


# Muon takes only matrices whose sides both have at least 17 places.
WIDE = layers("""
- Conv1d: {out_channels: 20, kernel_size: 3, bias: false}
- BatchNorm1d
- Residual: [{Conv1d: {out_channels: 20, kernel_size: 3, padding: 1}}, SiLU]
- Permute: {dims: [0, 2, 1]}
- GRU: {hidden_size: 18}
---
- Dropout: {p: 0.1}
- Flatten
- Linear
""")


@pytest.mark.parametrize("network", [DENSE, WIDE])
def test_muon_trains_listed_layers(images, network):
    adamw, muon = (progress(images, network | {"train.optimizer": it}) for it in ("adamw", "muon"))
    assert muon != adamw and muon > 0.5


def progress(images, settings):
    """The share of the loss that four epochs take away."""
    settings = settings | {"train.epochs": 4, "train.batch_size": 25, "train.lr": 0.01}
    history = fitted(images, settings).history_
    return 1 - history[-1]["train_loss"] / history[0]["train_loss"]


def nested(depth):
    return functools.reduce(lambda inner, _: [{"Residual": inner}], range(depth), ["Tanh"])


NARROW = {"Linear": {"out_features": 3}}
BAD_LISTS = {
    "unknown name": (["Liner"], ["Linear"], ["model.encoder[0]", "nearest name is Linear"]),
    "unknown argument": ([{"Linear": {"units": 3}}], ["Linear"], "units"),
    "wrong type": ([{"Linear": {"out_features": "many"}}], ["Linear"], "out_features"),
    "negative size": ([{"Linear": {"out_features": -3}}], ["Linear"], "out_features"),
    "no size": ([{"Linear": {"out_features": 0}}], ["Linear"], "model.encoder[0]"),
    "huge size": ([{"Linear": {"out_features": 2**62}}], ["Linear"], "limit"),
    "missing argument": ([{"Conv2d": {"out_channels": 2}}], ["Linear"], "kernel_size"),
    "arguments by place": ([{"Linear": [48, 3]}], ["Linear"], "by name"),
    "two names in one entry": ([NARROW | {"ReLU": None}], ["Linear"], "model.encoder[0]"),
    "wrong input size": ([{"Linear": {"in_features": 47}}], ["Linear"], ["47", "48"]),
    "pooling of a flat row": ([NARROW, {"MaxPool2d": {"kernel_size": 2}}], ["Linear"], "[3]"),
    "kernel beyond the image": (
        [{"Conv2d": {"out_channels": 2, "kernel_size": 7}}],
        ["Flatten", "Linear"],
        "model.encoder[0]",
    ),
    "stride of zero": (
        [{"Conv2d": {"out_channels": 2, "kernel_size": 3, "stride": 0}}],
        ["Flatten", "Linear"],
        "model.encoder[0]",
    ),
    "branches that differ": ([{"Residual": [NARROW]}], ["Linear"], "shortcut"),
    "dropout of all": ([NARROW, {"Dropout": {"p": 1.5}}], ["Linear"], "model.encoder[1]"),
    "cumulative average": ([NARROW, {"BatchNorm1d": {"momentum": None}}], ["Linear"], "momentum"),
    "tied with another stride": (
        [{"Conv2d": {"out_channels": 2, "kernel_size": 3}}],
        [{"ConvTranspose2d": {"tied_to": 0, "kernel_size": 3, "stride": 2}}, "Flatten", "Linear"],
        "decoder",
    ),
    "misplaced Gaussian": ([NARROW], [{"Linear": {"out_features": 96}}, "Gaussian"], "Gaussian"),
    "tied to no weight": ([NARROW, "ReLU"], [{"Linear": {"tied_to": 1}}], "tied_to"),
    "decoder of the wrong size": ([NARROW], [{"Linear": {"out_features": 47}}], ["47", "48"]),
    "no decoder": ([NARROW], [], "model.decoder"),
    "no weights": (["ReLU"], ["Tanh"], "weights"),
    "deep nesting": ([NARROW, *nested(17)], ["Linear"], "deep"),
    "nesting beyond the parser": ([NARROW, *nested(150)], ["Linear"], ()),
}


@pytest.mark.parametrize("name", BAD_LISTS)
def test_a_bad_list_is_refused_in_one_line(autoenc, images, name):
    encoder, decoder, says = BAD_LISTS[name]
    write_config({"model": {"encoder": encoder, "decoder": decoder}})
    autoenc.fails("fit x.npy --config c.yaml --out m", status=2, says=says)
    assert not Path("m").exists()


@pytest.mark.parametrize("key", ["model.hidden=[9]", "model.tied=true", "model.dim=7"])
def test_a_key_for_sizes_is_refused_beside_a_list(autoenc, images, key):
    write_config(DENSE)
    autoenc.fails(f"fit x.npy --config c.yaml --out m --set {key}", status=2, says="leave out")
