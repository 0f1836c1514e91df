"""Autoencoders in the many styles that people write them in. Each has the shape of its rows, and
`codes` gives what its author would call them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

NETWORKS = {}


def network(*shape):
    def register(cls):
        cls.shape = shape
        NETWORKS[cls.__name__] = cls
        return cls

    return register


class Halves(nn.Module):
    def forward(self, x):
        return self.decoder(self.encoder(x))

    def codes(self, x):
        return self.encoder(x)


@network(20)
class Mlp(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(20, 32), nn.ReLU(True), nn.Linear(32, 4))
        self.decoder = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 20), nn.Sigmoid())


@network(20)
class NormsAndDropout(Halves):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            norm = nn.BatchNorm1d(outputs)
            return [
                nn.Linear(inputs, outputs, bias=False),
                norm,
                nn.LeakyReLU(0.2),
                nn.Dropout(0.1),
            ]

        self.encoder = nn.Sequential(*block(20, 64), *block(64, 32), nn.Linear(32, 5))
        self.decoder = nn.Sequential(*block(5, 32), nn.Linear(32, 20))


@network(20)
class NormAfterActivation(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.BatchNorm1d(20), nn.Linear(20, 16), nn.ELU(0.5), nn.BatchNorm1d(16), nn.Linear(16, 3)
        )
        self.decoder = nn.Sequential(nn.Linear(3, 16), nn.SELU(), nn.Linear(16, 20), nn.Softplus())


@network(1, 8, 8)
class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc4, self.fc2 = nn.Linear(24, 64), nn.Linear(24, 6)
        self.fc1, self.fc3 = nn.Linear(64, 24), nn.Linear(6, 24)

    def codes(self, x):
        return F.relu(self.fc2(F.gelu(self.fc1(x.view(x.size(0), -1)), approximate="tanh")))

    def forward(self, x):
        return torch.sigmoid(self.fc4(self.fc3(self.codes(x)).tanh())).view_as(x)


@network(1, 8, 8)
class FlattensInForward(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 16), nn.PReLU(16), nn.Linear(16, 4))
        self.decoder = nn.Sequential(nn.Linear(4, 16), nn.PReLU(), nn.Linear(16, 64))

    def codes(self, x):
        return self.encoder(x.flatten(1))

    def forward(self, x):
        return self.decoder(self.codes(x)).sigmoid().reshape(x.shape)


@network(12)
class OneSequential(nn.Sequential):
    def __init__(self):
        pairs = [(12, 8), (8, 3), (3, 8)]
        layers = [it for pair in pairs for it in (nn.Linear(*pair), nn.Mish())]
        super().__init__(*layers, nn.Linear(8, 12))

    def codes(self, x):
        return nn.Sequential(*list(self)[:4])(x)


@network(12)
class ModuleLists(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Linear(12, 10), nn.Linear(10, 4)])
        self.up = nn.ModuleDict({"a": nn.Linear(4, 10), "b": nn.Linear(10, 12)})
        self.classifier = nn.Linear(4, 3)

    def codes(self, x):
        for layer in self.down:
            x = F.dropout(layer(x), 0.1, self.training)
            x = x * torch.sigmoid(x)
        return F.normalize(x, dim=-1)

    def forward(self, x):
        z = self.codes(x)
        rebuilt = self.up["b"](F.softplus(self.up["a"](z), beta=2))
        return {"logits": self.classifier(z), "latent": z, "reconstruction": rebuilt}


@network(12)
class TiedByFunction(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(12, 8), nn.Linear(8, 3)
        self.bias = nn.Parameter(torch.randn(12) / 10)

    def encode(self, x):
        return self.second(torch.tanh(self.first(x)))

    def decode(self, z):
        return F.linear(
            torch.tanh(F.linear(z, self.second.weight.t())), self.first.weight.T, self.bias
        )

    def forward(self, x):
        return self.decode(self.encode(x))

    codes = encode


@network(12)
class BareParameters(nn.Module):
    def __init__(self):
        super().__init__()
        self.W = nn.Parameter(torch.randn(12, 4) / 3)
        self.b_enc, self.b_dec = nn.Parameter(torch.randn(4) / 9), nn.Parameter(torch.randn(12) / 9)

    def codes(self, x):
        return torch.sigmoid(x @ self.W + self.b_enc)

    def forward(self, x):
        return torch.matmul(self.codes(x), self.W.t()) + self.b_dec


@network(12)
class TiedByAssignment(Halves):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(12, 4), nn.Linear(4, 12)
        self.decoder.weight = nn.Parameter(self.encoder.weight.t())


@network(12)
class ScalesItsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(12))
        self.register_buffer("std", torch.rand(1, 12) + 0.5)
        self.enc, self.dec = nn.Linear(12, 3), nn.Linear(3, 12)

    def codes(self, x):
        assert not torch.isnan(x).any()
        return self.enc((2 * x - 1 - self.mean) / self.std).clamp(-0.5, 0.5)

    def forward(self, x):
        return (self.dec(self.codes(x)) * self.std + self.mean + 1) / 2


class PreNormBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        return x + self.net(x)


@network(20)
class ResidualMlp(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(20, 16), PreNormBlock(16), PreNormBlock(16), nn.Linear(16, 4)
        )
        self.decoder = nn.Sequential(nn.Linear(4, 16), PreNormBlock(16), nn.Linear(16, 20))


@network(1, 16, 16)
class PoolsAndUpsamples(Halves):
    """Its codes are feature maps."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2, 2),
            nn.Conv2d(8, 2, 3, padding="same"), nn.ReLU6(), nn.AvgPool2d(2),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Upsample(scale_factor=2), nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(),
            nn.UpsamplingBilinear2d(scale_factor=2), nn.Conv2d(8, 1, 3, padding=1), nn.Sigmoid(),
        )  # fmt: skip


