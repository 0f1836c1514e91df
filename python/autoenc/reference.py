"""The same fit in plain PyTorch, to compare autoenc with.

    python -m autoenc.reference DATA --config MODEL/config.yaml --out DIR [--compare MODEL]

It shares no code with autoenc, so this file also runs alone. It reads the same settings, and takes
a CSV file, an .npy file, an IDX file, `mnist` or `mnist:test`. Where a setting is `auto`, give it
the config.yaml of a fit, in which each has become a value. That fit's folder also tells it a
table's categories, and what fills the gaps. It refuses by name the settings that it cannot follow.

From the top, the file has the settings, the readers, the preprocessing, the noise, the layers, the
network, the objective and the training loop. `fit` ties them together.
"""

import argparse
import copy
import csv
import gzip
import io
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Settings: TypeAlias = dict[str, Any]
# In a state dict, a key with a dot belongs to a layer, and any other to the preprocessing.
State: TypeAlias = dict[str, Tensor]
# The shape of one row, without the batch.
Shape: TypeAlias = tuple[int, ...]
# One item of `model.encoder` or `model.decoder`: a name, or a name with its arguments.
Entry: TypeAlias = str | dict[str, Any]

# ---- Settings

# The recipe `plain`.
DEFAULTS: Settings = {
    "seed": 0,
    "method": "autoencoder",
    "data.scale": "none",
    "data.validation": 0,
    "model.encoder": [],
    "model.decoder": [],
    "model.architecture": "dense",
    "model.hidden": [],
    "model.activation": "relu",
    "model.code_activation": "linear",
    "model.output": "linear",
    "model.init": "pytorch",
    "model.tied": False,
    "model.bias": True,
    "model.kernel": 4,
    "model.stride": 2,
    "objective.loss": "squared",
    "objective.binarize": False,
    "objective.noise": "none",
    "objective.l1": 0.0,
    "objective.kl": 0.0,
    "objective.sparsity": 0.05,
    "objective.contraction": 0.0,
    "objective.latent": "plain",
    "train.optimizer": "adam",
    "train.lr": 1e-3,
    "train.weight_decay": 0.0,
    "train.momentum": 0.0,
    "train.schedule": "constant",
    "train.warmup": 0.0,
    "train.batch_size": 100,
    "train.epochs": None,
    "train.steps": None,
    "train.patience": None,
    "verdict.holdout": 0,
}

# For these keys, the script has only some of autoenc's values.
SUPPORTED: dict[str, list[Any]] = {
    "objective.latent": ["plain", "variational"],
    "objective.shift": [0],
    "objective.neighborhood": [0],
    "train.optimizer": ["adam", "adamw", "sgd"],
    "train.precision": ["f32"],
}


def read_settings(config: Path | None, assignments: Iterable[str] = ()) -> Settings:
    """One flat mapping, with keys such as `train.lr`."""
    given: Settings = {}
    for key, value in ((yaml.safe_load(config.read_text()) if config else None) or {}).items():
        nested = value if isinstance(value, dict) else {"": value}
        given |= {f"{key}.{name}".rstrip("."): inner for name, inner in nested.items()}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        given[key] = yaml.safe_load(text)
    return DEFAULTS | given


def required(settings: Settings, key: str) -> Any:
    """The value of a key that has no default here."""
    if settings.get(key, "auto") == "auto":
        raise SystemExit(f"error: {key} needs a value; use the config.yaml of a fit")
    return settings[key]


def check_supported(settings: Settings, has_start: bool) -> None:
    if settings["method"] != "autoencoder" or settings.get("base", "plain") != "plain":
        raise SystemExit("error: give the config.yaml of a fit with the method autoencoder")
    for key in DEFAULTS:
        required(settings, key)
    for key, values in SUPPORTED.items():
        if settings.get(key, values[0]) not in values:
            choices = ", ".join(map(str, values))
            raise SystemExit(f"error: {key} is {settings[key]}; this script has only {choices}")
    if settings.get("data.window") not in (None, "auto"):
        raise SystemExit("error: data.window is set; give this script the windows as an array")
    if settings["data.validation"] or settings["verdict.holdout"]:
        for key in ("data.group", "data.ordered"):
            if settings.get(key, "auto") not in ("auto", "none", False):
                reason = "this script splits only unrelated rows"
                raise SystemExit(f"error: {key} is {settings[key]}; {reason}")
    if has_start:
        return
    if settings.get("from"):
        raise SystemExit("error: from is set; give that model as --start")
    is_one_linear_layer = not settings["model.encoder"] and not settings["model.tied"]
    own_starts = ["pytorch", "pca-unscaled"] if is_one_linear_layer else ["pytorch"]
    if settings["model.init"] not in own_starts:
        advice = "fit it with --set train.epochs=0, and give that model as --start"
        raise SystemExit(f"error: model.init is {settings['model.init']}; {advice}")


# ---- Readers

# Columns that are no features, unless `data.keep` names them. pandas' index has the empty name.
NOT_FEATURES = {"", "id", "index", "label", "labels", "class", "target", "species", "diagnosis"}

# The words that a column of numbers may hold. NaN is a missing cell.
MISSING = [
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "null",
    "none",
    "<na>",
    "#n/a",
    "?",
    "-",
    "--",
    ".",
    "..",
]
NUMBER_WORDS = {"false": 0.0, "true": 1.0} | dict.fromkeys(MISSING, math.nan)


def read_rows(source: str, settings: Settings = DEFAULTS, model: Path | None = None) -> Tensor:
    """Gives flat rows."""
    return read_shaped_rows(source, settings, model).flatten(1)


