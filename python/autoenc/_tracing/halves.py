"""Finds a module's encoder and its decoder."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .flow import Flow, Step, common_length
from .heads import spread_by_name, with_heads
from .recording import UnsupportedError, Value, watching
from .run import Half, Run, tensors_in
from .translation import Translator, mean_of_sample

MEAN = re.compile(r"(^|[._])(z_?)?(mu|mean|loc|embedding)($|[._\d])", re.IGNORECASE)
WITH_MATRICES = ("Linear", "Conv", "LSTM", "GRU", "Residual")


@dataclass
class Halves:
    """The steps of both halves, and how the module itself computes what they give."""

    encoder: tuple[Step, ...]
    decoder: tuple[Step, ...]
    # From rows to the module's own codes and reconstructions. The codes are `None` if none of its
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
    # `forward` may do more than call the two: flatten the rows, say, or apply a last sigmoid.
    whole = output_of_forward(module, rows)
    try:
        halves = from_functions(module, rows, encode, decode)
    except Exception:
        if whole is None:
            raise
        return from_forward(module, rows)
    if whole is None:
        return halves
    agrees = torch.allclose(whole.flatten(), halves.reference(rows)[1].flatten(), 1e-5, 1e-6)
    return halves if agrees else from_forward(module, rows)


def member(module: nn.Module, *names: str) -> Half | None:
    return next((it for name in names if callable(it := getattr(module, name, None))), None)


def output_of_forward(module: nn.Module, rows: Tensor) -> Tensor | None:
    """The rows as the module rebuilds them. `None` if it takes a dict, say, or gives only codes."""
    run = Run.of_forward(module, rows)
    try:
        return run.results[rebuilt(run, rows)].snapshot if run else None
    except ValueError:
        return None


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
            f"the module gives {shapes} a row, and does not rebuild {list(rows.shape[1:])}"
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
    code_flow = translator.settled(codes)

    decoding = Run.of(module, decode, codes.snapshot)
    output_name = rebuilt(decoding, rows)
    decoding.check_escapes(decoding.results[output_name])
    given = Flow.of((), code_flow.shape, len(rows))
    decoder = Translator(decoding.start, given.moved(given.index.view(codes.snapshot.shape)))
    decoder_steps = decoder.settled(decoding.results[output_name]).steps

    def reference(rows: Tensor) -> tuple[Tensor, Tensor]:
        with watching(module, keeps_values=False):
            codes = tensors_in(encode(rows.clone()))[code_name]
            output = tensors_in(decode(codes.clone()))[output_name]
        return codes, output

    named_spread = spread_by_name(encoding, translator, codes)
    return Halves(with_heads(module, rows, code_flow.steps, named_spread), decoder_steps, reference)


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
    """The number of steps up to the narrowest point, with the activations and norms there."""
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
