"""The calls that only move values about. They are run on a `Flow`'s index, and whatever that has
become is then recognised as layers. So it does not matter how a module spells a reshaping."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import torch
from torch import Tensor

from .flow import Flow, Shape, Step

MOVEMENTS = set(
    """view reshape flatten unflatten squeeze unsqueeze permute transpose swapaxes movedim t T mT
    getitem select narrow chunk split unbind repeat expand tile repeat_interleave broadcast_to cat
    concat concatenate stack view_as reshape_as expand_as""".split()  # noqa: SIM905
)


def reshaping(old: Shape, new: Shape) -> list[Step]:
    return [] if old == new else [Step("Reshape", {"shape": list(new)}, shape=new)]


def settled(flow: Flow) -> Flow | None:
    """The same tensor as the plain output of layers. `None` if its first axis is not the batch, or
    if no layers move a row's values as it does."""
    index = flow.index
    if index.dim() < 2 or len(index) != flow.rows or index.numel() == 0:
        return None
    offsets = torch.arange(flow.rows) * math.prod(flow.shape)
    row = index[0]
    if row.min() < 0 or not torch.equal(index.flatten(1), row.flatten() + offsets[:, None]):
        return None
    wanted = tuple(row.shape)
    for steps, result in candidates(flow.shape, row):
        if torch.equal(result.flatten(), row.flatten()):
            steps += reshaping(tuple(result.shape), wanted)
            return Flow.of((*flow.steps, *steps), wanted, flow.rows)
    return None


def candidates(shape: Shape, row: Tensor) -> Iterator[tuple[list[Step], Tensor]]:
    """Layers that might turn a row of `shape` into `row`, with what they make of its index."""
    size = math.prod(shape)
    plain = torch.arange(size).view(shape)
    yield [], plain
    if row.numel() == size:
        for order in permutations(range(len(shape))):
            yield [permuting(shape, order)], plain.permute(order)
        # It may have been reshaped first. The steps between its values then tell the axes' order.
        axes = sorted(range(row.dim()), key=lambda axis: -step_along(row, axis))
        source = tuple(row.shape[axis] for axis in axes)
        order = tuple(axes.index(axis) for axis in range(row.dim()))
        steps = [*reshaping(shape, source), permuting(source, order)]
        yield steps, plain.view(source).permute(order)
    elif row.numel() % size == 0:
        copies = row.numel() // size
        repeat = Step("Repeat", {"steps": copies}, shape=(copies, size))
        steps = [*reshaping(shape, (size,)), repeat]
        yield steps, plain.flatten().repeat(copies, 1)
        yield [*steps, permuting(repeat.shape, (1, 0))], plain.flatten().repeat(copies, 1).T
    elif row.numel() < size:
        yield from parts(plain, row)


def parts(plain: Tensor, row: Tensor) -> Iterator[tuple[list[Step], Tensor]]:
    shape = tuple(plain.shape)
    if len(shape) == 2:
        yield [Step("LastStep", shape=shape[1:])], plain[-1]
        half = shape[1] // 2
        ends = torch.cat([plain[-1, :half], plain[0, half:]])
        yield [Step("FinalStates", shape=shape[1:])], ends
    # A crop of the last two axes, from the row's first value to its last.
    first, last = (torch.unravel_index(it, shape) for it in (row.min(), row.max()))
    spans = [slice(int(start), int(end) + 1) for start, end in zip(first, last, strict=True)][-2:]
    padding = []
    for span, side in zip(reversed(spans), reversed(shape), strict=False):
        padding += [-span.start, span.stop - side]
    cropped = plain[..., spans[0], spans[1]] if len(spans) == 2 else plain[spans[0]]
    name = f"ZeroPad{len(spans)}d"
    yield [Step(name, {"padding": padding}, shape=tuple(cropped.shape))], cropped


def step_along(row: Tensor, axis: int) -> int:
    """How far the index moves with one step along `axis`."""
    return int(row.select(axis, min(1, row.shape[axis] - 1)).flatten()[0] - row.flatten()[0])


def permuting(shape: Shape, order: Shape) -> Step:
    dims = [0, *(axis + 1 for axis in order)]
    return Step("Permute", {"dims": dims}, shape=tuple(shape[axis] for axis in order))


def by_rows(flow: Flow, axes: int) -> tuple[Flow, Tensor] | None:
    """For a layer that takes the last `axes` axes, and takes all that is before them for its batch.
    Gives the tensor as `[rows, pieces, ...]`, or with one piece a row as `[rows, ...]`. Beside it
    comes the place that each of the tensor's pieces has there."""
    pieces = flow.index.reshape(-1, *flow.index.shape[flow.index.dim() - axes :])
    if len(pieces) % flow.rows:
        return None
    owners = pieces.flatten(1)[:, 0] // math.prod(flow.shape)
    order = torch.argsort(owners, stable=True)
    arranged = settled(flow.moved(pieces[order].unflatten(0, (flow.rows, -1)).squeeze(1)))
    return (arranged, torch.argsort(order)) if arranged else None


def simplified(steps: tuple[Step, ...], shape: Shape) -> list[Step]:
    """Joins reshapings and permutations that follow each other. `steps` take rows of `shape`."""
    kept: list[Step] = []
    for step in steps:
        before = kept[-1].shape if kept else shape
        if step.branches:
            step = replace(
                step, branches=tuple(tuple(simplified(it, before)) for it in step.branches)
            )
        if kept and kept[-1].name == step.name in ("Reshape", "Permute"):
            earlier = kept.pop()
            before = kept[-1].shape if kept else shape
            if step.name == "Permute":
                both = [earlier.arguments["dims"][dim] for dim in step.arguments["dims"]]
                step = replace(step, arguments={"dims": both})
        dims = step.arguments.get("dims")
        does_nothing = (
            dims == sorted(dims) if dims else step.name == "Reshape" and step.shape == before
        )
        if not does_nothing:
            kept.append(step)
    return kept
