"""Weights that PyTorch trained."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from autoenc import reference
from conftest import assert_close, curved, python_model, read_csv, sets
from safetensors.torch import save_file

SETTINGS = {
    "model.dim": 2,
    "model.hidden": [16, 16],
    "model.activation": "relu",
    "model.code_activation": "linear",
    "model.output": "tanh",
}
TOLD = sets(model__activation="relu", model__code_activation="linear", model__output="tanh")


@pytest.fixture
def trained(autoenc, rng):
    np.save("x.npy", x := curved(rng, 300))
    torch.manual_seed(0)
    network = reference.Network(8, SETTINGS)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        network.loss(torch.from_numpy(x)).backward()
        optimizer.step()
    return network, optimizer, torch.from_numpy(x)


def renamed(network, stems):
    names = [f"{stem}.{name}" for stem in stems.split() for name in ("weight", "bias")]
    return dict(zip(names, network.state_dict().values(), strict=True))


SAVERS = {
    "state dict": lambda net, _: torch.save(net.state_dict(), "w"),
    "legacy": lambda net, _: torch.save(
        net.state_dict(), "w", _use_new_zipfile_serialization=False
    ),
    "whole module": lambda net, _: torch.save(net, "w"),
    "checkpoint": lambda net, optimizer: torch.save(
        {
            "epoch": 3,
            "loss": torch.tensor(0.5),
            "rng": torch.get_rng_state(),
            "model_state_dict": net.state_dict(),
            "optimizer": optimizer.state_dict(),
        },
        "w",
    ),
    "two halves": lambda net, optimizer: torch.save(
        {
            "decoder": net.decoder.state_dict(),
            "encoder": net.encoder.state_dict(),
            "opt": optimizer.state_dict(),
        },
        "w",
    ),
    "wrapped": lambda net, _: torch.save(
        {f"module._orig_mod.{key}": value for key, value in net.state_dict().items()}, "w"
    ),
    "one sequential": lambda net, _: save_file(renamed(net, "0 2 4 8 10 12"), "w"),
    "names with no order": lambda net, _: torch.save(renamed(net, "z y squeeze b a out"), "w"),
    "safetensors": lambda net, _: save_file(net.state_dict(), "w"),
    "npz": lambda net, _: (np.savez("w.npz", **net.state_dict()), os.rename("w.npz", "w")),
    "half": lambda net, _: torch.save(net.half().state_dict(), "w"),
    "bfloat16": lambda net, _: save_file(net.bfloat16().state_dict(), "w"),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_an_import_gives_pytorchs_codes(autoenc, trained, saver):
    network, optimizer, x = trained
    SAVERS[saver](network, optimizer)
    autoenc("import w --out m", *TOLD)
    assert_close(autoenc.array("encode m x.npy"), network.float().encoder(x))
    assert_close(autoenc.array("reconstruct m x.npy"), network(x))


def test_training_goes_on_from_an_import(autoenc, trained):
    network, _, x = trained
    torch.save(network.state_dict(), "w")
    autoenc("import w --out m", *TOLD)
    autoenc.fails("score m x.npy --out s.npy", says="--from")
    metrics = autoenc.json("fit x.npy --from m --config plain --set train.epochs=50 --out more")
    assert float(read_csv("more/history.csv")[0]["train_loss"]) == pytest.approx(
        network.loss(x).item(), rel=1e-5
    )
    assert metrics["error"]["train"] < 0.8 * network.loss(x).item()
    assert (
        autoenc.json("fit x.npy --from m --out default")["error"]["train"]
        < 0.8 * network.loss(x).item()
    )
    autoenc.fails("fit x.npy --from m --dim 3 --out n", status=2, says="2 codes")


def test_what_weights_cannot_tell_is_asked_for(autoenc, trained):
    state = trained[0].state_dict()
    torch.save(state, "w")
    autoenc.fails(
        "import w --out m --set model.activation=relu",
        status=2,
        says="model.code_activation, model.output",
    )
    autoenc.fails("import w --out m --set model.dim=3", *TOLD, says='"encoder.4.weight" [2, 16]')
    torch.save(state | {"norm.running_mean": torch.zeros(16)}, "w")
    autoenc.fails("import w --out m", *TOLD, says='"norm.running_mean" [16]')
    torch.save(state | {"decoder.4.weight": torch.zeros(9, 16)}, "w")
    autoenc.fails("import w --out m", *TOLD, says='"decoder.4.weight" [9, 16]')
    torch.save({"model": state, "ema": state}, "w")
    autoenc.fails("import w --out m", *TOLD, says="--key")
    autoenc("import w --key ema --out m", *TOLD)


def test_an_order_that_is_not_evident_is_not_guessed(autoenc, trained):
    def layers(**shapes):
        return {
            f"{name.replace('_', '.', 1)}.weight": torch.rand(shape)
            for name, shape in shapes.items()
        }

    torch.save(layers(up=(8, 3), down=(3, 8)), "w")
    assert autoenc.json("import w --out m", *TOLD)["dim"] == 3
    save_file(
        layers(encoder_a=(4, 8), encoder_first=(4, 4), encoder_extra=(4, 4), decoder_0=(8, 4)), "w"
    )
    autoenc.fails("import w --out n", *TOLD, says="order")
    torch.save(
        layers(encoder_0=(4, 8), encoder_mu=(4, 4), encoder_logvar=(4, 4), decoder_0=(8, 4)), "w"
    )
    autoenc.fails("import w --out n", *TOLD, says="nothing fits the decoder's layer")


def test_a_file_is_never_run(autoenc, trained):
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"state_dict": trained[0].state_dict(), "hook": Marker()}, "w")
    autoenc("import w --out m", *TOLD)
    assert not Path("ran").exists()
    autoenc.fails("import m/model.pt --out n", *TOLD, says="TorchScript")
    Path("w").write_bytes(Path("w").read_bytes()[:2000])
    autoenc.fails("import w --out n", *TOLD, says="w: ")


@pytest.mark.parametrize("config", ["m", "m/config.yaml"])
def test_our_model_comes_back_with_its_preprocessing(autoenc, wine, config):
    wine["cellar"] = np.resize(["north", "south"], len(wine))
    wine.to_csv("x.csv", index=False)
    autoenc(
        "fit x.csv --dim 2 --out m",
        *sets(train__steps=5, verdict__folds=0, verdict__fallback="false"),
    )
    model = python_model("m")
    x = torch.tensor(
        wine.drop(columns=["sample", "target"])
        .assign(cellar=pd.factorize(wine.cellar)[0])
        .to_numpy()
    )
    (model(x) - x).square().mean().backward()
    torch.optim.Adam(model.parameters(), 0.01).step()
    torch.save(model.state_dict(), "w")
    autoenc(f"import w --config {config} --out back")
    wine[wine.columns[::-1]].to_csv("moved.csv", index=False)
    codes = autoenc.array("encode back moved.csv")
    assert_close(codes, model.encode(x))
    assert np.abs(codes - np.load("m/codes.npy")).max() > 0.01