def read_shaped_rows(source: str, settings: Settings, model: Path | None) -> Tensor:
    """IDX pixels are divided by 255. The folder `model` describes a table's columns."""
    if prefix := {"mnist": "train", "mnist:test": "t10k"}.get(source):
        cache = Path(os.environ.get("AUTOENC_DATA") or Path.home() / ".cache/autoenc")
        source = str(cache / f"mnist/{prefix}-images-idx3-ubyte.gz")
    raw = Path(source).read_bytes()
    raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    if raw.startswith(b"\x93NUMPY"):
        array = np.load(io.BytesIO(raw))
        return torch.from_numpy(array.astype(np.result_type(array, np.float32)))
    if raw.startswith(b"\0\0\x08"):
        axes = raw[3]
        shape = np.frombuffer(raw, ">u4", count=axes, offset=4).tolist()
        pixels = torch.from_numpy(np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).copy())
        return pixels.reshape(shape).float().div_(255)
    try:
        return read_table(raw.decode("utf-8-sig"), settings, model)
    except (ValueError, csv.Error) as error:
        kinds = "CSV, .npy, or IDX of bytes"
        raise SystemExit(f"error: this script cannot read {source} as {kinds}: {error}") from None


def read_table(text: str, settings: Settings, model: Path | None) -> Tensor:
    """A category becomes the index of its level, and a missing cell becomes NaN."""
    separator = max(",;\t", key=text.partition("\n")[0].count)
    lines = [line for line in csv.reader(io.StringIO(text), delimiter=separator) if line]
    if len(lines) < 2 or any(len(line) != len(lines[0]) for line in lines):
        raise ValueError("it needs several rows, all of one length")
    schema = json.loads((model / "model.json").read_text())["data"] if model else {}
    if "framing" in schema:
        raise ValueError("the model cuts it into windows, by data.window")
    header = [cell.strip() for cell in lines[0]]
    if schema.get("named") or is_header(header, settings, schema):
        names = feature_names(header, settings, schema)
        lines = lines[1:]
    else:
        header = [f"column_{at + 1}" for at in range(len(header))]
        names = [column["name"] for column in schema.get("columns", [])] or header
    if absent := [name for name in names if name not in header]:
        raise ValueError(f"it lacks the columns {absent}")
    levels = {column["name"]: column.get("levels") for column in schema.get("columns", [])}

    def read_cell(line: list[str], name: str, at: int) -> float:
        cell = line[at].strip()
        if cell.lower() in schema.get("markers", []):
            return math.nan
        if levels.get(name):
            return level_index(cell, levels[name])
        if cell.lower() in NUMBER_WORDS:
            return NUMBER_WORDS[cell.lower()]
        digits = cell.replace(",", ".") if schema.get("decimal") == "comma" else cell
        if not is_number(digits):
            raise ValueError(f"column {at + 1} has the cell {cell!r}; see data.drop")
        return float(digits)

    columns = [(name, header.index(name)) for name in names]
    cells = [[read_cell(line, name, at) for name, at in columns] for line in lines]
    return torch.tensor(cells, dtype=torch.float64)


def level_index(cell: str, levels: list[str]) -> float:
    """An empty cell is missing, and a level that the model has not kept is -1."""
    if not cell:
        return math.nan
    if cell in levels:
        return levels.index(cell)
    for index, level in enumerate(levels):
        is_same_word = cell.lower().rstrip(".").split() == level.lower().rstrip(".").split()
        is_same_number = is_number(cell) and is_number(level) and float(cell) == float(level)
        if is_same_word or is_same_number:
            return index
    return -1


def is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False


def is_header(cells: list[str], settings: Settings, schema: dict[str, Any] | None = None) -> bool:
    """A header has a word in it, or counts the columns as pandas does."""
    told = settings.get("data.header")
    if isinstance(told, bool):
        return told
    if cells == [str(at) for at in range(len(cells))]:
        return True
    if schema and len(schema["layout"]) == len(cells):
        # The model knows best, since a first row may hold a category or a gap.
        return bool(schema["layout"][0] != "column_1")
    return not all(map(is_number, cells))


def feature_names(header: list[str], settings: Settings, schema: dict[str, Any]) -> list[str]:
    """Those of the model if there is one, since autoenc knows more kinds of ids than this does."""
    if schema.get("named"):
        return [column["name"] for column in schema["columns"]]
    left_out = [*settings.get("data.drop", []), settings.get("data.id"), settings.get("data.label")]
    kept = settings.get("data.keep", [])
    return [
        name
        for name in header
        if name in kept or (name not in left_out and name.lower() not in NOT_FEATURES)
    ]


# ---- Preprocessing


def split(rows: Tensor, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """A whole number takes the last rows; a fraction is drawn from a stream of its own."""
    if isinstance(share, int):
        return rows[: len(rows) - share], rows[len(rows) - share :]
    kept = len(rows) - max(math.floor(share * len(rows) + 0.5), share > 0)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed ^ 0x9E3779B9))
    return rows[order[:kept].sort().values], rows[order[kept:].sort().values]


def scaling(train: Tensor, kind: str) -> dict[str, Tensor]:
    if kind == "none":
        return {}
    mean = train.double().mean(0)
    deviation = train.double().std(0, correction=0)
    shift, scale = {
        "center": (mean, torch.ones_like(mean)),
        "shared": (mean, deviation.square().mean().sqrt().expand_as(mean)),
        "standard": (mean, deviation),
        "minmax": (train.amin(0), train.amax(0) - train.amin(0)),
    }[kind]
    return {"shift": shift.to(train.dtype), "scale": scale.where(scale > 0, 1.0).to(train.dtype)}


