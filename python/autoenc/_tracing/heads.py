"""The two heads of a variational encoder, which autoenc holds as one layer."""

import re
import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .flow import Step
from .recording import UnsupportedError, Value
from .run import Run
from .translation import Translator, mean_of_sample

LOG_VARIANCE = re.compile(r"log_?(var|cov)|lv\b", re.IGNORECASE)
LOG_DEVIATION = re.compile(r"log_?(std|sigma|sd)(?!_?(2|sq))", re.IGNORECASE)


@dataclass
class Spread:
    """The head of a variational encoder that says how far the codes spread."""

    steps: tuple[Step, ...]
    # The log variance is so many times what it gives.
    factor: float


def spread_by_name(run: Run, translator: Translator, codes: Value) -> Spread | None:
    for name, value in run.results.items():
        if value is codes or value.snapshot.shape != codes.snapshot.shape:
            continue
        names = f"{name} {value.call.module if value.call else ''}"
        if LOG_VARIANCE.search(names) or LOG_DEVIATION.search(names):
            try:
                return Spread(
                    translator.settled(value).steps, 2 if LOG_DEVIATION.search(names) else 1
                )
            except UnsupportedError:
                return None
    return None


def spread_in_training(
    module: nn.Module, rows: Tensor
) -> tuple[tuple[Step, ...], Spread | None] | None:
    """If `forward` draws its codes in training: the steps to their mean, and their spread if we can
    follow it. With every random number at 1, a sample less its mean is the deviation."""
    run = Run.of_forward(module, rows, noise=1.0, is_training=True)
    if run is None:
        return None
    for sample in run.recording.values:
        mean = mean_of_sample(sample.call) if sample.call else None
        if not mean or not mean.has_parameters:
            continue
        translator = Translator(run.start)
        to_mean = translator.settled(mean).steps
        deviation = sample.snapshot - mean.snapshot
        earlier = set(sample.ancestors())
        for head in (it for it in run.recording.values if it in earlier and it.has_rows):
            for factor in (1, 2) if head.snapshot.shape == deviation.shape else ():
                if torch.allclose((head.snapshot * factor / 2).exp(), deviation, 1e-3, 1e-5):
                    return to_mean, Spread(translator.settled(head).steps, factor)
        return to_mean, None
    return None


def with_heads(
    module: nn.Module, rows: Tensor, encoder: tuple[Step, ...], named: Spread | None
) -> tuple[Step, ...]:
    """The `encoder` with its variational head, if it has one that we can train."""
    sampled = spread_in_training(module, rows)
    if sampled and last_weight(sampled[0]) is last_weight(encoder):
        spread = sampled[1]
    elif named:
        spread = named
    else:
        return encoder
    joined = joined_heads(encoder, spread) if spread else None
    if joined is None:
        message = (
            "the module draws its codes in a way that autoenc does not train, so it comes in as a "
            "plain autoencoder of the means; autoenc takes one layer each for the means and the "
            "log variances or log deviations"
        )
        warnings.warn(message, stacklevel=5)
    return joined or encoder


def last_weight(steps: tuple[Step, ...]) -> Tensor | None:
    return next((it.tensors[0][0].tensor for it in reversed(steps) if it.tensors), None)


def weights_of(steps: tuple[Step, ...]) -> list[int]:
    return [id(part.tensor) for step in steps for parts in step.tensors for part in parts]


def joined_heads(mean: tuple[Step, ...], spread: Spread) -> tuple[Step, ...] | None:
    """One layer that gives the means and then the log variances, and `Gaussian` after it."""
    if (
        not mean
        or len(mean) != len(spread.steps)
        or weights_of(mean[:-1]) != weights_of(spread.steps[:-1])
    ):
        return None
    head, other = mean[-1], spread.steps[-1]
    gaussian = Step("Gaussian", shape=head.shape)
    if head.name == other.name == "ZeroPad1d":
        # One layer gives both already.
        half = head.shape[0]
        are_halves = (head.arguments["padding"], other.arguments["padding"]) == (
            [0, -half],
            [-half, 0],
        )
        return (
            (*mean[:-1], gaussian)
            if are_halves and spread.factor == 1 and mean[-2].name == "Linear"
            else None
        )
    is_linear = head.name == "Linear" and len(head.shape) == 1
    is_convolution = head.name in ("Conv1d", "Conv2d") and head.arguments["groups"] == 1
    if not (is_linear or is_convolution) or (head.name, head.arguments) != (
        other.name,
        other.arguments,
    ):
        return None
    tensors = tuple(
        (own, replace(theirs, factor=spread.factor))
        for (own,), (theirs,) in zip(head.tensors, other.tensors, strict=True)
    )
    outputs = 2 * head.shape[0]
    arguments = head.arguments | {"out_features" if is_linear else "out_channels": outputs}
    both = replace(head, arguments=arguments, tensors=tensors, shape=(outputs, *head.shape[1:]))
    return (*mean[:-1], both, gaussian)
