"""Draws random lists of layers. PyTorch alone decides which of them make sense."""

import copy
import functools
import math
import random
import warnings
from dataclasses import dataclass

import torch
from autoenc import reference

ROWS = 12
MOST_VALUES = 400
ACTIVATIONS = """
    Identity Sigmoid Tanh ReLU ReLU6 LeakyReLU PReLU ELU CELU SELU SiLU GELU Mish Softplus Softsign
    LogSigmoid Hardtanh Hardsigmoid Hardswish Softmax Affine FixedAffine Normalize Sinusoid
    Quadratic
""".split()  # noqa: SIM905
# Our own kernels have these.
PLAIN_ACTIVATIONS = ["Sigmoid", "Tanh", "ReLU", "LeakyReLU", "ELU", "SiLU", "GELU", "Sinusoid"]
# Each of these has a 1d and a 2d form.
STEMS = """
    Conv ConvTranspose BatchNorm InstanceNorm Dropout MaxPool AvgPool AdaptiveMaxPool
    AdaptiveAvgPool ZeroPad ConstantPad ReflectionPad ReplicationPad CircularPad
""".split()  # noqa: SIM905
FOR_ANY_SHAPE = ["Linear", "LayerNorm", "GroupNorm", "Dropout", "Residual", "Residual"]
IMAGE_RESIZERS = ["Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d", "PixelShuffle"]
# By the number of axes that a row has.
NAMES = {
    1: [*FOR_ANY_SHAPE, "Linear", "BatchNorm1d", "ConstantPad1d"],
    2: [*FOR_ANY_SHAPE, *(f"{it}1d" for it in STEMS), "Conv1d", "Upsample", "Permute"],
    3: [*FOR_ANY_SHAPE, *(f"{it}2d" for it in STEMS), "Conv2d", *IMAGE_RESIZERS, "Permute"],
}
KINDS = ["dense", "signal", "image", "sequence", "image", "kernels", "signal", "folded", "mixed"]


@dataclass
class Case:
    kind: str
    rows: torch.Tensor
    settings: dict

    def network(self):
        """With PyTorch's initial weights."""
        torch.manual_seed(self.settings["seed"])
        return reference.Network(self.rows.shape[1:], self.settings)

    def gradients(self, network):
        """Those of the first step, on all the rows. It moves the running statistics too."""
        x = self.rows.flatten(1).to(next(network.parameters()).dtype)
        objective = reference.Objective(network.train(), reference.DEFAULTS | self.settings, {}, x)
        network.zero_grad()
        objective.loss(x, torch.arange(len(x)), draw=1).backward()
        return {key: parameter.grad for key, parameter in network.named_parameters()}

    def names(self):
        return set(names_in(self.settings["model.encoder"] + self.settings["model.decoder"]))

    def is_stable(self):
        """Whether PyTorch agrees with itself in 64 bits. A norm of equal values would not."""
        single = self.network()
        double = copy.deepcopy(single).double()
        found, wanted = self.gradients(single), self.gradients(double)
        largest = max(it.abs().max() for it in wanted.values())
        reaches_encoder = next(iter(wanted.values())).abs().max() > 1e-3 * largest
        error = max((found[key] - wanted[key]).abs().max() for key in wanted)
        return bool(reaches_encoder and error < 2e-6 * largest and largest < 1e3)


def names_in(entries):
    for name, arguments in map(reference.parse_entry, entries):
        yield name
        yield from names_in(arguments.get("body", []) + arguments.get("shortcut", []))


@functools.cache
def random_case(seed):
    generator = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                case = Drawing(generator).case(kind, seed)
                if case.is_stable():
                    return case
        except Misfit:
            continue


class Misfit(Exception):
    """A layer that was drawn cannot follow those before it."""