def preprocessing(train: Tensor, settings: Settings, fitted: State) -> State:
    """The constants around the layers. A `fitted` model gives those that are not computed here."""

    def borrowed(keys: list[str], reason: str) -> State:
        if not all(key in fitted for key in keys):
            raise SystemExit(f"error: {reason}; use the config.yaml in the folder of such a fit")
        return {key: fitted[key] for key in keys}

    buffers: State = {key: fitted[key] for key in ("source", "level", "na") if key in fitted}
    has_gaps = bool(to_features(train, buffers).isnan().any())
    if has_gaps or "fill" in fitted:
        buffers |= borrowed(["fill", "fill_axes"], "the rows have missing cells")
    kind = settings["data.scale"]
    if kind != "none" and (kind == "each" or has_gaps or "level" in buffers):
        buffers |= borrowed(["shift", "scale"], f"data.scale is {kind}")
    else:
        buffers |= scaling(train, kind)
    if settings["model.output"] == "clamp":
        buffers |= borrowed(["low", "high"], "model.output is clamp")
    return buffers


def to_features(rows: Tensor, buffers: State) -> Tensor:
    """Gives each level of a category a feature of its own, and makes a cell such as -999 NaN."""
    if "level" in buffers:
        cells = rows[:, buffers["source"]]
        is_kept = (buffers["level"] < 0) | cells.isnan()
        rows = cells.where(is_kept, cells == buffers["level"])
    if "na" in buffers:
        is_missing = (rows[:, :, None].float() == buffers["na"].float()).any(2)
        rows = rows.masked_fill(is_missing, math.nan)
    return rows


def scaled(features: Tensor, buffers: State) -> Tensor:
    """From the data's units to the network's."""
    if "shift" in buffers:
        features = (features - buffers["shift"]) / buffers["scale"]
    return features.float()


def common_scale(buffers: State) -> float | None:
    """Where all features share a scale, errors and noise levels are in the data's units."""
    scales = buffers.get("scale", torch.ones(1)).unique()
    return scales.item() if len(scales) == 1 else None


def filled(x: Tensor, buffers: State) -> Tensor:
    """Each gap starts at its feature's mean, and is then projected on the principal axes."""
    gaps = x.isnan()
    if not gaps.any():
        return x
    mean = buffers["fill"]
    axes = buffers["fill_axes"]
    centred = (x - mean).masked_fill(gaps, 0)
    for _ in range(16):
        centred = torch.where(gaps, centred @ axes @ axes.T, centred)
    return torch.where(gaps, centred + mean, x)


# ---- Noise

# Each purpose has a stream of its own.
CORRUPTION = 0
BINARIZATION = 1
SAMPLING = 2
DROPOUT = 7


@dataclass(frozen=True)
class Noise:
    """autoenc's noise, which is a pure function of the seed, the purpose, the step and the row.

    It takes nothing from PyTorch's generator, so it leaves the order of the batches alone.
    """

    key: int
    # The place in the data set of each row of the batch.
    rows: list[int]

    def child(self, index: int) -> "Noise":
        return replace(self, key=child_key(self.key, index))

    def uniform(self, width: int) -> Tensor:
        """`[rows, width]` values between 0 and 1."""
        return uniform_values([child_key(self.key, row) for row in self.rows], width).float()

    def normal(self, width: int) -> Tensor:
        """`[rows, width]` standard normal values, by the method of Box and Muller."""
        first = uniform_values([child_key(self.key, row, 0) for row in self.rows], width)
        second = uniform_values([child_key(self.key, row, 1) for row in self.rows], width)
        return ((-2 * first.log()).sqrt() * (math.tau * second).sin()).float()


def child_key(key: int, *indices: int) -> int:
    """Takes one step of SplitMix64 for each index."""
    for index in indices:
        key = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def uniform_values(keys: list[int], width: int) -> Tensor:
    """Mixes each key with each column, by two rounds of MurmurHash3's finaliser."""

    def scramble(bits: Any) -> Any:
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        return bits ^ bits >> 16

    low = np.array([key % 2**32 for key in keys], np.uint32)[:, None]
    high = np.array([key >> 32 for key in keys], np.uint32)[:, None]
    bits = scramble(scramble(low + np.arange(width, dtype=np.uint32)) ^ high)
    return torch.from_numpy(((bits >> 9) + 0.5) / 2**23)


# ---- Layers that torch.nn lacks, or has in another form


class Dropout(nn.Module):
    """PyTorch's dropout with autoenc's masks. The objective sets `noise` before each step."""

    def __init__(self, p: float = 0.5, whole_channels: bool = False) -> None:
        super().__init__()
        self.p = p
        self.whole_channels = whole_channels
        self.noise: Noise | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.noise is None:
            return x
        shape = x.shape[:2] + (1,) * (x.ndim - 2) if self.whole_channels else x.shape
        is_kept = self.noise.uniform(math.prod(shape[1:])) > self.p
        return torch.where(is_kept.view(shape), x / (1 - self.p), 0)


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """PyTorch stops at a batch with one value a channel. This takes the running statistics."""

    def _check_input_dim(self, input: Tensor) -> None:
        """One class serves for rows, signals and images."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() > self.num_features:
            return super().forward(input)
        statistics = self.running_mean, self.running_var
        return F.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)


class Recurrent(nn.RNNBase):
    """What our LSTM and GRU share: they give the outputs alone, and take autoenc's masks."""

    def add_dropouts(self) -> None:
        self.dropouts = nn.ModuleList(Dropout(self.dropout) for _ in range(self.num_layers - 1))

    def outputs(self, kind: Any, x: Tensor) -> Tensor:
        """`kind` is `nn.LSTM` or `nn.GRU`."""
        if not self.training or not self.dropout:
            outputs: Tensor = kind.forward(self, x)[0]
            return outputs
        # PyTorch would draw its own masks between the layers, so they run one at a time.
        for index in range(self.num_layers):
            if index > 0:
                x = self.dropouts[index - 1](x)
            options = {"bias": self.bias, "bidirectional": self.bidirectional, "batch_first": True}
            layer = kind(x.shape[2], self.hidden_size, device="meta", **options)
            names = [name for name, _ in layer.named_parameters()]
            weights = {name: getattr(self, name.replace("_l0", f"_l{index}")) for name in names}
            x, _ = torch.func.functional_call(layer, weights, x)
        return x


