"""The same fit in plain PyTorch, to compare autoenc with.

    python -m autoenc.reference DATA --config MODEL/config.yaml --out DIR [--compare MODEL]

It shares no code with autoenc, so this file also runs alone. It reads the same settings, and takes
a CSV file of numbers, an .npy file, an IDX file, `mnist` or `mnist:test`. Where a setting is
`auto`, give it the config.yaml of a fit, in which each has become a value. It ignores settings that
it has no use for, such as `data.group`, and always splits the rows as if they were unrelated.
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
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Settings: TypeAlias = dict[str, Any]

# The recipe `plain`.
DEFAULTS: Settings = {
    "seed": 0,
    "method": "autoencoder",
    "data.scale": "none",
    "data.validation": 0,
    "model.hidden": [],
    "model.activation": "relu",
    "model.code_activation": "linear",
    "model.output": "linear",
    "model.init": "pytorch",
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

# The script trains dense, untied layers under the squared error.
PLAIN_ONLY: Settings = {
    "model.architecture": "dense",
    "model.tied": False,
    "model.bias": True,
    "objective.loss": "squared",
    "objective.noise": "none",
    "objective.l1": 0,
    "objective.kl": 0,
    "objective.contraction": 0,
    "objective.latent": "plain",
    "objective.shift": 0,
    "objective.neighborhood": 0,
    "train.precision": "f32",
}

# Columns that are no features, unless `data.keep` names them. pandas' index has the empty name.
NOT_FEATURES = {"", "id", "index", "label", "labels", "class", "target", "species", "diagnosis"}

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
}

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1.0 - done,
    "cosine": lambda done: 0.5 + 0.5 * math.cos(math.pi * done),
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


def read_rows(source: str, settings: Settings = DEFAULTS, model: Path | None = None) -> Tensor:
    """Gives flat rows. IDX pixels are divided by 255. `model` names a table's columns to take."""
    if prefix := {"mnist": "train", "mnist:test": "t10k"}.get(source):
        cache = Path(os.environ.get("AUTOENC_DATA") or Path.home() / ".cache/autoenc")
        source = str(cache / f"mnist/{prefix}-images-idx3-ubyte.gz")
    raw = Path(source).read_bytes()
    raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    if raw.startswith(b"\x93NUMPY"):
        array = np.load(io.BytesIO(raw))
        return torch.from_numpy(array.astype(np.result_type(array, np.float32))).flatten(1)
    if raw.startswith(b"\0\0\x08"):
        pixels = torch.from_numpy(np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).copy())
        return pixels.reshape(int.from_bytes(raw[4:8]), -1).float().div_(255)
    try:
        return read_table(raw.decode("utf-8-sig"), settings, model)
    except (ValueError, csv.Error) as error:
        kinds = "a CSV file of numbers, .npy, or IDX of bytes"
        raise SystemExit(f"error: {source} is not {kinds}: {error}") from None


def read_table(text: str, settings: Settings, model: Path | None) -> Tensor:
    separator = max(",;\t", key=text.partition("\n")[0].count)
    lines = [line for line in csv.reader(io.StringIO(text), delimiter=separator) if line]
    if len(lines) < 2 or any(len(line) != len(lines[0]) for line in lines):
        raise ValueError("it needs several rows, all of one length")
    schema = json.loads((model / "model.json").read_text())["data"] if model else {}
    first = [cell.strip() for cell in lines[0]]
    places = list(range(len(first)))
    if schema.get("named") or is_header(first, settings):
        names = feature_names(first, settings, schema)
        if absent := [name for name in names if name not in first]:
            raise ValueError(f"it lacks the columns {absent}")
        places = [first.index(name) for name in names]
        lines = lines[1:]
    for at in places:
        if others := [line[at] for line in lines if not is_number(line[at])]:
            raise ValueError(f"column {at + 1} has the cell {others[0]!r}; see data.drop")
    return torch.tensor([[float(line[at]) for at in places] for line in lines], dtype=torch.float64)


