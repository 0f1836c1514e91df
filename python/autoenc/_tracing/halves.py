"""Finds a module's encoder and decoder, and the two heads of a variational encoder."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .flow import Flow, Step, common_length
from .recording import Recording, UnsupportedError, Value, watching
from .translation import Translator, mean_of_sample

Half: TypeAlias = Callable[[Tensor], Any]

LOG_VARIANCE = re.compile(r"log_?(var|cov)|lv\b", re.IGNORECASE)
LOG_DEVIATION = re.compile(r"log_?(std|sigma|sd)(?!_?(2|sq))", re.IGNORECASE)
MEAN = re.compile(r"(^|[._])(z_?)?(mu|mean|loc|embedding)($|[._\d])", re.IGNORECASE)
WITH_MATRICES = ("Linear", "Conv", "LSTM", "GRU", "Residual")


@dataclass
class Run:
    """One recorded call of `function`."""

    recording: Recording
    start: Value
    # Its tensors, by their keys or their places in what it returned.
    results: dict[str, Value]

    @staticmethod
    def of(module: nn.Module, function: Half, rows: Tensor, **options: Any) -> "Run":
        # A copy, since the module may change its input in place.
        rows = rows.clone()
        start = Value(rows, has_rows=True)
        with watching(module, **options) as recording:
            recording.add(start)
            returned = function(rows)
        results = {name: recording.value_of(it) for name, it in tensors_in(returned).items()}
        return Run(recording, start, {name: it for name, it in results.items() if it.has_rows})

    def check_escapes(self, result: Value) -> None:
        """Refuses code that reads the rows' values before it has the `result`, other than to assert."""
        made_at = self.recording.values.index(result)
        for call, values_before in self.recording.escapes:
            makers = {it.call.name for it in call.inputs()[0].ancestors()[:3] if it.call}
            is_assertion = makers & {"isnan", "isinf", "isfinite", "is_all_true", "all"}
            if values_before <= made_at and not is_assertion:
                raise call.refusal(
                    " of a tensor, by which Python code may depend on the rows' values"
                )


def tensors_in(returned: Any, path: str = "") -> dict[str, Tensor]:
    """Those in tuples, dicts and dataclasses too. A distribution gives its mean."""
    if isinstance(returned, Tensor):
        return {path: returned}
    if isinstance(returned, Mapping):
        items = dict(returned)
    elif isinstance(returned, tuple | list):
        items = dict(zip(getattr(returned, "_fields", range(len(returned))), returned, strict=True))
    elif isinstance(returned, torch.distributions.Distribution):
        items = {name: getattr(returned, name, None) for name in ("loc", "probs", "base_dist")}
    else:
        items = getattr(returned, "__dict__", {})
    found: dict[str, Tensor] = {}
    for key, item in items.items():
        found |= tensors_in(item, f"{path}.{key}")
    return found


@dataclass
class Halves:
    """The steps of both halves, and how the module itself computes what they give."""

    encoder: tuple[Step, ...]
    decoder: tuple[Step, ...]
    # From rows to the module's own codes and reconstructions. The codes are `None` if no one of its
    # functions returns them.
    reference: Callable[[Tensor], tuple[Tensor | None, Tensor]]


def find_halves(
    module: nn.Module, rows: Tensor, encode: Half | None, decode: Half | None
) -> Halves:
    """With its own `encode` and `decode` if it has them, or else from `forward`."""
    is_given = encode is not None or decode is not None
    encode = encode or member(module, "encode", "encoder")
    decode = decode or member(module, "decode", "decoder")
    if encode is None or decode is None:
        if is_given:
            raise ValueError("give both encode and decode, since the module lacks the other one")
        return from_forward(module, rows)
    if is_given:
        return from_functions(module, rows, encode, decode)
    # `forward` may do more than call the two, such as flatten the rows or apply a last sigmoid.
    try:
        halves = from_functions(module, rows, encode, decode)
    except UnsupportedError:
        if not has_forward(module, rows):
            raise
        return from_forward(module, rows)
    except Exception:
        return from_forward(module, rows)
    if not has_forward(module, rows) or agrees_with_forward(module, rows, halves):
        return halves
    return from_forward(module, rows)


def member(module: nn.Module, *names: str) -> Half | None:
    return next((it for name in names if callable(it := getattr(module, name, None))), None)


def has_forward(module: nn.Module, rows: Tensor) -> bool:
    """Whether calling the module on rows rebuilds them. Some take a dict, and some give their codes."""
    try:
        rebuilt(Run.of(module, module, rows), rows)
    except Exception:
        return False
    return True


def agrees_with_forward(module: nn.Module, rows: Tensor, halves: Halves) -> bool:
    run = Run.of(module, module, rows)
    whole = run.results[rebuilt(run, rows)].snapshot
    return torch.allclose(whole.flatten(1), halves.reference(rows)[1].flatten(1), 1e-5, 1e-6)


def rebuilt(run: Run, rows: Tensor) -> str:
    """The name of the first result that has the size of the `rows`, and came through a layer."""
    fitting = {
        name: value
        for name, value in run.results.items()
        if value.snapshot.numel() == rows.numel() and value.has_parameters
    }
    if not fitting:
        shapes = [list(it.snapshot.shape[1:]) for it in run.results.values()]
        raise ValueError(
            f"the module gives rows of {shapes}, and does not rebuild rows of {list(rows.shape[1:])}"
        )
    # An overcomplete code may have that size too. It is then among what the rows are computed from.
    return next(
        name
        for name, value in fitting.items()
        if not any(value in other.ancestors()[1:] for other in fitting.values())
    )


