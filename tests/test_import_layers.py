"""Networks of any layers, imported from an ONNX graph, or from weights and a list of the layers."""

import copy
import json
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import yaml
from conftest import assert_close, curved, python_model, sets
from onnx import helper, numpy_helper
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F


class Apply(nn.Module):
    """`function` of its input and of its `parts`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Halves(nn.Module):
    def __init__(self, encoder, decoder):
        super().__init__()
        self.encoder = nn.Sequential(*encoder)
        self.decoder = nn.Sequential(*decoder)

    def encode(self, x):
        return self.encoder(x)

    def decode(self, z):
        return self.decoder(z)

    def forward(self, x):
        return self.decode(self.encode(x))


class Block(nn.Module):
    """Its shortcut is defined first, and has a norm of the same shape as those of its body."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs))
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)

    def forward(self, x):
        return F.relu(self.bn1(self.conv1(x)) + self.downsample(x))


class Variational(nn.Module):
    def __init__(self, names=("fc_mu", "fc_logvar"), factor=0.5):
        super().__init__()
        self.names, self.factor = names, factor
        self.fc1 = nn.Linear(8, 3)
        for name in reversed(names):
            self.add_module(name, nn.Linear(3, 6 // len(names)))
        self.fc3 = nn.Linear(3, 8)

    def heads(self, x):
        hidden = self.fc1(x).tanh()
        heads = [getattr(self, name)(hidden) for name in self.names]
        return heads if len(heads) == 2 else heads[0].chunk(2, 1)

    def encode(self, x):
        return self.heads(x)[0]

    def decode(self, z):
        return self.fc3(z)

    def forward(self, x):
        mean, spread = self.heads(x)
        deviation = (self.factor * spread).exp()
        return self.decode(mean + torch.randn_like(deviation) * deviation), mean, spread


def activations():
    functions = [
        *(nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Mish(), nn.LeakyReLU(0.2), nn.ELU(0.5)),
        *(nn.SELU(), nn.CELU(2.0), nn.Softplus(), nn.Softplus(2), nn.Softsign(), nn.LogSigmoid()),
        *(nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(-0.5, 0.7), nn.ReLU6(), nn.PReLU(8)),
        *(nn.Softmax(1), nn.Tanh(), Apply(torch.sin), Apply(torch.square)),
        Apply(lambda x: x * torch.tanh(F.softplus(x))),
        Apply(lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5))),
        Apply(lambda x: 1 - x.clamp(min=0.1) / 3),
    ]
    # In residual blocks, each function's error reaches the codes undamped.
    blocks = [Apply(lambda x, a, f: x + f(a(x)) / 4, nn.Linear(8, 8), f) for f in functions]
    return Halves([*blocks, nn.Linear(8, 3), Apply(F.normalize)], [nn.Linear(3, 8)]), (8,)


def dense():
    mean, scale = torch.randn(12), torch.rand(12) + 0.5
    encoder = [Apply(lambda x: (x.view(x.size(0), -1) / 2 - mean) / scale), nn.Linear(12, 7)]
    encoder += [nn.BatchNorm1d(7), nn.ReLU(), nn.Dropout(), nn.Linear(7, 3, False), nn.LayerNorm(3)]
    decoder = [nn.Linear(3, 12), nn.Sigmoid(), Apply(lambda x: x.view(-1, 3, 4))]
    return Halves(encoder, decoder), (3, 4)


def images():
    encoder = [nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.SiLU()]
    encoder += [nn.MaxPool2d(2, ceil_mode=True), Block(4, 6), nn.InstanceNorm2d(6, affine=True)]
    encoder += [nn.Conv2d(6, 6, 2, padding="same", groups=3), nn.AvgPool2d(3, 1, 1, False, False)]
    encoder += [Apply(lambda x, norm: norm(x.permute(0, 2, 3, 1)), nn.LayerNorm(6))]
    encoder += [nn.Flatten(), nn.Linear(54, 5)]
    decoder = [nn.Linear(5, 32), nn.Unflatten(1, (8, 2, 2)), nn.GroupNorm(4, 8), nn.PixelShuffle(2)]
    decoder += [nn.ConvTranspose2d(2, 3, 3, 2, 1, 1), nn.BatchNorm2d(3), nn.PReLU(3)]
    decoder += [nn.Upsample(scale_factor=2), nn.Upsample((12, 13), mode="bilinear")]
    decoder += [nn.Conv2d(3, 2, 3, padding=1, padding_mode="circular")]
    decoder += [nn.UpsamplingBilinear2d((13, 14)), Apply(lambda x: x[:, :, 1:12, :11])]
    return Halves(encoder, decoder), (2, 11, 11)


