"""PyTorch modules: in, judged, trained, and back."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from autoenc import from_torch, load
from conftest import curved
from networks import NETWORKS, VARIATIONAL, Halves, Lambda, Mlp, NormsAndDropout
from sklearn.decomposition import PCA
from torch import nn


def relative_difference(ours, theirs):
    theirs = theirs.detach().flatten(1).numpy()
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def used(cls):
    """In training mode, with running statistics that have moved. Its rows lie near a plane."""
    torch.manual_seed(0)
    net = cls()
    brightness = 2 * torch.randn(300, 1)
    rows = torch.sigmoid(brightness + torch.randn(300, 1) * torch.randn(int(np.prod(cls.shape))))
    rows = rows.view(-1, *cls.shape)
    with torch.no_grad():
        for batch in rows.split(50):
            net(batch)
    return net, rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_comes_in_trains_on_and_goes_back(name):
    net, rows = used(NETWORKS[name])
    before = copy.deepcopy(net.state_dict())
    generator = torch.get_rng_state()
    model = from_torch(net, rows[:4])
    assert net.training and torch.equal(torch.get_rng_state(), generator)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert relative_difference(model.transform(rows), net.eval().codes(rows)) < 1e-5
    assert ("GaussianMean" in str(model.to_torch())) == (name in VARIATIONAL)

    error = -model.score(rows)
    settings = {"train.epochs": 4, "train.lr": 3e-3, "train.batch_size": 20}
    model.set_params(config="plain", settings=settings).fit(rows)
    assert -model.score(rows) < 0.95 * error
    net.load_state_dict(model.state_dict(), strict=True)
    assert relative_difference(model.transform(rows), net.codes(rows)) < 1e-5
    again = from_torch(net, rows[:1])
    np.testing.assert_allclose(again.reconstruct(rows), model.reconstruct(rows), atol=1e-5)


def test_a_head_of_log_deviations_is_doubled():
    net, rows = used(NETWORKS["ConvolutionalVae"])
    heads = from_torch(net, rows).to_torch().encoder[:-1]
    hidden = net.eval().trunk(rows)
    torch.testing.assert_close(heads(rows), torch.cat([net.b(hidden), 2 * net.a(hidden)], 1))


def test_encode_and_decode_may_be_given():
    net, rows = used(NETWORKS["Vae"])
    flat = rows.flatten(1).numpy()
    model = from_torch(net, flat, encode=lambda x: net.encode(x)[0], decode=net.decode)
    assert relative_difference(model.transform(flat), net.codes(rows)) < 1e-5
    assert model.sample(3).shape == (3, 64)


def test_a_spread_that_we_cannot_train_is_said():
    class Softplus(Halves):
        def __init__(self):
            super().__init__()
            self.mean, self.scale, self.out = nn.Linear(6, 2), nn.Linear(6, 2), nn.Linear(2, 6)

        def forward(self, x):
            return self.out(self.mean(x) + F.softplus(self.scale(x)) * torch.randn(len(x), 2))

    net, rows = Softplus(), torch.rand(5, 6)
    with pytest.warns(UserWarning, match="plain autoencoder of the means"):
        model = from_torch(net, rows)
    assert relative_difference(model.transform(rows), net.mean(rows)) < 1e-5
    net.load_state_dict(model.state_dict(), strict=True)


def test_a_module_that_takes_one_row_at_a_time():
    class OneRow(nn.Module):
        def __init__(self):
            super().__init__()
            self.read, self.write = nn.LSTM(1, 4, batch_first=True), nn.LSTM(4, 6, batch_first=True)
            self.out = nn.Linear(6, 1)

        def encode(self, x):
            return self.read(x.reshape(1, 9, 1))[1][0].reshape(1, 4)

        def decode(self, z):
            return self.out(self.write(z.repeat(9, 1).reshape(1, 9, 4))[0].reshape(9, 6))

        def forward(self, x):
            return self.decode(self.encode(x))

    net, rows = OneRow(), torch.rand(5, 9, 1)
    codes = torch.cat([net.encode(row) for row in rows])
    assert relative_difference(from_torch(net, rows).transform(rows), codes) < 1e-5


def pyods(name):
    from pyod.models import auto_encoder, vae

    detector = {"AutoEncoder": auto_encoder.AutoEncoder, "VAE": vae.VAE}[name](
        epoch_num=1, verbose=0
    )
    rows = torch.randn(200, 10)
    net = detector.fit(rows.numpy()).model
    return net, rows, net.encoder if name == "AutoEncoder" else lambda x: net.encode(x)[0]


def pythaes(name):
    from pythae import models

    net = getattr(models, name)(getattr(models, f"{name}Config")(input_dim=(1, 8, 8)))
    return net, torch.rand(200, 1, 8, 8), lambda x: net.encoder(x).embedding


@pytest.mark.parametrize(
    ("library", "name"), [(pyods, "AutoEncoder"), (pyods, "VAE"), (pythaes, "AE"), (pythaes, "VAE")]
)
def test_the_default_networks_of_pyod_and_pythae(library, name):
    torch.manual_seed(0)
    net, rows, encode = library(name)
    model = from_torch(net.eval(), rows)
    assert ("GaussianMean" in str(model.to_torch())) == (name == "VAE")
    before = model.transform(rows)
    assert relative_difference(before, encode(rows)) < 1e-5
    model.set_params(config="plain", settings={"train.epochs": 1}).fit(rows)
    net.load_state_dict(model.state_dict(), strict=True)
    assert relative_difference(before, encode(rows)) > 1e-3
    assert relative_difference(model.transform(rows), encode(rows)) < 1e-5


def test_the_keys_survive_a_folder_a_pickle_and_the_command(autoenc):
    net, rows = used(NormsAndDropout)
    np.save("x.npy", rows)
    from_torch(net, rows).save("m")
    autoenc("fit x.npy --from m --set train.epochs=2 --out tuned")
    autoenc("export tuned --format state-dict --out back.pt")
    net.load_state_dict(torch.load("back.pt", weights_only=True), strict=True)
    assert relative_difference(np.load("tuned/codes.npy"), net.eval().codes(rows)) < 1e-5
    model = pickle.loads(pickle.dumps(load("tuned")))
    torch.testing.assert_close(model.state_dict(), net.state_dict(), rtol=0, atol=0)
    net.load_state_dict(model.partial_fit(rows).state_dict(), strict=True)
    assert relative_difference(model.transform(rows), net.codes(rows)) < 1e-5


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda net: net.double()])
def test_wrapped_and_widened_modules(wrap):
    net, rows = used(Mlp)
    codes = net.codes(rows)
    wrapped = wrap(net)
    model = from_torch(wrapped, rows)
    assert relative_difference(model.transform(rows), codes) < 1e-5
    wrapped.load_state_dict(model.state_dict(), strict=True)


def around(*middle):
    return nn.Sequential(nn.Linear(6, 4), *middle, nn.Linear(4, 6))


class Skips(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (
            nn.Linear(*it) for it in [(6, 5), (5, 2), (2, 5), (10, 6)]
        )

    def forward(self, x):
        hidden = self.a(x)
        return self.d(torch.cat([self.c(self.b(hidden)), hidden], 1))


class Adds(Skips):
    def __init__(self):
        super().__init__()
        self.d = nn.Linear(5, 6)

    def forward(self, x):
        hidden = self.a(x)
        return self.d(self.c(self.b(hidden)) + hidden)


shared = nn.Linear(4, 4)
REFUSED = {
    "cumsum": around(Lambda(lambda x: x.cumsum(1))),
    r"erf \(in 1\)": around(Lambda(torch.erf)),
    "bool of a tensor": around(Lambda(lambda x: x if x.max() < 100 else x / 2)),
    "mean along the dim 0": around(Lambda(lambda x: x - x.mean(0))),
    "weight that is computed by": around(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))),
    "1.weight is used twice": around(shared, nn.Tanh(), shared),
    "setitem": around(Lambda(lambda x: (x.__setitem__((slice(None), 0), 0.0), x)[1])),
    "differ from the module's": around(Lambda(lambda x: (x[:, :2].mul_(3), x)[1])),
    "mul with random numbers": around(
        Lambda(lambda x: x * torch.bernoulli(torch.ones_like(x) / 2))
    ),
    "cat of different tensors": Skips(),
    "passes around": Adds(),
    "does not rebuild": nn.Linear(6, 2),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_we_lack_is_refused_by_name(cause):
    with pytest.raises(ValueError, match=cause):
        from_torch(REFUSED[cause], torch.rand(4, 6))


@pytest.fixture
def trained(rng):
    """A network that is better than PCA, with rows that it has seen and rows that it has not."""
    rows = torch.tensor(curved(rng, 1600), dtype=torch.float32)
    torch.manual_seed(0)
    net = Halves()
    net.encoder = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.SiLU(), nn.Linear(32, 2))
    net.decoder = nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 8))
    untrained = copy.deepcopy(net)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(400):
        optimizer.zero_grad()
        F.mse_loss(net(rows[:1000]), rows[:1000]).backward()
        optimizer.step()
    return net.eval(), untrained, rows[:1000].numpy(), rows[1000:].numpy()


def test_judge_measures_the_network_and_pca_on_the_test_rows(trained, autoenc):
    net, untrained, train, test = trained
    model = from_torch(net, train)
    assert "beats PCA" in model.judge(train, test=test)
    pca = PCA(2).fit(train)
    theirs = np.square(pca.inverse_transform(pca.transform(test)) - test).sum(1).mean()
    ours = np.square(net(torch.tensor(test)).detach().numpy() - test).sum(1).mean()
    verdict = model.metrics_["verdict"]
    assert (verdict["autoencoder"], verdict["pca"]) == pytest.approx((ours, theirs), rel=1e-3)
    torch.testing.assert_close(model.state_dict(), net.state_dict(), rtol=0, atol=0)
    assert 0 < (model.score_samples(test) < model.offset_).mean() < 0.03

    loser = from_torch(untrained, train)
    assert "beats PCA" not in loser.judge(train, test=test)
    assert loser.method_ == "autoencoder"

    np.save("train.npy", train)
    np.save("test.npy", test)
    from_torch(net, train).save("m")
    assert autoenc.json("judge m train.npy --test test.npy")["verdict"] == verdict
    assert autoenc.call("judge m train.npy").returncode == 2
    autoenc.fails("score m test.npy --out scores.npy", says="judge")
    assert "beats PCA" in autoenc("judge m train.npy --test test.npy --out judged").stdout
    assert "beats PCA" in Path("judged/report.html").read_text()
    autoenc("score judged test.npy --out scores.csv")
    judged = load("judged")
    assert judged.offset_ == pytest.approx(model.offset_)
    # The record of a verdict must not leave a later fit with no epochs.
    assert len(judged.set_params(warm_start=True).fit(train).history_) > 1