class Drawing:
    """A list of layers as it grows, and the shape of a row after them."""

    def __init__(self, generator, shape=(), depth=0):
        self.generator = generator
        self.pick = generator.choice
        self.between = generator.randint
        self.shape = shape
        self.depth = depth
        self.entries = []

    def chance(self, probability=0.5):
        return self.generator.random() < probability

    def add(self, name, **arguments):
        entry = {name: arguments} if arguments else name
        builder = reference.Builder(self.shape)
        try:
            builder.layer(entry)
        except SystemExit:
            raise Misfit from None
        if not 2 <= math.prod(builder.shape) <= MOST_VALUES:
            raise Misfit
        self.entries.append(entry)
        self.shape = builder.shape

    def add_any(self, names):
        for _ in range(30):
            name = self.pick(names)
            try:
                return self.add(name, **self.arguments(name))
            except Misfit:
                continue
        raise Misfit

    def add_several(self, most):
        for _ in range(self.between(most // 2, most)):
            self.add_any(ACTIVATIONS if self.chance(0.35) else NAMES[len(self.shape)])

    def add_plain_activation(self):
        if self.chance(0.3):
            self.add_any(["LeakyReLU"])
        else:
            self.add(self.pick(PLAIN_ACTIVATIONS))

    def some(self, **arguments):
        """Each is left at its default now and then."""
        return {key: value for key, value in arguments.items() if self.chance(0.6)}

    def sides(self, low, high):
        """One number for all sides of an image or a signal, or a number for each."""
        each = [self.between(low, high) for _ in self.shape[1:]]
        return each if self.chance() else self.between(low, high)

    def divisor(self, number):
        return self.pick([it for it in range(1, number + 1) if number % it == 0])

    def arguments(self, name):
        some, pick, between, shape = self.some, self.pick, self.between, self.shape
        rank = len(shape)
        eps = pick([1e-5, 1e-3, 0.1])
        axis = pick([*range(1, rank + 1), -1])
        match name.removesuffix("1d").removesuffix("2d"):
            case "Linear":
                return {"out_features": between(3, 19)} | some(bias=self.chance())
            case "Conv" | "ConvTranspose":
                return self.convolution(is_transposed="Transpose" in name)
            case "LSTM" | "GRU":
                layers = between(1, 3)
                dropout = some(dropout=0.3) if layers > 1 else {}
                options = some(bidirectional=self.chance(0.8), bias=self.chance(), batch_first=True)
                return {"hidden_size": between(2, 6), "num_layers": layers} | dropout | options
            case "BatchNorm":
                return some(eps=eps, momentum=pick([0.01, 0.5, 1.0]), affine=self.chance())
            case "InstanceNorm":
                return some(eps=eps, affine=self.chance())
            case "LayerNorm":
                last = list(shape[-between(1, rank) :])
                options = some(elementwise_affine=self.chance(0.7), bias=self.chance())
                return some(normalized_shape=last, eps=eps) | options
            case "GroupNorm":
                groups = self.divisor(shape[0])
                # PyTorch refuses a single row whose groups have one value each.
                groups = 1 if groups == math.prod(shape) else groups
                return {"num_groups": groups} | some(eps=eps, affine=self.chance())
            case "Dropout":
                return some(p=pick([0.0, 0.1, 0.3]), inplace=False)
            case "MaxPool" | "AvgPool":
                window = some(stride=self.sides(1, 3), padding=self.sides(0, 1))
                window |= {"kernel_size": self.sides(1, 3)} | some(ceil_mode=self.chance(0.8))
                if name.startswith("Max"):
                    return window | some(dilation=self.sides(1, 2))
                return window | some(count_include_pad=self.chance())
            case "AdaptiveMaxPool" | "AdaptiveAvgPool":
                return {"output_size": self.sides(1, 7)}
            case "Upsample" | "UpsamplingNearest" | "UpsamplingBilinear":
                by_size = self.chance()
                size = {"size": self.sides(2, 9)} if by_size else {"scale_factor": self.sides(1, 3)}
                if name != "Upsample" or self.chance(0.25):
                    return size
                mode = "linear" if rank == 2 else pick(["bilinear", "bicubic"])
                return size | {"mode": mode} | some(align_corners=self.chance())
            case "PixelShuffle":
                return {"upscale_factor": 2}
            case "ZeroPad" | "ConstantPad" | "ReflectionPad" | "ReplicationPad" | "CircularPad":
                # autoenc refuses to cut off a whole axis, which would leave only the padding.
                may_cut = name.startswith(("Zero", "Constant")) and min(shape[1:] or shape) > 1
                least = -1 if may_cut else 0
                amounts = [between(least, 2) for _ in range(2 if name.endswith("1d") else 4)]
                value = {"value": pick([-0.5, 2.0])} if name.startswith("Constant") else {}
                return {"padding": amounts if self.chance(0.7) else between(1, 2)} | value
            case "Permute":
                return {"dims": [0, *self.generator.sample(range(1, rank + 1), rank)]}
            case "Residual":
                return self.block()
            case "LeakyReLU":
                return some(negative_slope=pick([0.2, 0.5, -0.3, 1.5]))
            case "PReLU":
                return some(num_parameters=shape[0])
            case "ELU" | "CELU":
                return some(alpha=pick([0.5, 2.0]))
            case "GELU":
                return some(approximate=pick(["tanh", "tanh", "none"]))
            case "Softplus":
                return some(beta=pick([0.5, 3.0]), threshold=pick([1.0, 20.0]))
            case "Hardtanh":
                return some(min_val=-0.3, max_val=0.4)
            case "Softmax":
                return some(dim=axis)
            case "Normalize":
                return some(dim=axis, eps=pick([1e-6, 0.5]))
            case "Affine":
                return some(scale=pick([-2.0, 0.5]), shift=pick([-1.0, 0.25]))
            case "FixedAffine":
                return {"shape": [pick([size, size, 1]) for size in shape[-between(1, rank) :]]}
        return {}

    def convolution(self, is_transposed):
        groups = self.divisor(self.shape[0])
        arguments = {"kernel_size": self.sides(1, 4), "groups": groups}
        arguments["out_channels"] = groups * self.between(1, 4)
        arguments |= self.some(bias=self.chance(), dilation=self.sides(1, 2))
        arguments |= self.some(stride=self.sides(1, 3), padding=self.sides(0, 2))
        if is_transposed:
            return arguments | self.some(output_padding=self.sides(0, 1))
        if self.chance(0.3):
            arguments |= {"stride": 1, "padding": self.pick(["same", "same", "valid"])}
        modes = ["zeros", "reflect", "replicate", "circular"]
        return arguments | self.some(padding_mode=self.pick(modes))

    def block(self):
        """The arguments of a `Residual`, whose two branches end in the same shape."""
        if self.depth == 2:
            raise Misfit
        body = Drawing(self.generator, self.shape, self.depth + 1)
        body.add_several(3)
        if self.chance():
            body.bring_to(self.shape)
            return {"body": body.entries}
        shortcut = Drawing(self.generator, self.shape, self.depth + 1)
        shortcut.bring_to(body.shape)
        return {"body": body.entries, "shortcut": shortcut.entries}

    def bring_to(self, shape):
        """Ends with a layer that has weights, in a shape of as many axes as now."""
        if len(shape) == 1:
            return self.add("Linear", out_features=shape[0])
        suffix = f"{len(shape) - 1}d"
        if self.shape[1:] != shape[1:] and self.chance():
            self.add("Upsample", size=list(shape[1:]))
        elif self.shape[1:] != shape[1:]:
            self.add(f"AdaptiveAvgPool{suffix}", output_size=list(shape[1:]))
        self.add(f"Conv{suffix}", out_channels=shape[0], kernel_size=3, padding=1)

    def flatten(self):
        if len(self.shape) == 3 and self.chance(0.3):
            self.add("Flatten", **self.pick([{"start_dim": 2}, {"end_dim": 2}]))
        if self.chance(0.8):
            self.add("Flatten")
        else:
            self.add("Reshape", shape=[-1])

    def unflatten(self, shape):
        self.add("Linear", out_features=math.prod(shape))
        if self.chance():
            self.add("Unflatten", unflattened_size=list(shape), **self.some(dim=1))
        else:
            self.add("Reshape", shape=[-1, *shape[1:]])

    def image_rows(self):
        """The shape of a row in the data, in one of the ways that images come."""
        channels, height, width = self.between(2, 4), self.between(5, 8), self.between(5, 8)
        layouts = [(height, width), (height, width, channels), (channels, height, width)]
        return self.pick([*layouts, (height * height,)])

    def end_encoder(self, head):
        """Gives the encoder's entries. `head` adds a layer of so many outputs."""
        if self.chance(0.3):
            head(2 * self.between(1, 3))
            self.add("Gaussian")
        elif len(self.shape) == 1 or self.chance():
            head(self.between(2, 5))
            if self.chance(0.3):
                self.add(self.pick(PLAIN_ACTIVATIONS))
        encoder, self.entries = self.entries, []
        return encoder

    def linear(self, outputs):
        self.add("Linear", out_features=outputs, **self.some(bias=self.chance(0.7)))

    def case(self, kind, seed):
        makers = {"dense": self.dense, "sequence": self.sequence}
        makers |= {"signal": lambda: self.spatial(1), "image": lambda: self.spatial(2)}
        makers |= {"kernels": lambda: self.plain(False), "folded": lambda: self.plain(True)}
        row_shape, encoder = (makers | {"mixed": self.mixed})[kind]()
        settings = {"seed": seed, "model.encoder": encoder, "model.decoder": self.entries}
        if "Gaussian" in encoder:
            settings["objective.prior_weight"] = 0.7
        rows = torch.randn(ROWS, *row_shape, generator=torch.Generator().manual_seed(seed))
        return Case(kind, rows, settings)

    def dense(self):
        row_shape = self.shape = (self.between(5, 40),)
        self.add_any(["Linear", "BatchNorm1d", "Dropout", "LayerNorm"])
        self.linear(self.between(4, 20))
        self.add_several(7)
        encoder = self.end_encoder(self.linear)
        self.add_several(7)
        self.add("Linear", out_features=row_shape[0])
        # Its size may be left out.
        self.entries[-1] = self.pick([self.entries[-1], "Linear"])
        return row_shape, encoder

    def spatial(self, sides):
        if sides == 2:
            row_shape = self.image_rows()
            layout = reference.image_layout(row_shape)
        else:
            row_shape = self.pick([(), (2,), (3,)]) + (self.between(8, 20),)  # noqa: RUF005
            layout = reference.Layout((1, *row_shape)[-2:])
        self.shape = layout.shape
        self.add_any([f"{stem}{sides}d" for stem in ("Conv", "Conv", "MaxPool", "ReflectionPad")])
        self.add_several(7)
        if self.chance(0.4):
            # The codes are feature maps.
            encoder = self.end_encoder(
                lambda outputs: self.add(f"Conv{sides}d", out_channels=outputs, kernel_size=1)
            )
        else:
            self.flatten()
            encoder = self.end_encoder(self.linear)
            self.unflatten((self.pick([2, 4, 8]), *(self.between(2, 5) for _ in range(sides))))
        self.add_several(7)
        self.bring_to(layout.shape)
        if not layout.channels_last and self.chance(0.3):
            self.flatten()
        return row_shape, encoder

    def sequence(self):
        steps, width = self.shape = (self.between(3, 7), self.between(1, 4))
        row_shape = (steps,) if width == 1 else self.shape
        self.add_any(["LSTM", "GRU"])
        self.add_several(2)
        self.add_any(["LSTM", "GRU"])
        self.add_any(["LastStep", "FinalStates"] if self.shape[1] % 2 == 0 else ["LastStep"])
        encoder = self.end_encoder(self.linear)
        self.add("Repeat", steps=steps)
        self.add_any(["LSTM", "GRU"])
        self.add_any(["LayerNorm", "Dropout", "Tanh"])
        self.add("Linear", out_features=width)
        return row_shape, encoder

    def plain(self, folds):
        """A network that our own kernels take. If it `folds`, they do so only outside training."""

        def follow():
            if folds:
                norm = "BatchNorm1d" if len(self.shape) == 1 else "BatchNorm2d"
                self.add_any([norm, norm, norm, "Affine", "Dropout"])
            self.add_plain_activation()
            if folds and len(self.shape) == 1 and self.chance():
                self.add_any(["BatchNorm1d", "Dropout", "FixedAffine"])

        convolves = self.chance(0.7)
        row_shape = self.image_rows() if convolves else (self.between(5, 70),)
        self.shape = reference.image_layout(row_shape).shape if convolves else row_shape
        mirrors = []
        for _ in range(self.between(1, 2) if convolves else 0):
            before, place = self.shape, len(self.entries)
            window = self.plain_window()
            bias = self.some(bias=self.chance())
            self.add("Conv2d", out_channels=self.between(1, 6), **window, **bias)
            sides = zip(before[1:], *window.values(), strict=True)
            extra = [(side + 2 * padding - size) % stride for side, size, stride, padding in sides]
            mirrors.append((place, window | {"out_channels": before[0], "output_padding": extra}))
            follow()
        inner = self.shape
        if convolves and self.chance(0.3):
            encoder, self.entries = self.entries, []
            if not folds:
                encoder.append("Flatten")
                self.entries.append({"Unflatten": {"unflattened_size": list(inner)}})
        else:
            if convolves:
                self.add("Flatten")
            self.linear(self.between(3, 40))
            follow()
            encoder = self.end_encoder(self.linear)
            self.linear(self.between(3, 40))
            follow()
            self.linear(math.prod(inner))
            if convolves:
                follow()
                self.add("Unflatten", unflattened_size=list(inner))
        for place, arguments in reversed(mirrors):
            self.add("ConvTranspose2d", **arguments, **self.some(bias=self.chance()))
            if self.chance(0.25):
                self.entries[-1]["ConvTranspose2d"]["tied_to"] = place
            if place > 0:
                follow()
        return row_shape, encoder

    def plain_window(self):
        kernel = [self.between(1, 5), self.between(1, 5)]
        return {
            "kernel_size": kernel,
            "stride": [self.between(1, 3), self.between(1, 3)],
            "padding": [self.between(0, size - 1) for size in kernel],
        }

    def mixed(self):
        """The layers that our own kernels have, in any order. They may or may not take it."""

        def convolve(name):
            self.add(name, out_channels=self.between(1, 4), **self.plain_window())

        def add_some():
            for _ in range(self.between(0, 3)):
                if len(self.shape) == 3 and self.chance(0.7):
                    convolve(self.pick(["Conv2d", "ConvTranspose2d"]))
                elif len(self.shape) == 3:
                    self.add("Flatten")
                elif self.chance():
                    self.linear(self.pick([12, 18, 24]))
                else:
                    channels = self.divisor(self.shape[0])
                    height = self.divisor(self.shape[0] // channels)
                    self.add("Unflatten", unflattened_size=[channels, height, -1])
                if self.chance(0.3):
                    self.add_plain_activation()

        def head(outputs):
            if len(self.shape) == 3:
                return self.add("Conv2d", out_channels=outputs, kernel_size=1)
            return self.linear(outputs)

        row_shape = self.image_rows()
        if self.chance(0.7):
            layout = reference.image_layout(row_shape)
            self.shape = layout.shape
            convolve("Conv2d")
        else:
            layout = reference.Layout((math.prod(row_shape),))
            self.shape = layout.shape
            self.linear(24)
        add_some()
        encoder = self.end_encoder(head)
        add_some()
        if len(self.shape) == 3:
            self.add("Flatten")
        self.linear(math.prod(row_shape))
        if layout.channels_last or (len(layout.shape) == 3 and self.chance()):
            self.add("Unflatten", unflattened_size=list(layout.shape))
            if self.chance():
                self.add("Conv2d", out_channels=layout.shape[0], kernel_size=3, padding=1)
        return row_shape, encoder
