"""What is known of a tensor that the module made from the rows: the layers that give its values."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Source:
    """One of the module's tensors, as a part of one of ours."""

    tensor: Tensor
    transposed: bool = False
    # Ours is so many times the module's.
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Step:
    """One entry of a list of layers."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # Each of its tensors in the order of the state dict, as the parts that it is joined from.
    tensors: tuple[tuple[Source, ...], ...] = ()
    # The body and the shortcut of a residual block.
    branches: tuple[tuple["Step", ...], ...] = ()
    # That of one row of its output.
    shape: Shape = ()


@dataclass(frozen=True, eq=False)
class Flow:
    """`steps` give rows of `shape`, and the tensor is a rearrangement of those rows' values.

    Modules move the batch's axis about, merge it with another, or take a part of a row. So `index`
    has the tensor's own shape, and holds for each value its place in all the rows of the steps.
    """

    steps: tuple[Step, ...]
    shape: Shape
    index: Tensor
    rows: int

    @staticmethod
    def of(steps: tuple[Step, ...], shape: Shape, rows: int) -> "Flow":
        """Just the output of the `steps`, with the batch first."""
        return Flow(steps, shape, torch.arange(rows * math.prod(shape)).view(rows, *shape), rows)

    def moved(self, index: Tensor) -> "Flow":
        return Flow(self.steps, self.shape, index, self.rows)

    def then(self, step: Step) -> "Flow":
        """The output of one more step, with the batch first."""
        return Flow.of((*self.steps, step), step.shape, self.rows)


def common_length(first: tuple[Step, ...], second: tuple[Step, ...]) -> int:
    """The number of steps before two paths part."""
    shared = [a is b for a, b in zip(first, second, strict=False)]
    return [*shared, False].index(False)