class LSTM(Recurrent, nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self.outputs(nn.LSTM, x)


class GRU(Recurrent, nn.GRU):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self.outputs(nn.GRU, x)


class Tied(nn.Module):
    """The transpose of one of the encoder's layers, with a bias of its own."""

    def __init__(self, source: Any, bias: bool = True, **geometry: Any) -> None:
        super().__init__()
        # In a list the source is no child, so the state dict holds its weight once.
        self.sources = [source]
        self.geometry = geometry
        weight = source.weight
        fan_in = len(weight) if isinstance(source, nn.Linear) else weight[0].numel()
        bound = 1 / math.sqrt(fan_in)
        outputs = weight.shape[1]
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        source = self.sources[0]
        if isinstance(source, nn.Linear):
            return F.linear(x, source.weight.T, self.bias)
        return F.conv_transpose2d(x, source.weight, self.bias, **self.geometry)


class Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x) + self.shortcut(x)
        return total


class Gaussian(nn.Module):
    """Takes means and then log variances, and gives the means. The objective samples instead."""

    def forward(self, x: Tensor) -> Tensor:
        return x.chunk(2, 1)[0]


class FixedAffine(nn.Module):
    """Its constants are in the state dict, and are not trained."""

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.ones(shape))
        self.bias = nn.Buffer(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight + self.bias


class Function(nn.Module):
    """One of `FUNCTIONS`, with its arguments."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.name = name
        self.arguments = arguments

    def forward(self, x: Tensor) -> Tensor:
        return FUNCTIONS[self.name](x, **self.arguments)


def final_states(x: Tensor) -> Tensor:
    """The forward direction ends at the last step, and the backward one at the first."""
    forwards, backwards = x.chunk(2, 2)
    return torch.cat([forwards[:, -1], backwards[:, 0]], 1)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Reshape": lambda x, shape: x.reshape(len(x), *shape),
    "Permute": lambda x, dims: x.permute(dims),
    "LastStep": lambda x: x[:, -1],
    "FinalStates": final_states,
    "Repeat": lambda x, steps: x.unsqueeze(1).expand(-1, steps, -1),
    "Affine": lambda x, scale=1.0, shift=0.0: x * scale + shift,
    "Normalize": lambda x, dim=1, eps=1e-12: F.normalize(x, dim=dim, eps=eps),
    "Sinusoid": torch.sin,
    "Quadratic": torch.square,
}

# ---- From a list of layers to modules

TORCH_NAMES = """
    Linear Conv1d Conv2d ConvTranspose1d ConvTranspose2d LSTM GRU
    BatchNorm1d BatchNorm2d LayerNorm GroupNorm InstanceNorm1d InstanceNorm2d
    Dropout Dropout1d Dropout2d MaxPool1d MaxPool2d AvgPool1d AvgPool2d
    AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveAvgPool1d AdaptiveAvgPool2d
    Upsample UpsamplingNearest2d UpsamplingBilinear2d PixelShuffle
    ZeroPad1d ZeroPad2d ConstantPad1d ConstantPad2d ReflectionPad1d ReflectionPad2d
    ReplicationPad1d ReplicationPad2d CircularPad1d CircularPad2d Flatten Unflatten Identity
    Sigmoid Tanh ReLU ReLU6 LeakyReLU PReLU ELU CELU SELU SiLU GELU Mish Softplus Softsign
    LogSigmoid Hardtanh Hardsigmoid Hardswish Softmax
"""
LAYER_NAMES = [*TORCH_NAMES.split(), *FUNCTIONS, "Residual", "Gaussian", "FixedAffine"]


def parse_entry(entry: Entry) -> tuple[str, dict[str, Any]]:
    """Gives the name as `LAYER_NAMES` spells it, and the arguments that have an effect."""
    given, arguments = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
    bare = given.removeprefix("torch.").removeprefix("nn.").removesuffix("()").replace("_", "")
    name = next((name for name in LAYER_NAMES if name.lower() == bare.lower()), None)
    if name is None:
        raise SystemExit(f"error: this script has no layer {given}")
    if isinstance(arguments, list):
        return name, {"body": arguments}
    return name, {
        # PyYAML takes a number such as 1e-3 for a word.
        key: float(value) if isinstance(value, str) and is_number(value) else value
        for key, value in (arguments or {}).items()
        if value is not None and key not in ("inplace", "device", "dtype")
    }


class Builder:
    """Turns entries into modules, and follows the shape of a row through them."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.features = math.prod(shape)
        # A tied layer finds its source here.
        self.encoder = nn.Sequential()

    def sequence(self, entries: Iterable[Entry]) -> nn.Sequential:
        return nn.Sequential(*[self.layer(entry) for entry in entries])

    def layer(self, entry: Entry) -> nn.Module:
        name, arguments = parse_entry(entry)
        example = torch.zeros(2, *self.shape)
        try:
            module = self.module(name, self.implied_arguments(name) | arguments)
            # In evaluation mode, the example leaves no trace in a batch norm.
            self.shape = tuple(module.eval()(example).shape[1:])
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise SystemExit(f"error: PyTorch refuses the layer {name}: {reason}") from None
        return module.train()

    def implied_arguments(self, name: str) -> dict[str, Any]:
        """Those that PyTorch needs, and that a list may leave out."""
        channels = self.shape[0]
        width = self.shape[-1]
        match name.removesuffix("1d").removesuffix("2d"):
            case "Linear":
                # With no size given, it rebuilds the row.
                whole_row = self.features // math.prod(self.shape[:-1])
                return {"in_features": width, "out_features": whole_row}
            case "Conv" | "ConvTranspose":
                return {"in_channels": channels}
            case "LSTM" | "GRU":
                return {"input_size": width, "batch_first": True}
            case "BatchNorm" | "InstanceNorm":
                return {"num_features": channels}
            case "GroupNorm":
                return {"num_channels": channels}
            case "LayerNorm":
                return {"normalized_shape": width}
            case "ConstantPad":
                return {"value": 0.0}
            case "Softmax" | "Unflatten":
                return {"dim": 1}
        return {}

    def module(self, name: str, arguments: dict[str, Any]) -> nn.Module:
        if "tied_to" in arguments:
            keys = ("bias", "stride", "padding", "output_padding")
            own = {key: arguments[key] for key in keys if key in arguments}
            return Tied(self.encoder[arguments["tied_to"]], **own)
        if name in FUNCTIONS:
            return Function(name, arguments)
        match name:
            case "Residual":
                before = self.shape
                body = self.sequence(arguments["body"])
                self.shape = before
                return Residual(body, self.sequence(arguments.get("shortcut", [])))
            case "Dropout" | "Dropout1d" | "Dropout2d":
                return Dropout(**arguments, whole_channels=name != "Dropout")
            case "BatchNorm1d" | "BatchNorm2d":
                return BatchNorm(**arguments)
            case "LSTM" | "GRU":
                recurrent = LSTM(**arguments) if name == "LSTM" else GRU(**arguments)
                recurrent.add_dropouts()
                return recurrent
            case "Gaussian":
                return Gaussian()
            case "FixedAffine":
                return FixedAffine(**arguments)
        # PyTorch wants a tuple where YAML has a list.
        arguments = {
            key: tuple(it) if isinstance(it, list) else it for key, it in arguments.items()
        }
        module: nn.Module = getattr(nn, name)(**arguments)
        return module


@dataclass(frozen=True)
class Layout:
    """How the first layer sees a row."""

    shape: Shape
    # Whether the data has the channels of an image last, where PyTorch has them first.
    channels_last: bool = False


def image_layout(shape: Shape) -> Layout:
    match shape:
        case (height, width):
            return Layout((1, height, width))
        case (height, width, channels) if channels <= height:
            return Layout((channels, height, width), channels_last=True)
        case (_, _, _):
            return Layout(shape)
        case (size,) if math.isqrt(size) ** 2 == size:
            return Layout((1, math.isqrt(size), math.isqrt(size)))
    raise SystemExit(f"error: rows of the shape {shape} are no images; give model.shape")


def listed_layout(entries: list[Entry], shape: Shape) -> Layout | None:
    """The first layer that cares about a shape decides. Gives `None` if no layer cares."""
    two_axes = (shape[0], math.prod(shape[1:]))
    for name, arguments in map(parse_entry, entries):
        if name == "Residual" and (layout := listed_layout(arguments["body"], shape)):
            return layout
        if name in ("Linear", "Flatten", "Unflatten", "Reshape"):
            return Layout((math.prod(shape),))
        if name in ("LSTM", "GRU"):
            return Layout(two_axes)
        if name == "Permute":
            return Layout(shape if len(shape) <= 3 else two_axes)
        if name.endswith("1d") and name != "BatchNorm1d":
            return Layout((1, *shape) if len(shape) == 1 else two_axes)
        if name.endswith("2d"):
            return image_layout(shape)
    return None


# ---- From the keys that give sizes, such as `model.hidden`, to lists of layers


def activation(name: str) -> list[Entry]:
    """A keyword such as `leaky_relu` is also the name of its layer."""
    return [] if name in ("linear", "clamp") else [name]


def dense_layers(widths: Sequence[int], between: str, last: str) -> list[Entry]:
    """Linear layers with these numbers of outputs."""
    entries: list[Entry] = []
    for count, width in enumerate(widths, start=1):
        entries.append({"Linear": {"out_features": width}})
        entries += activation(last if count == len(widths) else between)
    return entries


def convolutions(shape: Shape, settings: Settings) -> tuple[list[Entry], list[Entry], Shape]:
    """The encoder's convolutions, the decoder's, and the shape between them."""
    down: list[Entry] = []
    up: list[Entry] = []
    sides = np.array(shape[1:])
    channels = [shape[0], *required(settings, "model.channels")]
    for inputs, outputs in pairwise(channels):
        # A side of one pixel is left as it is.
        kernel = np.where(sides == 1, 1, settings["model.kernel"])
        stride = np.where(sides == 1, 1, settings["model.stride"])
        padding = (kernel - 1) // 2
        moves, left_over = np.divmod(sides + 2 * padding - kernel, stride)
        sides = moves + 1
        window = {
            "kernel_size": kernel.tolist(),
            "stride": stride.tolist(),
            "padding": padding.tolist(),
        }
        down.append({"Conv2d": window | {"out_channels": outputs}})
        down += activation(settings["model.activation"])
        mirrored = window | {"out_channels": inputs, "output_padding": left_over.tolist()}
        after = activation(settings["model.activation" if up else "model.output"])
        up = [{"ConvTranspose2d": mirrored}, *after, *up]
    return down, up, (channels[-1], *sides.tolist())


def expand_shorthand(shape: Shape, settings: Settings) -> tuple[Layout, list[Entry], list[Entry]]:
    """The layout, the encoder and the decoder, which mirrors it."""
    dim = required(settings, "model.dim")
    hidden = settings["model.hidden"]
    between = settings["model.activation"]
    at_codes = settings["model.code_activation"]
    output = settings["model.output"]
    is_variational = settings["objective.latent"] == "variational"
    head = 2 * dim if is_variational else dim
    match settings["model.architecture"]:
        case "convolutional":
            layout = image_layout(shape)
            down, up, inner = convolutions(layout.shape, settings)
            encoder = [*down, "Flatten", *dense_layers([*hidden, head], between, at_codes)]
            decoder = dense_layers([*hidden[::-1], math.prod(inner)], between, between)
            decoder += [{"Unflatten": {"unflattened_size": inner}}, *up]
        case "lstm":
            layout = Layout((shape[0], math.prod(shape[1:])))
            steps, width = layout.shape
            lstms: list[Entry] = [{"LSTM": {"hidden_size": size}} for size in hidden]
            encoder = [*lstms, "LastStep", *dense_layers([head], between, at_codes)]
            decoder = [{"Repeat": {"steps": steps}}, *lstms[::-1]]
            decoder += dense_layers([width], between, output)
        case _:
            layout = Layout((math.prod(shape),))
            encoder = dense_layers([*hidden, head], between, at_codes)
            decoder = dense_layers([*hidden[::-1], math.prod(shape)], between, output)

    sources = weighted_layers(encoder)
    mirrors = weighted_layers(decoder)
    if not settings["model.bias"]:
        for arguments in [*sources.values(), *mirrors.values()]:
            arguments["bias"] = False
    if settings["model.tied"]:
        pairs = list(zip(mirrors.values(), reversed(sources), strict=True))
        # A variational encoder's last layer is twice as wide as its mirror image.
        for arguments, place in pairs[1:] if is_variational else pairs:
            arguments["tied_to"] = place
    if is_variational:
        encoder.append("Gaussian")
    return layout, encoder, decoder


def weighted_layers(entries: list[Entry]) -> dict[int, dict[str, Any]]:
    """The arguments of each linear layer and each convolution, by its place in the list."""
    return {
        place: entry[name]
        for place, entry in enumerate(entries)
        for name in ("Linear", "Conv2d", "ConvTranspose2d")
        if isinstance(entry, dict) and name in entry
    }


# ---- The network


class Network(nn.Module):
    """Takes and gives flat rows in the network's units. Its codes are flat too."""

    def __init__(self, features: int | Shape, settings: Settings) -> None:
        """`features` is the length of a row, or its shape."""
        super().__init__()
        settings = DEFAULTS | settings
        shape = (features,) if isinstance(features, int) else tuple(features)
        if settings.get("model.shape", "auto") != "auto":
            shape = tuple(settings["model.shape"])
        encoder = settings["model.encoder"]
        decoder = settings["model.decoder"]
        if encoder:
            layout = listed_layout(encoder, shape) or Layout((math.prod(shape),))
        else:
            layout, encoder, decoder = expand_shorthand(shape, settings)
        self.shape = layout.shape
        self.channels_last = layout.channels_last
        builder = Builder(layout.shape)
        self.encoder = builder.encoder = builder.sequence(encoder)
        self.code_shape = builder.shape
        self.decoder = builder.sequence(decoder)
        self.bounds: tuple[Tensor, Tensor] | None = None

    def arrange(self, x: Tensor) -> Tensor:
        """From flat rows to what the first layer takes."""
        if self.channels_last:
            return x.reshape(-1, *self.shape[1:], self.shape[0]).movedim(-1, 1)
        return x.reshape(-1, *self.shape)

    def unravel(self, y: Tensor) -> Tensor:
        """From what the last layer gives to flat rows."""
        return (y.movedim(1, -1) if self.channels_last else y).flatten(1)

    def encode(self, x: Tensor) -> Tensor:
        codes: Tensor = self.encoder(self.arrange(x))
        return codes.flatten(1)

    def decode(self, codes: Tensor) -> Tensor:
        y = self.unravel(self.decoder(codes.reshape(-1, *self.code_shape)))
        # The value is clamped, and the gradient passes straight through.
        return y.detach().clamp(*self.bounds) + (y - y.detach()) if self.bounds else y

    def logits(self, codes: Tensor) -> Tensor:
        """What `decode` gives without its last sigmoid, which only a reshaping may follow."""
        layers = list(self.decoder)
        sigmoids = [layer for layer in layers if isinstance(layer, nn.Sigmoid)]
        if not sigmoids:
            raise SystemExit("error: objective.loss is cross-entropy, which needs a sigmoid output")
        layers.remove(sigmoids[-1])
        return self.unravel(nn.Sequential(*layers)(codes.reshape(-1, *self.code_shape)))

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the log variances of a variational encoder."""
        mean, log_variance = self.encoder[:-1](self.arrange(x)).flatten(1).chunk(2, 1)
        return mean, log_variance

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))

    def loss(self, x: Tensor) -> Tensor:
        """The squared error, summed over a row and averaged over rows."""
        return F.mse_loss(self(x), x, reduction="sum") / len(x)

    def weights(self) -> State:
        """A copy of the state dict as autoenc has it, without a batch norm's count of batches."""
        state = copy.deepcopy(self.state_dict())
        return {key: it for key, it in state.items() if not key.endswith("num_batches_tracked")}

    def load_weights(self, state: State) -> None:
        """The inverse of `weights`. It passes over the preprocessing."""
        self.load_state_dict({key: value for key, value in state.items() if "." in key})

    def start_from_pca(self, train: Tensor, dim: int) -> None:
        """The paper's `pca-unscaled`."""
        mean = train.double().mean(0)
        axes = torch.linalg.eigh(torch.cov(train.double().T)).eigenvectors.flip(1)[:, :dim].T
        axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
        values = [axes, -axes @ mean, axes.T, mean]
        self.load_state_dict(dict(zip(self.state_dict(), values, strict=True)))


# ---- The objective


class Objective:
    """All that training minimises. Each term is summed over a row, and averaged over rows."""

    def __init__(self, network: Network, settings: Settings, buffers: State, train: Tensor) -> None:
        """`train` has the features of the training rows, in the data's units."""
        self.network = network
        self.settings = settings
        self.buffers = buffers
        self.unit = common_scale(buffers) or 1.0
        self.is_variational = isinstance(network.encoder[-1], Gaussian)
        self.dropouts = [it for it in network.modules() if isinstance(it, Dropout) and it.p > 0]
        if settings["objective.noise"] in ("masking", "salt-and-pepper"):
            self.replacements = [scaled(row, buffers) for row in self.corrupt_values(train)]

    def amount(self, name: str) -> float:
        return float(required(self.settings, f"objective.{name}"))

    def is_plain(self) -> bool:
        """Whether it is the squared error and nothing else."""
        has_penalty = any(self.amount(name) for name in ("l1", "kl", "contraction"))
        has_noise = self.is_variational or self.settings["objective.noise"] != "none"
        return self.settings["objective.loss"] == "squared" and not has_penalty and not has_noise

    def error(self, x: Tensor) -> Tensor:
        """The squared error, with no noise and no penalties."""
        cells = (self.network(filled(x, self.buffers)) - x).square()
        error: Tensor = cells.masked_fill(x.isnan(), 0).sum() / len(x)
        return error

    def loss(self, x: Tensor, rows: Tensor, draw: int) -> Tensor:
        """`rows` are the places of `x` in the data. `draw` is the step from 1, or 0 to evaluate."""

        def noise(purpose: int) -> Noise:
            return Noise(child_key(0, self.settings["seed"], purpose, draw), rows.tolist())

        for index, dropout in enumerate(self.dropouts):
            dropout.noise = noise(DROPOUT).child(index)
        if self.settings["objective.binarize"]:
            x = x.where(x.isnan(), x > noise(BINARIZATION).uniform(x.shape[1]))
        seen = filled(x, self.buffers)
        if self.settings["objective.noise"] != "none":
            seen = self.corrupted(seen, noise(CORRUPTION))
        seen = seen.detach().requires_grad_(self.amount("contraction") > 0)

        if self.is_variational:
            mean, log_variance = self.network.posterior(seen)
            divergence = (mean.square() + log_variance.expm1() - log_variance).sum(1).mean() / 2
            penalty = self.penalty(seen, mean) + self.amount("prior_weight") * divergence
            codes = mean + (log_variance / 2).exp() * noise(SAMPLING).normal(mean.shape[1])
        else:
            codes = self.network.encode(seen)
            penalty = self.penalty(seen, codes)
        cells = self.cell_losses(codes, x.nan_to_num())
        return cells.masked_fill(x.isnan(), 0).sum() / len(x) + penalty

    def cell_losses(self, codes: Tensor, target: Tensor) -> Tensor:
        kind = self.settings["objective.loss"]
        if kind == "cross-entropy":
            logits = self.network.logits(codes)
            return F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        squares = F.mse_loss(self.network.decode(codes), target, reduction="none")
        if kind == "correntropy":
            ceiling = 2 * (self.amount("bandwidth") / self.unit) ** 2
            return torch.expm1(-squares / ceiling).mul(-ceiling)
        return squares

    def penalty(self, seen: Tensor, codes: Tensor) -> Tensor:
        """The terms that make the codes sparse, or slow to change with the input."""
        total = torch.zeros(())
        if weight := self.amount("l1"):
            total = total + weight * codes.abs().sum(1).mean()
        if weight := self.amount("kl"):
            wanted = torch.distributions.Bernoulli(self.amount("sparsity"))
            found = torch.distributions.Bernoulli(codes.mean(0).clamp(1e-6, 1 - 1e-6))
            total = total + weight * torch.distributions.kl_divergence(wanted, found).sum()
        if weight := self.amount("contraction"):
            for code in codes.sum(0):
                (slopes,) = torch.autograd.grad(code, seen, create_graph=True)
                total = total + weight * slopes.square().sum() / len(seen)
        return total

    def corrupted(self, x: Tensor, noise: Noise) -> Tensor:
        level = self.amount("noise_level")
        if self.settings["objective.noise"] == "gaussian":
            return x + level / self.unit * noise.normal(x.shape[1])
        chance = noise.uniform(x.shape[1])
        low, high = self.replacements
        return x.where(chance > level, high.where(chance > level / 2, low))

    def corrupt_values(self, train: Tensor) -> list[Tensor]:
        """The two values that a corrupted cell of each feature may take, in the data's units."""
        low = train.nan_to_num(math.inf).amin(0)
        high = train.nan_to_num(-math.inf).amax(0)
        if common_scale(self.buffers) and "level" not in self.buffers:
            low = low.min().expand_as(low)
            high = high.max().expand_as(high)
        if self.settings["objective.noise"] == "salt-and-pepper":
            return [low, high]
        # A mask is zero, unless zero would be an outlier in a scaled column.
        takes_zero = ((low <= 0) & (high >= 0)) | ("shift" not in self.buffers)
        return [train.nanmean(0).masked_fill(takes_zero, 0)] * 2


# ---- Training

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1.0 - done,
    "cosine": lambda done: 0.5 + 0.5 * math.cos(math.pi * done),
}