def is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False


def is_header(cells: list[str], settings: Settings) -> bool:
    """A header has a word in it, or counts the columns as pandas does."""
    told = settings.get("data.header")
    if isinstance(told, bool):
        return told
    return not all(map(is_number, cells)) or cells == [str(at) for at in range(len(cells))]


def feature_names(header: list[str], settings: Settings, schema: dict[str, Any]) -> list[str]:
    """Those of the model if there is one, since autoenc knows more kinds of ids than this does."""
    if schema.get("named"):
        if categories := [column["name"] for column in schema["columns"] if column.get("levels")]:
            raise ValueError(f"the columns {categories} are categories")
        return [column["name"] for column in schema["columns"]]
    left_out = [*settings.get("data.drop", []), settings.get("data.id"), settings.get("data.label")]
    kept = settings.get("data.keep", [])
    return [
        name
        for name in header
        if name in kept or (name not in left_out and name.lower() not in NOT_FEATURES)
    ]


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


def stack(widths: list[int], between: str, last: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for at, (inputs, outputs) in enumerate(pairwise(widths), start=2):
        layers.append(nn.Linear(inputs, outputs))
        name = last if at == len(widths) else between
        layers += [] if name in ("linear", "clamp") else [ACTIVATIONS[name]()]
    return nn.Sequential(*layers)


class Network(nn.Module):
    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        widths = [features, *settings["model.hidden"], settings["model.dim"]]
        between = settings["model.activation"]
        self.encoder = stack(widths, between, settings["model.code_activation"])
        self.decoder = stack(widths[::-1], between, settings["model.output"])
        self.bounds: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.decoder(self.encoder(x))
        return y.detach().clamp(*self.bounds) + (y - y.detach()) if self.bounds else y

    def loss(self, x: Tensor) -> Tensor:
        """Summed over a row, and averaged over rows."""
        return nn.functional.mse_loss(self(x), x, reduction="sum") / len(x)

    def start_from_pca(self, train: Tensor, dim: int) -> None:
        """The paper's `pca-unscaled`."""
        mean = train.double().mean(0)
        axes = torch.linalg.eigh(torch.cov(train.double().T)).eigenvectors.flip(1)[:, :dim].T
        axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
        values = [axes, -axes @ mean, axes.T, mean]
        self.load_state_dict(dict(zip(self.state_dict(), values, strict=True)))


def make_optimizer(network: nn.Module, settings: Settings, **extra: Any) -> torch.optim.Optimizer:
    lr = float(settings["train.lr"])
    decay = float(settings["train.weight_decay"])
    name = settings["train.optimizer"]
    if name == "muon":
        raise SystemExit("error: train.optimizer is muon; this script has only adam, adamw and sgd")
    kind: Any = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    extra |= {"momentum": settings["train.momentum"]} if name == "sgd" else {}
    optimizer: torch.optim.Optimizer = kind(network.parameters(), lr, weight_decay=decay, **extra)
    return optimizer


@dataclass
class Result:
    state: dict[str, Tensor]
    history: list[dict[str, float]]


def fit(rows: Tensor, settings: Settings, start: dict[str, Tensor] | None = None) -> Result:
    """`start` is the state dict of an untrained autoenc model. It supplies what this script does
    not compute: the exact PCA start, the bounds of a clamp, and the scaling `each`."""
    check_supported(settings, start is not None)
    train, validation = split(rows, settings["data.validation"], settings["seed"])
    train, _ = split(train, settings["verdict.holdout"], settings["seed"] + 2)
    state = start or scaling(train, settings["data.scale"])
    buffers = {key: value for key, value in state.items() if "." not in key}
    if "shift" in buffers:
        train = (train - buffers["shift"]) / buffers["scale"]
        validation = (validation - buffers["shift"]) / buffers["scale"]
    train = train.float()
    validation = validation.float()
    scales = buffers.get("scale", torch.ones(1)).unique()
    unit = scales.item() ** 2 if len(scales) == 1 else 1.0

    torch.manual_seed(settings["seed"])
    network = Network(train.shape[1], settings)
    if start:
        network.load_state_dict({key: value for key, value in start.items() if "." in key})
        network.bounds = (start["low"], start["high"]) if "low" in start else None
    elif settings["model.init"] == "pca-unscaled":
        network.start_from_pca(train, settings["model.dim"])
    result = run_epochs(network, train, validation, settings, unit)
    return Result(buffers | result.state, result.history)


def total_steps(settings: Settings, steps_per_epoch: int) -> int:
    """`train.epochs` overrides `train.steps`, and with neither there are ten epochs."""
    if settings["train.epochs"] is not None:
        return int(settings["train.epochs"] * steps_per_epoch)
    return int(settings["train.steps"] or 10 * steps_per_epoch)


def run_epochs(
    network: Network, train: Tensor, validation: Tensor, settings: Settings, unit: float
) -> Result:
    loader = DataLoader(TensorDataset(train), settings["train.batch_size"], shuffle=True)
    total = total_steps(settings, steps_per_epoch=len(loader))
    optimizer = make_optimizer(network, settings)
    lr = float(settings["train.lr"])
    warmup = settings["train.warmup"] * total
    decay = SCHEDULES[settings["train.schedule"]]

    @torch.no_grad()
    def record(epoch: int, loss: float, seconds: float) -> dict[str, float]:
        # No loader here: even one that does not shuffle draws from the generator.
        error = network.loss(validation).item() * unit
        return {
            "epoch": epoch,
            "train_loss": loss * unit,
            "validation_error": error,
            "seconds": seconds,
        }

    with torch.no_grad():
        history = [record(0, network.loss(train).item(), 0.0)]
    best = 0
    kept = copy.deepcopy(network.state_dict())
    step = 0
    while step < total:
        clock = time.perf_counter()
        summed = 0.0
        seen = 0
        for (batch,) in loader:
            rise = min(1.0, (step + 1) / warmup) if warmup else 1.0
            optimizer.param_groups[0]["lr"] = lr * rise * decay(step / total)
            optimizer.zero_grad()
            loss = network.loss(batch)
            loss.backward()
            optimizer.step()
            summed += loss.item() * len(batch)
            seen += len(batch)
            step += 1
            if step == total:
                break
        epoch = len(history)
        history.append(record(epoch, summed / seen, time.perf_counter() - clock))
        improved = history[epoch]["validation_error"] < history[best]["validation_error"]
        if improved or not len(validation):
            best = epoch
            kept = copy.deepcopy(network.state_dict())
        elif epoch - best >= (settings["train.patience"] or math.inf):
            break
    return Result(kept, history)


def check_supported(settings: Settings, has_start: bool) -> None:
    for key in ("model.dim", *DEFAULTS):
        if settings.get(key, "auto") == "auto":
            raise SystemExit(f"error: {key} needs a value; use the config.yaml of a fit")
    if settings["method"] != "autoencoder" or settings.get("base", "plain") != "plain":
        raise SystemExit("error: give the config.yaml of a fit with the method autoencoder")
    for key, value in PLAIN_ONLY.items():
        if settings.get(key, value) != value:
            raise SystemExit(f"error: {key} is {settings[key]}; this script has only {value}")
    if settings["model.init"] in ("greedy", "hierarchical-pca") and not has_start:
        raise SystemExit("error: give this start as --start, fitted with --set train.epochs=0")
    for key, value in {"model.init": "pca", "model.output": "clamp", "data.scale": "each"}.items():
        if settings[key] == value and not has_start:
            advice = "fit it with --set train.epochs=0, and give that model as --start"
            raise SystemExit(f"error: {key} is {value}; {advice}")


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
    result = fit(read_rows(args.data, settings, model), settings, start)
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