def signals():
    encoder = [Apply(lambda x: x.transpose(1, 2)), nn.Conv1d(3, 4, 3, padding=2, dilation=2)]
    encoder += [nn.MaxPool1d(2), nn.Conv1d(4, 2, 3, 2, 1), nn.Tanh()]
    decoder = [nn.ConvTranspose1d(2, 4, 4, 2, 1), nn.Upsample(scale_factor=2, mode="linear")]
    decoder += [nn.Upsample(scale_factor=2), nn.Conv1d(4, 3, 1, 2)]
    decoder += [Apply(lambda x: x.permute(0, 2, 1))]
    return Halves(encoder, decoder), (16, 3)


def pooled():
    encoder = [nn.Conv2d(1, 4, 3), nn.PixelUnshuffle(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Halves(encoder, [nn.Linear(16, 36), nn.Unflatten(1, (1, 6, 6))]), (1, 6, 6)


def lstm():
    encoder = [Apply(lambda x, net: net(x)[1][0][-1], nn.LSTM(3, 4, 2, batch_first=True))]
    decoder = [Apply(lambda z: z.unsqueeze(1).repeat(1, 5, 1))]
    decoder += [Apply(lambda x, net: net(x)[0], nn.LSTM(4, 4, batch_first=True)), nn.Linear(4, 3)]
    return Halves(encoder, decoder), (5, 3)


def gru():
    def final_states(x, net):
        states = net(x)[1]
        return torch.cat([states[-2], states[-1]], 1)

    def time_first(z, net, output):
        steps = net(z.expand(5, -1, -1))[0].transpose(0, 1)
        return output(steps.reshape(-1, 6)).reshape(-1, 5, 3)

    encoder = [Apply(final_states, nn.GRU(3, 4, batch_first=True, bidirectional=True))]
    decoder = [Apply(time_first, nn.GRU(2, 6, bias=False), nn.Linear(6, 3))]
    return Halves([*encoder, nn.Linear(8, 2)], decoder), (5, 3)


def squeezed():
    encoder = [Apply(lambda x, net: net(x)[1][0].squeeze(0), nn.LSTM(3, 4, batch_first=True))]
    return Halves(encoder, [nn.Linear(4, 15), nn.Unflatten(1, (5, 3))]), (5, 3)


def variational():
    return Variational(), (8,)


def one_head():
    return Variational(["head"], 1.0), (8,)


def prepared(network, shape):
    """With every tensor away from its initial value, and with rows, which are also in x.npy."""
    with torch.no_grad():
        for tensor in network.state_dict().values():
            tensor += 0.2 * torch.rand(tensor.shape) if tensor.is_floating_point() else 7
    np.save("x.npy", x := torch.randn(6, *shape))
    return network.eval(), x


def export(network, x, path="net.onnx", dynamo=False, batch=None, **options):
    """For any number of rows, unless `batch` fixes it."""
    if batch is None and dynamo:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC}]
    elif batch is None:
        options["dynamic_axes"] = {"x": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        example = (x[: batch or 3],)
        torch.onnx.export(network, example, path, input_names=["x"], dynamo=dynamo, **options)


def assert_same(autoenc, network, x, folder="m"):
    codes = network.encode(x)
    assert_close(autoenc.array(f"encode {folder} x.npy"), codes.flatten(1), 3e-5)
    assert_close(autoenc.array(f"reconstruct {folder} x.npy"), network.decode(codes), 3e-5)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


GRAPHS = [activations, dense, images, signals, pooled, lstm, gru, squeezed, variational, one_head]


@pytest.mark.parametrize("build", GRAPHS)
@pytest.mark.parametrize("batch", [None, 1, 4])
def test_a_graph_of_the_older_exporter_needs_no_settings(autoenc, build, batch):
    network, x = prepared(*build())
    export(network, x, batch=batch)
    autoenc("import net.onnx --out m")
    assert_same(autoenc, network, x)


@pytest.mark.parametrize("build", GRAPHS)
def test_a_graph_of_the_newer_exporter_needs_no_settings(autoenc, build):
    network, x = prepared(*build())
    export(network, x, dynamo=True, batch={lstm: 1, gru: 4, squeezed: 2}.get(build))
    autoenc("import net.onnx --out m")
    assert_same(autoenc, network, x)


@pytest.mark.parametrize(("build", "factor"), [(variational, 1), (one_head, 2)])
def test_a_variational_graph_keeps_its_variances(autoenc, build, factor):
    network, x = prepared(*build())
    export(network, x)
    autoenc("import net.onnx --out m")
    mean, spread = network.heads(x)
    assert_close(python_model("m").encoder[:-1](x), torch.cat([mean, factor * spread], 1))


def test_an_imported_graph_trains_on(autoenc):
    network, x = prepared(*images())
    export(network, x)
    autoenc("import net.onnx --out m")
    np.save("more.npy", torch.randn(60, *x.shape[1:]))
    autoenc("fit more.npy --from m --out m2", *sets(train__epochs=1, verdict__folds=0))
    assert np.load("m2/codes.npy").shape == (60, 5)


def chain(*widths):
    layers = [it for pair in pairwise(widths) for it in (nn.Linear(*pair), nn.Tanh())]
    return prepared(nn.Sequential(*layers), widths[:1])


def test_the_code_is_the_narrowest_point_unless_dim_says_otherwise(autoenc):
    network, x = chain(8, 5, 3, 6, 8)
    export(network, x)
    autoenc("import net.onnx --out m")
    assert_close(autoenc.array("encode m x.npy"), network[:4](x))
    autoenc("import net.onnx --out m --force --set model.dim=5")
    assert_close(autoenc.array("encode m x.npy"), network[:2](x))
    autoenc.fails("import net.onnx --out n --set model.dim=4", status=2, says="[5, 3, 6]")
    autoenc.fails("import net.onnx --out n --set model.activation=relu", status=2, says="its own")


def test_a_second_output_settles_where_the_code_is(autoenc):
    network, x = chain(8, 3, 3, 8)
    export(network, x)
    autoenc.fails("import net.onnx --out m", status=2, says="second output")
    export(Apply(lambda x, a, b: (z := a(x), b(z)), network[:3], network[3:]), x)
    autoenc("import net.onnx --out m")
    assert_close(autoenc.array("encode m x.npy"), network[:3](x))


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda x: x.cumsum(1), "CumSum"),
        (lambda x: x.exp(), "Exp"),
        (lambda x: x * torch.sigmoid(1.7 * x), "Mul"),
        (lambda x: torch.cat([x[:, :4], x.relu()[:, 4:]], 1), "Concat"),
        (lambda x: x - x.mean(0), "mixes the rows"),
        (lambda x: x.softmax(0), "mixes the rows"),
        (lambda x: x.flip(0), "mixes the rows"),
        (lambda x: x.flip(1), "sliced"),
        (lambda x: x + torch.randn_like(x), "noise"),
        (lambda x: x.long().float(), "Cast"),
    ],
)
def test_what_we_have_no_layer_for_is_refused(autoenc, function, says):
    encoder = [nn.Linear(8, 8), Apply(function), nn.Linear(8, 2)]
    export(*prepared(Halves(encoder, [nn.Linear(2, 8)]), (8,)))
    autoenc.fails("import net.onnx --out m", says=says)