def make_optimizer(network: nn.Module, settings: Settings, **extra: Any) -> torch.optim.Optimizer:
    lr = float(settings["train.lr"])
    decay = float(settings["train.weight_decay"])
    name = settings["train.optimizer"]
    kind: Any = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    extra |= {"momentum": settings["train.momentum"]} if name == "sgd" else {}
    optimizer: torch.optim.Optimizer = kind(network.parameters(), lr, weight_decay=decay, **extra)
    return optimizer


@dataclass
class Result:
    state: State
    history: list[dict[str, float]]


def fit(
    rows: Tensor, settings: Settings, start: State | None = None, fitted: State | None = None
) -> Result:
    """`rows` are as `read_shaped_rows` gives them, or flat.

    Two state dicts of autoenc's may supply what this script does not compute. `start` is that of
    an untrained model, which gives the initial weights and the preprocessing. `fitted` is that of
    any model with these settings, which gives only the preprocessing.
    """
    check_supported(settings, start is not None)
    shape = tuple(rows.shape[1:])
    rows = rows.flatten(1)
    train, validation = split(
        torch.arange(len(rows)), settings["data.validation"], settings["seed"]
    )
    train, _ = split(train, settings["verdict.holdout"], settings["seed"] + 2)
    if start:
        buffers = {key: value for key, value in start.items() if "." not in key}
    else:
        buffers = preprocessing(rows[train], settings, fitted or {})
    features = to_features(rows, buffers)
    if "fill" not in buffers and features.isnan().any():
        raise SystemExit("error: the rows have missing cells, and no model says what fills them")
    x = scaled(features, buffers)

    torch.manual_seed(settings["seed"])
    network = Network(x.shape[1] if "level" in buffers else shape, settings)
    network.bounds = (buffers["low"], buffers["high"]) if "low" in buffers else None
    if start:
        network.load_weights(start)
    elif settings["model.init"] == "pca-unscaled":
        network.start_from_pca(x[train], settings["model.dim"])
    objective = Objective(network, settings, buffers, features[train])
    result = run_epochs(objective, x, train, validation, settings)
    return Result(buffers | result.state, result.history)


