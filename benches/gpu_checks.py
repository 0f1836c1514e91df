"""What must hold on a GPU: the CPU's results, exact resuming, and no harm to the process."""

import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from harness import BINARY
from peer import DEVICE, digits

Check: TypeAlias = tuple[str, Callable[[], str]]

RECIPES = """auto bourlard-2022 deep expansion overcomplete overcomplete-deep sparse-l1 sparse-kl
dictionary contractive denoising robust binary variational adversarial"""
# cuDNN rounds to TF32, as it does for PyTorch, and Muon's iteration rounds to bf16.
ROUNDING_RECIPES = "convolutional convolutional+denoising+variational lstm record-30 record-50 map"
ACTIVATIONS = "sigmoid tanh relu leaky_relu elu silu gelu sinusoid quadratic"
# Each run takes two batches of 250 rows and a smaller one, three times.
SHORT = {
    "train.epochs": 3,
    "train.batch_size": 250,
    "train.precision": "f32",
    "verdict.folds": 0,
    "verdict.fallback": False,
    "likelihood.rows": 0,
    "report": False,
}
# SGD shows the gradient itself, where Adam would hide a wrong scale.
SGD = {
    "train.optimizer": "sgd",
    "train.lr": 1e-3,
    "train.momentum": 0.5,
    "train.weight_decay": 0.1,
    "model.init": "pytorch",
    "model.hidden": [95, 32],
    "model.dim": 7,
}


LISTED = {
    "train.optimizer": "sgd",
    "model.encoder": [{"Linear": {"out_features": 9}}, "BatchNorm1d", "ReLU", "Dropout"],
    "model.decoder": [{"Residual": ["LayerNorm", {"Linear": {"out_features": 9}}]}, "Linear"],
}
# With the CPU standing in, there are no graphs.
FOR_ANY_NETWORK = ["autograd", "graph"] if DEVICE == "cuda" else ["autograd"]


@dataclass
class Fit:
    data: str
    recipe: str
    settings: dict[str, Any]

    def command(self, device: str, out: str) -> list[str]:
        settings = self.settings
        if device == "cpu" and settings.get("train.engine") == "graph":
            settings = settings | {"train.engine": "autograd"}
        flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        options = [f"--config={self.recipe}", f"--device={device}", f"--out={out}", "--threads=2"]
        return [str(BINARY), "fit", self.data, "--quiet", "--json", *options, *flags]

    def run(self, device: str, out: str, *more: str) -> Any:
        done = subprocess.run([*self.command(device, out), *more], capture_output=True, text=True)
        assert done.returncode == 0 and not done.stderr, done.stderr[-1500:]
        return json.loads(done.stdout)