def test_a_skip_around_the_code_is_refused(autoenc):
    inner, x = chain(8, 2, 8)
    export(nn.Sequential(nn.Linear(8, 8), Apply(lambda x, f: x + f(x), inner), nn.Linear(8, 8)), x)
    autoenc.fails("import net.onnx --out m", says="skip connection")


def test_an_attribute_that_we_do_not_know_is_refused(autoenc):
    export(*chain(8, 2, 8))
    model = onnx.load("net.onnx")
    model.graph.node[1].attribute.append(helper.make_attribute("slope", 2.0))
    onnx.save(model, "net.onnx")
    autoenc.fails("import net.onnx --out m", says=["Tanh", "slope"])


def test_a_huge_constant_is_never_made(autoenc):
    export(*chain(8, 2, 8))
    model = onnx.load("net.onnx")
    model.graph.initializer.append(numpy_helper.from_array(np.array([1 << 18] * 2), "sizes"))
    model.graph.node.insert(0, helper.make_node("ConstantOfShape", ["sizes"], ["huge"]))
    model.graph.node[1].input[1] = "huge"
    onnx.save(model, "net.onnx")
    autoenc.fails("import net.onnx --out m", says="too large")


def test_weights_in_another_file_must_lie_beside_the_graph(autoenc):
    network, x = chain(8, 2, 8)
    export(network, x)
    Path("inner").mkdir()
    options = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load("net.onnx"), "inner/net.onnx", **options)
    autoenc("import inner/net.onnx --out m")
    assert_close(autoenc.array("reconstruct m x.npy"), network(x))
    Path("inner/net.onnx.data").rename("net.onnx.data")
    autoenc.fails("import inner/net.onnx --out n", says="beside the graph")
    Path("inner/net.onnx.data").symlink_to("../net.onnx.data")
    autoenc.fails("import inner/net.onnx --out n", says="a link")
    model = onnx.load("inner/net.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../net.onnx.data"
    Path("inner/net.onnx").write_bytes(model.SerializeToString())
    autoenc.fails("import inner/net.onnx --out n", says="own folder")


@pytest.mark.parametrize("recipe", ["auto", "plain", "variational", "convolutional", "lstm"])
def test_our_own_pair_of_graphs_comes_back(autoenc, rng, recipe):
    np.save("x.npy", rng.random((40, 8, 8), "f4"))
    autoenc(f"fit x.npy --config {recipe} --dim 3 --set train.epochs=1 --out m")
    autoenc("export m --format onnx --out pair")
    autoenc("import pair --out back")
    for command in ("encode", "reconstruct"):
        assert_close(autoenc.array(f"{command} back x.npy"), autoenc.array(f"{command} m x.npy"))


LAYERS = """
model:
  shape: [1, 8, 8]
  encoder:
    - Conv2d: {out_channels: 4, kernel_size: 3, padding: 1}
    - GroupNorm: {num_groups: 2}
    - Residual:
        body:
          - Conv2d: {out_channels: 4, kernel_size: 3, stride: 2, padding: 1, bias: false}
          - BatchNorm2d
        shortcut: [{Conv2d: {out_channels: 4, kernel_size: 1, stride: 2}}, BatchNorm2d]
    - ReLU
    - Flatten
    - Linear: {out_features: 3}
  decoder:
    - Linear: {out_features: 64}
    - BatchNorm1d
    - Linear: {out_features: 64}
    - LeakyReLU: {negative_slope: 0.2}
    - Linear: {out_features: 64}
    - Unflatten: {unflattened_size: [1, 8, 8]}
"""


@pytest.fixture
def listed(autoenc):
    Path("net.yaml").write_text(LAYERS)
    encoder = [nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), Block(4, 4), nn.Flatten()]
    decoder = [nn.Linear(3, 64), nn.BatchNorm1d(64), nn.Linear(64, 64), nn.LeakyReLU(0.2)]
    decoder += [nn.Linear(64, 64), nn.Unflatten(1, (1, 8, 8))]
    return prepared(Halves([*encoder, nn.Linear(64, 3)], decoder), (1, 8, 8))