@network(3, 16, 16)
class Dcgan(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 8, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(8, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.LeakyReLU(0.2, True),
            nn.Conv2d(16, 6, 4),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(6, 16, 4, bias=False), nn.BatchNorm2d(16), nn.ReLU(True),
            nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout2d(0.1),
            nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.Tanh(),
        )  # fmt: skip


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@network(1, 14, 14)
class Trims(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 6, 3, 2, 1), nn.LeakyReLU(), nn.Flatten(), nn.Linear(6 * 49, 5)
        )
        self.decoder = nn.Sequential(
            nn.Linear(5, 6 * 49),
            Lambda(lambda x: x.view(-1, 6, 7, 7)),
            nn.ConvTranspose2d(6, 1, 3, 2),
            Lambda(lambda x: x[:, :, :14, :14]),
            nn.Sigmoid(),
        )


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


@network(3, 8, 8)
class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.blocks = nn.Sequential(BasicBlock(4, 4, 1), BasicBlock(4, 12, 2))
        self.to_code, self.from_code = nn.Linear(12, 6), nn.Linear(6, 8 * 4)
        self.refine, self.out = BasicBlock(8, 8, 1), nn.Conv2d(8, 12, 1)

    def encode(self, x):
        return self.to_code(self.blocks(self.stem(x)).mean((2, 3)))

    def decode(self, z):
        x = F.interpolate(
            self.from_code(z).reshape(len(z), 8, 2, 2), scale_factor=2, mode="bilinear"
        )
        return F.pixel_shuffle(self.out(self.refine(x)), 2)

    def forward(self, x):
        return self.decode(self.encode(x))

    codes = encode


@network(2, 9, 11)
class SeparableOnOddSizes(Halves):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.ReplicationPad2d(2), nn.Conv2d(2, 8, 3, dilation=2, groups=2), nn.GroupNorm(4, 8),
            nn.SiLU(), nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(8, 4, (1, 3)),
            nn.InstanceNorm2d(4, affine=True), nn.AdaptiveAvgPool2d((2, 3)), nn.Flatten(),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Unflatten(1, (4, 2, 3)), nn.ConvTranspose2d(4, 4, 3, 2, output_padding=1, groups=2),
            nn.Hardswish(), nn.Upsample((9, 11), mode="bicubic"), nn.Conv2d(4, 2, 1),
        )  # fmt: skip


@network(8, 8, 3)
class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.norm = nn.Conv2d(3, 2, 2, 2), nn.LayerNorm(2)
        self.up = nn.ConvTranspose2d(2, 3, 2, 2)

    def codes(self, x):
        return self.down(x.permute(0, 3, 1, 2) / 255.0)

    def forward(self, x):
        z = self.codes(x)
        normed = self.norm(z.movedim(1, -1)).movedim(-1, 1)
        return self.up(normed).permute(0, 2, 3, 1), z


