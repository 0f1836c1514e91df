"""Weights that PyTorch trained."""

import importlib
import os
import sys
from collections import OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from autoenc import reference
from conftest import assert_close, curved, python_model, read_csv, sets
from safetensors.torch import load_file, save_file
from torch import nn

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
    autoenc.fails("score m x.npy --out s.npy", says="judge")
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


class Halves(nn.Module):
    """Two sequences, under the given names and in the given order. `first` runs first."""

    def __init__(self, first="encoder", **halves):
        super().__init__()
        for name, layers in halves.items():
            self.add_module(name, nn.Sequential(*layers))
        self.names = sorted(halves, key=lambda name: name != first)

    def encode(self, x):
        return getattr(self, self.names[0])(x)

    def forward(self, x):
        return getattr(self, self.names[1])(self.encode(x))


class Chain(nn.Module):
    """Layers under names of their own, with ReLU as a function. `defined` orders their creation."""

    def __init__(self, names, widths, defined=None):
        super().__init__()
        self.names = names.split()
        for name in (defined or names).split():
            at = self.names.index(name)
            self.add_module(name, nn.Linear(widths[at], widths[at + 1]))

    def through(self, names, x):
        for name in names[:-1]:
            x = getattr(self, name)(x).relu()
        return getattr(self, names[-1])(x)

    def encode(self, x):
        return self.through(self.names[: len(self.names) // 2], x)

    def forward(self, x):
        return self.through(self.names[len(self.names) // 2 :], self.encode(x))


class Vae(nn.Module):
    def __init__(self, names, hidden=6, dim=3):
        super().__init__()
        self.names = names.split()
        sizes = [(8, hidden), (hidden, dim), (hidden, dim), (dim, hidden), (hidden, 8)]
        for name, size in zip(self.names, sizes, strict=True):
            self.add_module(name, nn.Linear(*size))

    def encode(self, x):
        first, mean, *_ = self.children()
        return mean(first(x).relu())

    def forward(self, x):
        *_, hidden, last = self.children()
        return last(hidden(self.encode(x)).relu())


class Block(nn.Module):
    """A skip connection, with nothing in its names to say so."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, x):
        return x + self.fc(x).relu()


class Stage(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.fc = nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.fc(x).relu()


class Plus(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Double(nn.Module):
    def forward(self, x):
        return 2 * x


class ScaledLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def dense(*middle):
    """`middle` stands between the encoder's two layers."""
    return Halves(
        encoder=[nn.Linear(8, 16), *middle, nn.Linear(16, 3)],
        decoder=[nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 8)],
    )


def convolutional(*start):
    """`start` takes images of 8 by 8 to 4 channels of 4 by 4."""
    up = nn.ConvTranspose2d(4, 1, 3, 2, 1, 1)
    return Halves(
        encoder=[*start, nn.Flatten(), nn.Linear(64, 3)],
        decoder=[nn.Linear(3, 64), nn.ReLU(), nn.Unflatten(1, (4, 4, 4)), up],
    )


RELU = sets(model__activation="relu", model__code_activation="linear", model__output="linear")
IMAGES = "--set=model.shape=[8,8]"
FORMS = {
    "module": lambda net: torch.save(net, "w"),
    "module, protocol 4": lambda net: torch.save(net, "w", pickle_protocol=4),
    "module, legacy": lambda net: torch.save(net, "w", _use_new_zipfile_serialization=False),
    "module in a checkpoint": lambda net: torch.save({"epoch": 1, "model": net}, "w"),
    "state dict": lambda net: torch.save(net.state_dict(), "w"),
    "protocol 4": lambda net: torch.save(net.state_dict(), "w", pickle_protocol=4),
    "after many losses": lambda net: torch.save(
        {"losses": np.linspace(1, 0, 40_000).tolist(), "model": net.state_dict()}, "w"
    ),
    "safetensors": lambda net: save_file(net.state_dict(), "w"),
}
WHOLE = [form for form in FORMS if form.startswith("module")]


def assert_imported(autoenc, network, *flags, shape=(8,)):
    x = torch.randn(20, *shape, generator=torch.Generator().manual_seed(0))
    np.save("x.npy", x.squeeze(1))
    done = autoenc("import w --out m", *flags)
    assert_close(autoenc.array("encode m x.npy"), network.eval().encode(x))
    assert_close(autoenc.array("reconstruct m x.npy"), network(x).squeeze(1))
    return done


def assert_refused(autoenc, *flags, says, status=1):
    autoenc.fails("import w --out m", *flags, says=says, status=status)
    assert not Path("m").exists()


# What stands between two layers, and the words of its refusal.
UNREPRESENTABLE = {
    "residual block": (lambda: [nn.ReLU(), Block()], "residual"),
    "residual sequence": (lambda: [nn.ReLU(), Plus(nn.Linear(16, 16), nn.ReLU())], "residual"),
    "layer norm": (lambda: [nn.LayerNorm(16, elementwise_affine=False), nn.ReLU()], "LayerNorm"),
    "batch norm": (
        lambda: [nn.BatchNorm1d(16, affine=False, track_running_stats=False), nn.ReLU()],
        "BatchNorm1d",
    ),
    "slope": (lambda: [nn.LeakyReLU(0.2)], "negative_slope=0.2"),
    "alpha": (lambda: [nn.ELU(0.5)], "alpha=0.5"),
    "approximation": (lambda: [nn.GELU("tanh")], "approximate"),
    "unknown activation": (lambda: [nn.Softplus()], "Softplus"),
    "another activation": (lambda: [nn.Tanh()], "model.activation is relu"),
    "two activations": (lambda: [nn.ReLU(), nn.Tanh()], "(Tanh)"),
    "no activation": (lambda: [], "no activation follows"),
    "own class": (lambda: [nn.ReLU(), Double()], "Double"),
    "own layer": (lambda: [nn.ReLU(), ScaledLinear(16, 16), nn.ReLU()], "ScaledLinear"),
}


@pytest.mark.parametrize("kind", UNREPRESENTABLE)
def test_a_whole_module_is_refused_for_what_its_weights_do_not_show(autoenc, kind):
    middle, says = UNREPRESENTABLE[kind]
    for form in WHOLE:
        FORMS[form](dense(*middle()))
        assert_refused(autoenc, *RELU, says=says)


@pytest.mark.parametrize("form", FORMS)
def test_a_block_that_may_be_residual_is_refused_in_any_form(autoenc, form):
    FORMS[form](dense(nn.ReLU(), Block()))
    assert_refused(autoenc, *RELU, says='"encoder.2"')


@pytest.mark.parametrize("form", FORMS)
def test_modules_that_change_nothing_are_passed_over(autoenc, form):
    FORMS[form](network := dense(nn.ReLU(), nn.Dropout(0.5), nn.Identity()))
    warnings = assert_imported(autoenc, network, *RELU).stderr
    # Only a whole module shows that they are harmless.
    assert ("without weights" in warnings) == (form not in WHOLE)


@pytest.mark.parametrize(
    "setting", ["activation=tanh", "code_activation=relu", "output=sigmoid", "dim=4", "bias=false"]
)
def test_settings_that_contradict_the_file_are_refused(autoenc, setting):
    network = dense(nn.ReLU())
    torch.save(nn.Sequential(network.encoder, network.decoder), "w")
    assert_refused(autoenc, *RELU, f"--set=model.{setting}", says=setting.partition("=")[0])


def test_a_block_is_cleared_by_one_of_its_class_that_has_no_room_for_a_skip(autoenc):
    network = Halves(
        encoder=[Stage(8, 16), Stage(16, 16), nn.Linear(16, 3)], decoder=[nn.Linear(3, 8)]
    )
    torch.save(network, "w")
    assert_imported(autoenc, network, *RELU)


def test_tensors_that_a_module_keeps_are_refused_unless_they_record_its_training(autoenc):
    network = dense(nn.ReLU())
    network.mean = torch.ones(8)
    torch.save(network, "w")
    assert_refused(autoenc, *RELU, says='"mean"')
    del network.mean
    network.losses = torch.ones(5)
    network.example_input_array = torch.ones(1, 8)
    torch.save(network, "w")
    assert assert_imported(autoenc, network, *RELU).stderr == ""


# A network, how it is saved, further flags, and the words of the warning.
UNSEEN = {
    "a skip around two layers": (
        lambda: Chain("fc1 fc2 fc3 fc4 fc5 fc6 fc7 fc8", [8, 6, 12, 6, 3, 4, 5, 7, 8]),
        "module",
        [],
        "skip connection around fc2",
    ),
    "a skip around a sequence": (
        lambda: Halves(
            enc1=[nn.Linear(8, 6), nn.ReLU()],
            enc2=[nn.Linear(6, 6), nn.ReLU()],
            enc3=[nn.Linear(6, 3)],
            dec=[nn.Linear(3, 8)],
        ),
        "state dict",
        [],
        "skip connection around enc2.0;",
    ),
    "a slope": (
        lambda: dense(nn.LeakyReLU(0.2)),
        "state dict",
        ["--set=model.activation=leaky_relu"],
        "slope",
    ),
    "a stride": (
        lambda: convolutional(nn.Conv2d(1, 4, 3, 2, 1), nn.ReLU()),
        "state dict",
        [IMAGES],
        "stride",
    ),
    "an output function": (
        lambda: dense(nn.ReLU()),
        "module",
        ["--set=model.output=sigmoid"],
        "applies it as a function",
    ),
    "the decoder's first module": (
        lambda: Halves(encoder=[nn.Linear(8, 3)], decoder=[nn.ReLU(), nn.Linear(3, 8)]),
        "state dict",
        ["--set=model.code_activation=relu"],
        "decoder.1",
    ),
}


@pytest.mark.parametrize("kind", UNSEEN)
def test_what_the_file_cannot_show_is_said(autoenc, kind):
    network, form, flags, says = UNSEEN[kind]
    FORMS[form](network())
    assert says in autoenc("import w --out m --quiet", *RELU, *flags).stderr.replace('"', "")


def test_a_hook_is_refused(autoenc):
    network = dense(nn.ReLU())
    network.encoder[0].register_forward_hook(print)
    torch.save(network, "w")
    assert_refused(autoenc, *RELU, says="hook")


@pytest.mark.parametrize("form", FORMS)
def test_strided_convolutions_are_imported(autoenc, form):
    FORMS[form](network := convolutional(nn.Conv2d(1, 4, 3, 2, 1), nn.ReLU()))
    assert_imported(autoenc, network, *RELU, IMAGES, shape=(1, 8, 8))


@pytest.mark.parametrize("form", FORMS)
def test_pooling_is_not_taken_for_a_stride(autoenc, form):
    FORMS[form](convolutional(nn.Conv2d(1, 4, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)))
    if form in WHOLE:
        assert_refused(autoenc, *RELU, IMAGES, says="MaxPool2d")
    else:
        assert_refused(autoenc, *RELU, IMAGES, says="pooling", status=2)


@pytest.mark.parametrize(
    "arguments", [{"padding": 2, "dilation": 2}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_convolutions_of_the_same_shapes_and_other_values_are_refused(autoenc, arguments):
    torch.save(convolutional(nn.Conv2d(1, 4, 3, 2, **arguments), nn.ReLU()), "w")
    assert_refused(autoenc, *RELU, IMAGES, says=list(arguments)[-1])


@pytest.mark.parametrize("form", FORMS)
def test_layers_of_equal_widths_keep_their_order(autoenc, form):
    names = "enc_first enc_middle enc_last dec_first dec_middle dec_last"
    FORMS[form](network := Chain(names, [8, 8, 8, 8, 8, 8, 8]))
    assert_imported(autoenc, network, *RELU)


@pytest.mark.parametrize("form", FORMS)
def test_names_that_give_no_order_leave_it_to_the_file(autoenc, form):
    names = "enc_z enc_y enc_x enc_w dec_z dec_y dec_x dec_w"
    FORMS[form](network := Chain(names, [8, 6, 6, 6, 3, 6, 6, 6, 8]))
    if form == "safetensors":
        assert_refused(autoenc, *RELU, says="order")
        # A state dict that has been through safetensors has lost its order too.
        torch.save(load_file("w"), "again")
        os.replace("again", "w")
        assert_refused(autoenc, *RELU, says="order")
    else:
        assert_imported(autoenc, network, *RELU)


@pytest.mark.parametrize("form", ["module", "state dict"])
def test_names_and_a_file_that_give_different_orders_are_refused(autoenc, form):
    FORMS[form](Chain("fc1 fc2 fc3 fc4 fc5 fc6", [8, 6, 6, 6, 3, 6, 8], "fc1 fc3 fc2 fc4 fc5 fc6"))
    assert_refused(autoenc, *RELU, says="another order")


@pytest.mark.parametrize("form", FORMS)
def test_halves_with_other_names_are_not_turned_inside_out(autoenc, form):
    reduce = [nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)]
    expand = [nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 8)]
    FORMS[form](network := Halves("reduce", reduce=reduce, expand=expand))
    assert_imported(autoenc, network, *RELU)


def test_a_start_that_the_file_and_the_widths_disagree_on_is_asked_for(autoenc):
    network = Halves("reduce", expand=[nn.Linear(3, 8)], reduce=[nn.Linear(8, 3)])
    torch.save(network.state_dict(), "w")
    assert_refused(autoenc, *RELU, says="model.dim", status=2)
    assert_imported(autoenc, network, *RELU, "--set=model.dim=3")


def test_a_sequence_with_a_wide_code_starts_at_its_first_layer(autoenc):
    network = Chain("widen narrow", [8, 12, 8])
    torch.save(nn.Sequential(OrderedDict(network.named_children())), "w")
    assert_imported(autoenc, network, *RELU)


@pytest.mark.parametrize("form", ["module", "state dict", "safetensors"])
@pytest.mark.parametrize(
    "names",
    ["fc1 fc_mu fc_logvar fc3 fc4", "fc1 fc21 fc22 fc3 fc4", "hidden mean log_var lift out"],
)
def test_variational_encoders_are_imported(autoenc, form, names):
    FORMS[form](network := Vae(names))
    assert "skip" not in assert_imported(autoenc, network, *RELU).stderr
    _, mean, spread, *_ = network.children()
    heads = load_file("m/weights.safetensors")["encoder.2.weight"]
    assert torch.equal(heads, torch.cat([mean.weight, spread.weight]))


def test_square_heads_that_may_be_a_chain_are_asked_about(autoenc):
    torch.save((network := Vae("fc1 fc21 fc22 fc3 fc4", hidden=4, dim=4)).state_dict(), "w")
    assert_refused(autoenc, *RELU, says="objective.latent", status=2)
    assert_imported(autoenc, network, *RELU, "--set=objective.latent=variational")


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("whole", [False, True])
def test_whatever_else_a_checkpoint_holds_is_passed_over(autoenc, protocol, whole):
    network = dense(nn.ReLU())
    optimizer = torch.optim.Adam(network.parameters())
    network(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    checkpoint = {
        "history": defaultdict(list, loss=[1.0, torch.tensor(0.5)]),
        "recent": deque([1.0, 2.0], maxlen=5),
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 3),
        "criterion": nn.MSELoss(),
        "others": [{1, 2}, Path("x"), np.arange(3), np.float32(1), 2**80, b"\xff", range(3)],
        "model": network if whole else network.state_dict(),
    }
    torch.save(checkpoint, "w", pickle_protocol=protocol)
    assert_imported(autoenc, network, *RELU)


def test_a_scaling_beside_the_model_is_not_lost(autoenc):
    network = dense(nn.ReLU())
    torch.save({"model": network.state_dict(), "mean": torch.ones(8)}, "w")
    assert_refused(autoenc, *RELU, says=['"mean" [8]', "--key"])
    assert_imported(autoenc, network, *RELU, "--key=model")
    torch.save({"state_dict": network.state_dict(), "mean": torch.ones(8)}, "w")
    assert 'left out "mean"' in assert_imported(autoenc, network, *RELU, "--force").stderr


def test_weights_that_are_views_are_read_by_their_strides(autoenc):
    network = dense(nn.ReLU())
    network.encoder[0].weight.data = torch.randn(10, 40).T[3:35:2, 1:9]
    torch.save(network.state_dict(), "w")
    assert_imported(autoenc, network, *RELU)


@pytest.mark.parametrize(
    "recipe", ["plain", "variational", "convolutional", "lstm", "plain --set model.tied=true"]
)
def test_our_own_module_comes_back_when_it_is_saved_whole(autoenc, rng, monkeypatch, recipe):
    np.save("x.npy", x := rng.random((40, 8, 8), "f4"))
    autoenc(f"fit x.npy --config {recipe} --dim 3 --set train.epochs=1 --out m")
    monkeypatch.syspath_prepend("m")
    monkeypatch.delitem(sys.modules, "model", raising=False)
    torch.save(module := importlib.import_module("model").load(), "w")
    autoenc("import w --config m --out back")
    assert_close(autoenc.array("encode back x.npy"), module.encode(torch.from_numpy(x)))