def total_steps(settings: Settings, steps_per_epoch: int) -> int:
    """`train.epochs` overrides `train.steps`, and with neither there are ten epochs."""
    if settings["train.epochs"] is not None:
        return int(settings["train.epochs"] * steps_per_epoch)
    return int(settings["train.steps"] or 10 * steps_per_epoch)


def run_epochs(
    objective: Objective, x: Tensor, train: Tensor, validation: Tensor, settings: Settings
) -> Result:
    """`train` and `validation` are places among the rows of `x`."""
    network = objective.network
    loader = DataLoader(TensorDataset(x[train], train), settings["train.batch_size"], shuffle=True)
    total = total_steps(settings, steps_per_epoch=len(loader))
    optimizer = make_optimizer(network, settings)
    lr = float(settings["train.lr"])
    warmup = settings["train.warmup"] * total
    decay = SCHEDULES[settings["train.schedule"]]
    error_unit = objective.unit**2
    # Cross-entropy is in nats, whatever the scaling.
    loss_unit = 1.0 if settings["objective.loss"] == "cross-entropy" else error_unit
    # This column of the history chooses the epoch that is kept.
    monitored = "validation_error" if objective.is_plain() else "validation_loss"

    def mean_loss(rows: Tensor) -> float:
        # No loader here: even one that does not shuffle draws from the generator.
        network.eval()
        with torch.set_grad_enabled(objective.amount("contraction") > 0):
            return objective.loss(x[rows], rows, draw=0).item()

    @torch.no_grad()
    def record(epoch: int, loss: float, seconds: float) -> dict[str, float]:
        network.eval()
        error = objective.error(x[validation]).item() if len(validation) else math.nan
        row = {
            "epoch": epoch,
            "train_loss": loss * loss_unit,
            "validation_error": error * error_unit,
            "seconds": seconds,
        }
        if len(validation) and not objective.is_plain():
            row["validation_loss"] = mean_loss(validation) * loss_unit
        return row

    history = [record(0, mean_loss(train), 0.0)]
    best = 0
    kept = network.weights()
    step = 0
    while step < total:
        network.train()
        clock = time.perf_counter()
        summed = 0.0
        seen = 0
        for batch, rows in loader:
            rise = min(1.0, (step + 1) / warmup) if warmup else 1.0
            optimizer.param_groups[0]["lr"] = lr * rise * decay(step / total)
            optimizer.zero_grad()
            loss = objective.loss(batch, rows, draw=step + 1)
            loss.backward()
            optimizer.step()
            summed += loss.item() * len(batch)
            seen += len(batch)
            step += 1
            if step == total:
                break
        epoch = len(history)
        history.append(record(epoch, summed / seen, time.perf_counter() - clock))
        if not len(validation) or history[epoch][monitored] < history[best][monitored]:
            best = epoch
            kept = network.weights()
        elif epoch - best >= (settings["train.patience"] or math.inf):
            break
    return Result(kept, history)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--dim", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--start", type=Path, metavar="MODEL", help="an untrained autoenc model")
    parser.add_argument("--compare", type=Path, metavar="MODEL", help="print weight differences")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        raise SystemExit(f"error: {args.out} is not empty")

    flags = {"model.dim": args.dim, "seed": args.seed}
    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    start = load_file(args.start / "weights.safetensors") if args.start else None
    settings = read_settings(args.config, given + args.set)
    folders = [args.start, args.compare, args.config and args.config.parent]
    model = next((it for it in folders if it and (it / "model.json").exists()), None)
    fitted = load_file(model / "weights.safetensors") if model else None
    result = fit(read_shaped_rows(args.data, settings, model), settings, start, fitted)
    args.out.mkdir(parents=True, exist_ok=True)
    save_file(result.state, args.out / "weights.safetensors")
    with (args.out / "history.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(result.history[0]))
        writer.writeheader()
        writer.writerows(result.history)
    print(", ".join(f"{key} {value:.6g}" for key, value in result.history[-1].items()))
    if args.compare:
        theirs = load_file(args.compare / "weights.safetensors")
        for key in (key for key in result.state if "." in key):
            print(
                f"{key:20} differs by at most {(result.state[key] - theirs[key]).abs().max():.1e}"
            )


if __name__ == "__main__":
    main()