def write_layers(encoder, decoder):
    """A number stands for a linear layer of so many outputs."""
    halves = {"encoder": encoder, "decoder": decoder}
    for half in halves.values():
        half[:] = [{"Linear": {"out_features": it}} if isinstance(it, int) else it for it in half]
    Path("net.yaml").write_text(yaml.safe_dump({"model": halves}))


def given_back(autoenc, network, folder="m"):
    autoenc(f"export {folder} --format state-dict --out back.pt --force")
    back = copy.deepcopy(network)
    back.load_state_dict(torch.load("back.pt"), strict=True)
    return back


def assert_goes_back(autoenc, network):
    autoenc("export m --format state-dict --out back.pt --force")
    torch.testing.assert_close(torch.load("back.pt"), dict(network.state_dict()), rtol=0, atol=0)


SAVERS = {
    "state dict": lambda net: torch.save(net.state_dict(), "w"),
    "checkpoint": lambda net: torch.save({"epoch": 3, "model": net.state_dict()}, "w"),
    "whole module": lambda net: torch.save(net, "w"),
    "safetensors": lambda net: save_file(net.state_dict(), "w"),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_weights_take_listed_layers_and_go_back(autoenc, listed, saver):
    SAVERS[saver](listed[0])
    autoenc("import w --config net.yaml --out m")
    assert_same(autoenc, *listed)
    assert_goes_back(autoenc, listed[0])


def test_keys_keep_their_prefixes_and_a_flat_row_needs_no_shape(autoenc):
    inner, x = chain(8, 5, 2, 8)
    network = nn.ModuleDict({"net": nn.ModuleDict({"module": inner})})
    np.savez("w.npz", **network.state_dict())
    write_layers([5, "Tanh", 2, "Tanh"], ["Linear", "Tanh"])
    autoenc("import w.npz --config net.yaml --out m")
    assert_close(autoenc.array("reconstruct m x.npy"), inner(x))
    assert_goes_back(autoenc, network)


@pytest.mark.parametrize(
    ("names", "factor"), [(["mu", "logvar"], 1), (["mean", "log_std"], 2), (["head"], 1)]
)
def test_heads_are_joined_before_gaussian(autoenc, names, factor):
    network, x = prepared(Variational(names), (8,))
    torch.save(network.state_dict(), "w")
    write_layers([3, "Tanh", 6, "Gaussian"], [8])
    autoenc("import w --config net.yaml --out m")
    mean, spread = network.heads(x)
    assert_close(python_model("m").encoder[:-1](x), torch.cat([mean, factor * spread], 1))
    assert_goes_back(autoenc, network)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_tied_layer_takes_a_bias_with_or_without_a_copy(autoenc, has_copy):
    network = nn.ModuleDict({"fc": nn.Linear(8, 3)})
    bias = nn.Parameter(torch.randn(8))
    if has_copy:
        network["out"] = nn.Linear(3, 8)
        network.out.weight, network.out.bias = nn.Parameter(network.fc.weight.t()), bias
    else:
        network.offset = bias
    np.save("x.npy", x := torch.randn(6, 8))
    torch.save(network.state_dict(), "w")
    write_layers([3], [{"Linear": {"tied_to": 0}}])
    autoenc("import w --config net.yaml --out m")
    assert_close(autoenc.array("reconstruct m x.npy"), network.fc(x) @ network.fc.weight + bias)
    assert_goes_back(autoenc, network)


def test_a_list_that_does_not_fit_is_refused(autoenc, listed):
    torch.save(listed[0], "w")
    for old, new, says in [
        ("out_features: 3", "out_features: 2", "no module fits encoder.5"),
        ("    - BatchNorm1d\n", "", "no place for"),
        ("num_groups: 2", "num_groups: 4", "num_groups=2"),
    ]:
        Path("net.yaml").write_text(LAYERS.replace(old, new))
        autoenc.fails("import w --config net.yaml --out m", says=says)
    Path("net.yaml").write_text(LAYERS.replace("shape: [1, 8, 8]", ""))
    autoenc.fails("import w --config net.yaml --out m", status=2, says="model.shape")
    autoenc.fails("import w --out m", says="list the layers")


def test_an_order_that_the_file_has_lost_is_not_guessed(autoenc):
    sizes = {"wide": (4, 4), "again": (4, 4), "down": (4, 2), "up": (2, 4)}
    network = nn.ModuleDict({name: nn.Linear(*pair) for name, pair in sizes.items()})
    write_layers([4, 4, 2], [4])
    save_file(network.state_dict(), "w")
    autoenc.fails("import w --config net.yaml --out m", says=["again", "wide", "lost their order"])
    torch.save(network.state_dict(), "w")
    autoenc("import w --config net.yaml --out m")


@pytest.mark.parametrize("keys", ["theirs", "ours"])
def test_a_tuned_model_comes_back_and_keeps_its_foreign_keys(autoenc, listed, keys):
    network, x = listed
    torch.save(network.state_dict(), "w")
    autoenc("import w --config net.yaml --out m")
    tuned, x = prepared(network if keys == "theirs" else python_model("m"), x.shape[1:])
    save_file(tuned.state_dict(), "tuned")
    autoenc("import tuned --config m --out m2")
    assert_same(autoenc, tuned, x, "m2")
    assert_same(autoenc, given_back(autoenc, network, "m2"), x, "m2")


def test_a_fitted_list_comes_back_with_its_scaling(autoenc, rng):
    np.save("x.npy", x := 5 * curved(rng, 100) + 3)
    write_layers([{"Residual": [{"Linear": {"out_features": 8}}, "BatchNorm1d"]}, 2], [8])
    settings = sets(train__epochs=1, verdict__folds=0, verdict__fallback="false")
    autoenc("fit x.npy --config net.yaml --scale standard --out m", *settings)
    torch.save((module := python_model("m").eval()).state_dict(), "w")
    autoenc("import w --config m/config.yaml --out back")
    assert_close(autoenc.array("encode back x.npy"), module.encode(torch.from_numpy(x)))


def test_check_writes_only_a_model_that_gives_the_codes(autoenc, listed):
    network, x = listed
    torch.save(network.state_dict(), "w")
    np.save("codes.npy", codes := network.encode(x).detach())
    line = "import w --config net.yaml --check x.npy codes.npy --out"
    assert json.loads(autoenc(line, "m", "--json").stdout)
    for wrong, says in [
        (codes * 1.001, "1.0e-3 of the largest"),
        (codes[:4], "has 4"),
        (codes[:, :2], "3 codes"),
        (codes.index_fill(0, torch.tensor(1), torch.nan), "not a number"),
    ]:
        np.save("codes.npy", wrong)
        done = autoenc.call(line, "n")
        assert done.returncode != 0 and says in done.stderr, done.stderr
        assert not Path("n").exists()