@network(32)
class Signal(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(1, 6, 5, padding=2), nn.BatchNorm1d(6)
        self.squeeze, self.widen = nn.Linear(6 * 16, 4), nn.Linear(4, 6 * 8)
        self.deconv = nn.ConvTranspose1d(6, 1, 4, 2, 1)

    def encode(self, x):
        return self.squeeze(F.max_pool1d(self.norm(self.conv(x.unsqueeze(1))).relu(), 2).flatten(1))

    def decode(self, z):
        x = F.interpolate(self.widen(z).view(-1, 6, 8), size=16, mode="linear")
        return self.deconv(x).squeeze(1)

    def forward(self, x):
        return self.decode(self.encode(x))

    codes = encode


@network(10, 3)
class ConvolvesOverTime(Halves):
    def __init__(self):
        super().__init__()
        turn = Lambda(lambda x: x.transpose(1, 2))
        self.encoder = nn.Sequential(
            turn, nn.ConstantPad1d((2, 0), 0.0), nn.Conv1d(3, 2, 3, 2), nn.Tanh()
        )
        self.decoder = nn.Sequential(nn.ConvTranspose1d(2, 3, 2, 2), turn)


@network(7, 3)
class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.reader = nn.LSTM(3, 6, num_layers=2, dropout=0.1, batch_first=True)
        self.writer, self.out = nn.LSTM(6, 9, batch_first=True), nn.Linear(9, 3)

    def codes(self, x):
        _, (hidden, _) = self.reader(x)
        return hidden[-1]

    def forward(self, x):
        steps, _ = self.writer(self.codes(x).unsqueeze(1).repeat(1, x.size(1), 1))
        return self.out(steps.reshape(-1, 9)).view(x.shape)


@network(7, 3)
class TimeFirstGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.latent = nn.GRU(3, 5, bidirectional=True), nn.Linear(10, 4)
        self.back, self.out = nn.GRU(4, 8), nn.Linear(8, 3)

    def encode(self, x):
        _, hidden = self.gru(x.permute(1, 0, 2), torch.zeros(2, len(x), 5))
        return self.latent(torch.cat((hidden[-2], hidden[-1]), dim=1))

    def decode(self, z):
        return self.out(torch.tanh(self.back(z.expand(7, -1, -1))[0])).transpose(0, 1)

    def forward(self, x):
        return self.decode(self.encode(x))

    codes = encode


@network(1, 8, 8)
class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc21, self.fc22 = nn.Linear(64, 24), nn.Linear(24, 3), nn.Linear(24, 3)
        self.fc3, self.fc4 = nn.Linear(3, 24), nn.Linear(24, 64)

    def encode(self, x):
        hidden = F.relu(self.fc1(x))
        return self.fc21(hidden), self.fc22(hidden)

    def decode(self, z):
        return torch.sigmoid(self.fc4(F.relu(self.fc3(z))))

    def forward(self, x):
        mean, log_variance = self.encode(x.view(-1, 64))
        deviation = torch.exp(0.5 * log_variance)
        return self.decode(mean + torch.randn_like(deviation) * deviation), mean, log_variance

    def codes(self, x):
        return self.encode(x.flatten(1))[0]


@network(12)
class VaeOfOneLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 6))
        self.decoder = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 12))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=-1)
        if not self.training:
            return self.decoder(mean), mean
        return self.decoder(
            Variable(mean.data.new(mean.size()).normal_())
            .mul(log_variance.mul(0.5).exp_())
            .add_(mean)
        ), mean

    def codes(self, x):
        return self.encoder(x)[:, :3]


@network(1, 8, 8)
class ConvolutionalVae(nn.Module):
    """Its heads are convolutions, and one gives log deviations."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.a, self.b = nn.Conv2d(8, 2, 3, 2, 1), nn.Conv2d(8, 2, 3, 2, 1)
        self.generator = nn.ConvTranspose2d(2, 1, 4, 4)

    def forward(self, x):
        hidden = self.trunk(x)
        posterior = torch.distributions.Normal(self.b(hidden), self.a(hidden).exp())
        return self.generator(posterior.rsample())

    def codes(self, x):
        return self.b(self.trunk(x))


VARIATIONAL = {"Vae", "VaeOfOneLayer", "ConvolutionalVae"}