def agrees_with_cpu(name: str, fit: Fit, tolerance: float) -> str:
    """The codes and each epoch's losses, relative to the size of the CPU's."""
    name = name.replace(" ", "_")
    folders = [f"{name}.reference", f"{name}.found"]
    fit.run("cpu", folders[0])
    engine = fit.run(DEVICE, folders[1])["engine"]
    codes = [np.load(f"{folder}/codes.npy") for folder in folders]
    losses = [np.genfromtxt(f"{it}/history.csv", delimiter=",")[1:, 1:3] for it in folders]
    of_codes = np.linalg.norm(codes[1] - codes[0]) / np.linalg.norm(codes[0])
    # The same model must also give its codes on the device.
    encode = [str(BINARY), "encode", folders[1], fit.data, f"--device={DEVICE}", "--threads=2"]
    done = subprocess.run([*encode, f"--out={name}.npy"], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr[-1500:]
    of_encoding = np.linalg.norm(np.load(f"{name}.npy") - codes[1]) / np.linalg.norm(codes[1])
    of_losses = np.nanmax(np.abs(losses[1] / losses[0] - 1))
    found = f"{engine}; codes {of_codes:.0e}, losses {of_losses:.0e}, encoding {of_encoding:.0e}"
    assert max(of_codes, of_losses, of_encoding) <= tolerance, found
    return found


def resumes_exactly(name: str, fit: Fit) -> str:
    """A run that is killed after a checkpoint must end with the bytes of an unbroken one."""
    fit.run(DEVICE, f"{name}.whole")
    process = subprocess.Popen(fit.command(DEVICE, f"{name}.broken"), stdout=subprocess.DEVNULL)
    while not Path(f"{name}.broken/.autoenc-checkpoints/0-0").exists():
        assert process.poll() is None, "it ended before its first checkpoint"
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not Path(f"{name}.broken/model.json").exists(), "it ended before it was killed"
    fit.run(DEVICE, f"{name}.broken", "--resume")
    whole, broken = (Path(f"{name}.{it}/weights.safetensors") for it in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes(), "the weights differ"
    return "the same bytes"


def in_python(program: str) -> str:
    if importlib.util.find_spec("autoenc") is None:
        return "skipped: the Python package is not installed"
    start = f"import numpy as np, autoenc; x = np.load('digits.npy'); device = {DEVICE!r}\n"
    done = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]
    return "passed"


CPU_FIT_FIRST = """
short = {"train.epochs": 1, "train.engine": "autograd"}
autoenc.Autoencoder(3, config="network", settings=short).fit(x)
autoenc.Autoencoder(3, config="network", settings=short | {"train.device": device}).fit(x)
import torch
weight = torch.ones(3, device=device, requires_grad=True)
weight.square().sum().backward()
assert weight.grad.sum().item() == 6 and not torch.backends.cudnn.deterministic
"""
TORCH_FIRST = """
import torch
weight = torch.ones(3, device=device, requires_grad=True)
weight.square().sum().backward()
for config in ("auto", "variational"):
    autoenc.Autoencoder(3, config=config, settings={"train.device": device}).fit(x)
weight.square().sum().backward()
assert weight.grad.sum().item() == 12
"""
# On the CPU, a limit on the address space stands in for the GPU's memory.
OUT_OF_MEMORY = """
import resource, torch
if device == "cuda":
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    hidden = [9000, 4000]
else:
    resource.setrlimit(resource.RLIMIT_AS, (12 << 30, resource.RLIM_INFINITY))
    hidden = [15000, 15000]
settings = {"train.device": device, "train.epochs": 1}
try:
    autoenc.Autoencoder(3, config="plain", settings=settings | {"model.hidden": hidden}).fit(x)
except MemoryError:
    autoenc.Autoencoder(3, config="variational", settings=settings).fit(x)
else:
    raise SystemExit("it did not run out of memory")
"""


def command_runs_out_of_memory() -> str:
    """The command must end with one line, and status 1."""
    np.save("large.npy", np.zeros((500, 256, 256), np.uint8))
    # The first layer's activations of one batch take 30 GB, and a step keeps several such tensors.
    settings: dict[str, Any] = {"model.architecture": "convolutional", "model.channels": [900, 1]}
    settings |= {"model.dim": 3, "train.batch_size": 500, "train.epochs": 1}
    command = Fit("large.npy", "plain", settings).command(DEVICE, "large")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr[-1500:]
    assert "memory" in done.stderr, done.stderr
    return done.stderr.removeprefix("error: ").split(";")[0]


def comparisons() -> Iterator[tuple[str, Fit, float]]:
    for recipes, tolerance in [(RECIPES, 2e-3), (ROUNDING_RECIPES, 5e-2)]:
        for recipe in recipes.split():
            sized = recipe.startswith(("overcomplete", "sparse", "dictionary", "map"))
            settings = SHORT | {"data.validation": 0.1} | ({} if sized else {"model.dim": 20})
            for engine in FOR_ANY_NETWORK:
                fit = Fit("digits.npy", recipe, settings | {"train.engine": engine})
                yield f"{recipe}, {engine}", fit, tolerance
    variations: dict[str, dict[str, Any]] = {
        **{name: {"model.activation": name} for name in ACTIVATIONS.split()},
        "no bias": {"model.bias": False},
        "tied": {"model.tied": True},
        "masking": {"objective.noise": "masking"},
        "salt and pepper": {"objective.noise": "salt-and-pepper"},
        "binarized": {"objective.loss": "cross-entropy", "objective.binarize": True},
        "shifts": {"objective.shift": 0.5},
        "greedy": {"model.init": "greedy"},
        "small batches": {"train.batch_size": 3},
    }
    for name, changes in variations.items():
        for engine in FOR_ANY_NETWORK if name == "tied" else ["dense", FOR_ANY_NETWORK[-1]]:
            settings = SHORT | SGD | changes | {"train.engine": engine}
            yield f"{name}, {engine}", Fit("digits.npy", "network", settings), 1e-4
    for engine in ["dense", *FOR_ANY_NETWORK]:
        settings = SHORT | SGD | {"train.engine": engine}
        yield (
            f"bf16, {engine}",
            Fit("digits.npy", "network", settings | {"train.precision": "bf16"}),
            2e-2,
        )
        settings |= {"data.missing": "fill"}
        yield f"gaps, {engine}", Fit("gaps.npy", "denoising", settings), 1e-4
        # Here the host makes the batches.
        yield (
            f"gaps and shifts, {engine}",
            Fit("gaps.npy", "network", settings | {"objective.shift": 0.5}),
            1e-4,
        )
    for engine in FOR_ANY_NETWORK:
        settings = SHORT | LISTED | {"train.engine": engine}
        yield f"batch norm and dropout, {engine}", Fit("digits.npy", "plain", settings), 1e-4
    yield "five folds", Fit("digits.npy", "auto", {"model.dim": 5, "train.steps": 40}), 2e-3


def checks() -> Iterator[Check]:
    rows = digits(700).reshape(-1, 28, 28)
    np.save("digits.npy", rows)
    np.save("gaps.npy", np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows))
    # The epochs take a few seconds, so that there is a checkpoint before the last.
    lengths = {"deep": 4000, "adversarial": 1000, "convolutional": 800, "lstm": 300}
    for recipe, epochs in lengths.items():
        epochs = epochs if DEVICE == "cuda" else epochs // 20
        for engine in FOR_ANY_NETWORK + ["dense"] * (recipe == "deep"):
            settings = SHORT | {"train.epochs": epochs, "model.dim": 10, "train.engine": engine}
            fit = Fit("digits.npy", recipe, settings)
            yield f"Resuming {recipe}, {engine}", partial(resumes_exactly, recipe + engine, fit)
    yield "CUDA after a fit on the CPU", partial(in_python, CPU_FIT_FIRST)
    yield "A fit beside the user's torch", partial(in_python, TORCH_FIRST)
    yield "Out of memory in Python", partial(in_python, OUT_OF_MEMORY)
    yield "Out of memory in the command", command_runs_out_of_memory
    for name, fit, tolerance in comparisons():
        yield name, partial(agrees_with_cpu, name, fit, tolerance)