def from_functions(module: nn.Module, rows: Tensor, encode: Half, decode: Half) -> Halves:
    encoding = Run.of(module, encode, rows)
    if not encoding.results:
        raise ValueError("encode gives no tensor that depends on the rows")
    code_name = codes_among(encoding)
    codes = encoding.results[code_name]
    encoding.check_escapes(codes)
    translator = Translator(encoding.start)
    flow = translator.flow(codes)
    # A recurrent encoder may give `[1, rows, codes]`.
    batch_axis = 1 if len(codes.snapshot) == 1 else 0
    code_flow = settled_codes(translator, codes, batch_axis)

    decoding = Run.of(module, decode, codes.snapshot)
    output_name = rebuilt(decoding, rows)
    decoding.check_escapes(decoding.results[output_name])
    decoder = Translator(
        decoding.start,
        Flow.of((), code_flow.shape, len(rows)).moved(code_flow.index.view(flow.index.shape)),
    )
    decoder_steps = decoder.settled(decoding.results[output_name]).steps

    def reference(rows: Tensor) -> tuple[Tensor, Tensor]:
        with watching(module, keeps_values=False):
            codes = tensors_in(encode(rows.clone()))[code_name]
            output = tensors_in(decode(codes.clone()))[output_name]
        return codes.movedim(batch_axis, 0), output

    named_spread = spread_by_name(encoding, translator, codes)
    return Halves(with_heads(module, rows, code_flow.steps, named_spread), decoder_steps, reference)


def settled_codes(translator: Translator, codes: Value, batch_axis: int) -> Flow:
    if batch_axis == 0:
        return translator.settled(codes)
    flow = translator.flow(codes)
    translator.flows[codes] = flow.moved(flow.index[0])
    return translator.settled(codes)


def codes_among(run: Run) -> str:
    """The result that is named as a mean is, or else the first."""
    for name, value in run.results.items():
        if MEAN.search(name) or (value.call and MEAN.search(value.call.module)):
            return name
    return next(iter(run.results))


def from_forward(module: nn.Module, rows: Tensor) -> Halves:
    run = Run.of(module, module, rows)
    output_name = rebuilt(run, rows)
    output = run.results[output_name]
    run.check_escapes(output)
    translator = Translator(run.start)
    steps = translator.settled(output).steps
    codes = codes_in_forward(run, translator, output)
    depth = depth_of(steps, translator.settled(codes).steps) if codes else narrowest(steps)

    def reference(rows: Tensor) -> tuple[None, Tensor]:
        with watching(module, keeps_values=False):
            return None, tensors_in(module(rows.clone()))[output_name]

    return Halves(with_heads(module, rows, steps[:depth], None), steps[depth:], reference)


def codes_in_forward(run: Run, translator: Translator, output: Value) -> Value | None:
    """What is sampled around, or else a result that the output is computed from, or else what the
    submodule `encoder` gives, if the next weights are the `decoder`'s."""
    path = [it for it in run.recording.values if it in translator.flows and it is not output]
    path = [it for it in path if it.has_parameters]
    for value in path:
        if value.call and (mean := mean_of_sample(value.call)) and mean.has_parameters:
            return mean
    size = output.snapshot.numel()
    returned = [it for it in run.results.values() if it in path and it.snapshot.numel() != size]
    if returned:
        return min(returned, key=lambda it: it.snapshot.numel())

    def is_in(value: Value, name: str) -> bool:
        return bool(value.call) and value.call.module.split(".")[0] == name  # type: ignore[union-attr]

    last = max((at for at, it in enumerate(path) if is_in(it, "encoder")), default=None)
    if last is None:
        return None
    later = [it for it in (*path[last + 1 :], output) if it.call and it.call.module]
    return path[last] if later and is_in(later[0], "decoder") else None


def depth_of(steps: tuple[Step, ...], to_codes: tuple[Step, ...]) -> int:
    """The steps that give the codes. Those that only rearrange them may have been made twice."""
    depth = common_length(steps, to_codes)
    if any(it.tensors or it.branches for it in to_codes[depth:]):
        raise UnsupportedError("the decoder uses more of the rows than their codes")
    while depth < len(to_codes) and steps[depth].name == to_codes[depth].name:
        depth += 1
    return depth


def least_size(step: Step) -> float:
    """The fewest values that a row has within a residual block."""
    inner = [it for branch in step.branches for it in branch]
    return min((min(math.prod(it.shape), least_size(it)) for it in inner), default=math.inf)


def narrowest(steps: tuple[Step, ...]) -> int:
    """The number of steps up to the narrowest point, with the activations and norms that follow it."""
    weighted = [at for at, step in enumerate(steps) if step.name.startswith(WITH_MATRICES)]
    if len(weighted) < 2:
        raise UnsupportedError(
            "an autoencoder needs a layer with weights on either side of its codes"
        )
    between = range(weighted[0], weighted[-1])
    sizes = [math.prod(steps[at].shape) for at in between]
    last = between[sizes.index(min(sizes))]
    if any(least_size(step) < min(sizes) for step in steps):
        raise UnsupportedError(
            "a skip connection passes around the narrowest layer, so its codes do not give the "
            "rows; if the codes are elsewhere, give encode and decode"
        )
    while last + 1 < weighted[-1] and steps[last + 1].shape == steps[last].shape:
        if steps[last + 1].name.startswith((*WITH_MATRICES, "Dropout", "Permute")):
            break
        last += 1
    return last + 1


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
    try:
        run = Run.of(module, module, rows, noise=1.0, is_training=True)
    except Exception:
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
            "plain autoencoder of the means; autoenc takes one layer each for the means and the log "
            "variances or log deviations"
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
