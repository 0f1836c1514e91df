"""Goes back from a recorded value to the rows, and gives each call on the way a layer."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .flow import Flow, Source, Step, common_length
from .movement import MOVEMENTS, by_rows, permuting, settled
from .operations import OPERATIONS, ArgumentError, require, weighted
from .recording import Call, UnsupportedError, Value

# These give the values of their first tensor.
COPIES = {
    "contiguous",
    "clone",
    "detach",
    "data",
    "to",
    "type",
    "type_as",
    "float",
    "double",
    "cpu",
}
# By a function's name, the operator and whether the operands are the other way round.
ARITHMETIC = {
    **{name: (name, False) for name in ("add", "sub", "mul", "div")},
    **{f"i{name}": (name, False) for name in ("add", "sub", "mul", "div")},
    **{f"r{name}": (name, True) for name in ("add", "sub", "mul", "div")},
    **dict.fromkeys(("truediv", "itruediv", "true_divide", "divide"), ("div", False)),
    "multiply": ("mul", False),
    "subtract": ("sub", False),
}


class Translator:
    """Finds the flow of any value that was computed from `start`. That is a batch of rows, unless
    its own `flow` is given."""

    def __init__(self, start: Value, flow: Flow | None = None) -> None:
        flow = flow or Flow.of((), tuple(start.snapshot.shape[1:]), len(start.snapshot))
        self.rows = flow.rows
        self.flows = {start: flow}
        # One recurrent call has several results, which must share their step.
        self._recurrent: dict[Call, list[Flow]] = {}

    def settled(self, value: Value) -> Flow:
        """Its flow as the plain output of layers, with the batch first."""
        flow = self.flow(value)
        # A recurrent layer's state is `[1, rows, codes]`, and a single row may have lost its batch.
        if self.rows == 1 and (flow.index.dim() == 1 or len(flow.index) > 1):
            flow = flow.moved(flow.index[None])
        elif len(flow.index) == 1 < self.rows:
            flow = flow.moved(flow.index[0])
        plain = settled(flow)
        if plain is None:
            assert value.call
            raise value.call.refusal(" as it rearranges the values")
        return plain

    def flow(self, value: Value) -> Flow:
        # A list of what waits, and no recursion, since a deep network has thousands of calls.
        waiting = [value]
        while waiting:
            latest = waiting[-1]
            if latest in self.flows:
                waiting.pop()
            elif latest.call is None:
                raise UnsupportedError("the decoder uses more of the rows than their codes")
            elif needed := [it for it in operands(latest.call) if it not in self.flows]:
                waiting += needed
            else:
                self.flows[latest] = self._translate(latest, latest.call)
        return self.flows[value]

    def _translate(self, value: Value, call: Call) -> Flow:
        inputs = operands(call)
        try:
            require(inputs, " on other values than the rows")
            require(
                not (call.name in COPIES and not value.snapshot.is_floating_point()),
                " to whole numbers",
            )
            if call.name in COPIES or (mean_of_sample(call) and len(inputs) == 1):
                return self.flows[inputs[0]]
            is_random = any(it.has_noise and not it.has_rows for it in call.inputs())
            require(not is_random, " with random numbers")
            if call.name in MOVEMENTS:
                return self._move(value, call)
            if call.name in ARITHMETIC:
                return self._arithmetic(value, call)
            if call.name in ("lstm", "gru"):
                return self._recur(value, call)
            if call.name in ("mean", "amax"):
                return self._reduce(value, call)
            require(call.name in OPERATIONS, "")
            require(len(inputs) == 1 and value.output == 0, " on several tensors of rows")
            return self._apply(value, call, inputs[0])
        except ArgumentError as why:
            raise call.refusal(str(why)) from None

    def _move(self, value: Value, call: Call) -> Flow:
        inputs = operands(call)
        first, *others = (self.flows[it] for it in inputs)
        has_one_source = all(it.steps == first.steps for it in others)
        is_joined = call.name in ("cat", "concat", "concatenate", "stack")
        require(
            has_one_source and (not is_joined or inputs == call.inputs()), " of different tensors"
        )

        def index_of(argument: Any) -> Any:
            if not isinstance(argument, Value):
                return argument
            return (
                self.flows[argument].index.contiguous() if argument in inputs else argument.snapshot
            )

        args, kwargs = tree_map(index_of, (call.args, call.kwargs))
        # An operation in place would change the index that other values share.
        args = tree_map(lambda it: it.clone() if isinstance(it, Tensor) else it, args)
        moved = first.moved(tree_leaves(call.function(*args, **kwargs))[value.output])
        # Several movements may only make sense together, so a layer is made as late as possible.
        if settled(moved) or len(inputs) > 1 or not (earlier := settled(first)):
            return moved
        if earlier.steps == first.steps:
            return moved
        self.flows[inputs[0]] = earlier
        again = self._move(value, call)
        self.flows[inputs[0]] = first
        return again if settled(again) else moved

    def _apply(self, value: Value, call: Call, rows: Value) -> Flow:
        make_step, axes = OPERATIONS[call.name]
        arguments = tree_map(
            lambda it: (
                it if not isinstance(it, Value) else it.snapshot if it is rows else source_of(it)
            ),
            (call.args, call.kwargs),
        )
        require(call.inputs()[0] is rows, " with the rows as its weight")
        try:
            step = make_step(*arguments[0], **arguments[1])
        except TypeError:
            raise ArgumentError(" with these arguments") from None
        has_size = step.name.startswith("Adaptive") or step.name == "Upsample"
        if has_size and "scale_factor" not in step.arguments:
            size = "size" if step.name == "Upsample" else "output_size"
            step.arguments[size] = list(value.snapshot.shape[2:])
        return self._append(self.flows[rows], step, axes, value.snapshot)

    def _append(self, flow: Flow, step: Step, axes: int | None, result: Tensor) -> Flow:
        """`step` takes the last `axes` axes as one piece, or with `None` whole rows."""
        if plain := settled(flow):
            return plain.then(replace(step, shape=tuple(result.shape[1:])))
        require(axes is not None, " on a tensor whose first axis is not the batch")
        if axes == 0:
            return replace(flow, steps=(*flow.steps, replace(step, shape=flow.shape)))
        arranged = by_rows(flow, 1)
        if arranged is None:
            raise ArgumentError(" on values that were rearranged in this way")
        plain, places = arranged
        after = plain.then(replace(step, shape=(*plain.shape[:-1], result.shape[-1])))
        return after.moved(after.index.flatten(0, -2)[places].view(result.shape))

    def _arithmetic(self, value: Value, call: Call) -> Flow:
        operator, is_reversed = ARITHMETIC[call.name]
        require(len(call.args) == 2 and call.kwargs.get("alpha", 1) == 1, " with these arguments")
        require(call.kwargs.get("rounding_mode") is None, " with a rounding_mode")
        left, right = call.args[::-1] if is_reversed else call.args
        has_rows = [isinstance(it, Value) and it.has_rows for it in (left, right)]
        if all(has_rows):
            return self._join(operator, left, right)
        rows, other = (left, right) if has_rows[0] else (right, left)
        flow = self.flows[rows]
        require(value.snapshot.shape == rows.snapshot.shape, " that broadcasts the rows")
        if isinstance(other, Value) and other.has_parameters:
            require(operator == "add", " with a parameter")
            return with_bias(flow, source_of(other), rows.snapshot.shape[-1])
        require(has_rows[0] or operator != "div", " by the rows")
        constant = torch.as_tensor(
            other.snapshot if isinstance(other, Value) else other, dtype=torch.float64
        )
        one, zero = torch.ones_like(constant), torch.zeros_like(constant)
        scale, shift = {
            "add": (one, constant),
            "sub": (one, -constant) if has_rows[0] else (-one, constant),
            "mul": (constant, zero),
            "div": (1 / constant, zero),
        }[operator]
        require(scale.isfinite().all() and shift.isfinite().all(), " by zero or infinity")
        if constant.numel() == 1:
            step = Step("Affine", {"scale": scale.item(), "shift": shift.item()})
            return self._append(flow, step, 0, value.snapshot)
        if constant.dim() == rows.snapshot.dim():
            require(len(constant) == 1, " with a constant for each row")
            scale, shift = scale[0], shift[0]
        step = weighted("FixedAffine", {"shape": list(scale.shape)}, Source(scale), Source(shift))
        return self._append(flow, step, 1 if scale.dim() == 1 else None, value.snapshot)

    def _join(self, operator: str, left: Value, right: Value) -> Flow:
        """A residual block, or an activation that is spelled as `x * gate(x)`."""
        flows = [self.settled(left), self.settled(right)]
        shared = common_length(flows[0].steps, flows[1].steps)
        # The longer branch is the body.
        body, shortcut = sorted((it.steps[shared:] for it in flows), key=len, reverse=True)
        shape = flows[0].shape
        require(shape == flows[1].shape, " of two tensors of different shapes")
        if operator == "add":
            step = Step("Residual", branches=(body, shortcut), shape=shape)
        else:
            gates = {(): "Quadratic", ("Sigmoid",): "SiLU", ("Softplus", "Tanh"): "Mish"}
            name = gates.get(tuple(it.name for it in body))
            require(operator == "mul" and name and not shortcut, " of two tensors of rows")
            step = Step(str(name), shape=shape)
        return Flow.of((*flows[0].steps[:shared], step), shape, self.rows)

    def _reduce(self, value: Value, call: Call) -> Flow:
        """A mean or a maximum over the axes of an image, a signal or a sequence is a pooling."""
        flow = self.settled(call.args[0])
        given = (
            call.args[1]
            if len(call.args) > 1
            else call.kwargs.get("dim", call.kwargs.get("axis", 0))
        )
        rank = len(flow.shape) + 1
        dims = {dim % rank for dim in (given if isinstance(given, tuple | list) else [given])}
        if rank == 3 and dims == {1}:
            flow = flow.then(permuting(flow.shape, (1, 0)))
            dims = {2}
        require(rank in (3, 4) and min(dims) > 1, f" along the dim {given}")
        size = [1 if dim in dims else flow.shape[dim - 1] for dim in range(2, rank)]
        name = f"Adaptive{'Avg' if call.name == 'mean' else 'Max'}Pool{rank - 2}d"
        pooled = flow.then(Step(name, {"output_size": size}, shape=(flow.shape[0], *size)))
        return pooled.moved(pooled.index.view(value.snapshot.shape))

    def _recur(self, value: Value, call: Call) -> Flow:
        if call not in self._recurrent:
            self._recurrent[call] = self._recurrent_results(call)
        require(value.output < 2, " whose cell state is used")
        return self._recurrent[call][value.output]

    def _recurrent_results(self, call: Call) -> list[Flow]:
        """The flows of the outputs and of the final hidden states."""
        require(isinstance(call.args[3], bool), " on packed sequences")
        rows, state, weights, has_bias, layers, dropout, _, bidirectional, batch_first = call.args
        is_zero = [
            not (it.has_rows or it.has_parameters or it.snapshot.any()) for it in tree_leaves(state)
        ]
        require(all(is_zero), " that starts from another state than zeros")
        flow = self.flows[rows]
        sequences = settled(flow if batch_first else flow.moved(flow.index.transpose(0, 1)))
        if sequences is None:
            raise ArgumentError(" whose steps run over the rows of the batch")
        width = weights[1].snapshot.shape[1]
        require(
            len(weights[1].snapshot) == width * (4 if call.name == "lstm" else 3), " with proj_size"
        )
        arguments = {"hidden_size": width, "num_layers": layers, "bias": has_bias}
        arguments |= {"dropout": dropout if layers > 1 else 0.0, "bidirectional": bidirectional}
        step = weighted(call.name.upper(), arguments, *map(source_of, weights))
        directions = 2 if bidirectional else 1
        after = sequences.then(replace(step, shape=(sequences.shape[0], directions * width)))

        # `[layers * directions, rows, width]`. Only the last layer's states are among the outputs.
        hidden = torch.full((layers * directions, self.rows, width), -math.prod(after.index.shape))
        hidden[-directions] = after.index[:, -1, :width]
        if bidirectional:
            hidden[-1] = after.index[:, 0, width:]
        outputs = after.index if batch_first else after.index.transpose(0, 1)
        return [after.moved(outputs), after.moved(hidden)]


def mean_of_sample(call: Call) -> Value | None:
    """`mean`, if the call is `mean + noise * deviation` in any of its spellings."""
    inputs = call.inputs()
    if call.name == "normal" and len(call.args) == 2 and inputs and inputs[0].has_rows:
        return inputs[0]
    clean = [it for it in inputs if it.has_rows and not it.has_noise]
    if not clean or not any(it.has_noise for it in inputs):
        return None
    is_sum = ARITHMETIC.get(call.name, ("",))[0] == "add"
    return clean[0] if is_sum or (call.name == "addcmul" and clean[0] is inputs[0]) else None


def operands(call: Call) -> list[Value]:
    """The tensors of rows whose values the result depends on, once the noise is zero."""
    if mean := mean_of_sample(call):
        return [mean]
    inputs = call.inputs()
    only_first = call.name in COPIES or call.name.endswith("_as")
    return [it for it in (inputs[:1] if only_first else inputs) if it.has_rows]


def source_of(value: Value) -> Source:
    """The parameter or the buffer that a layer's tensor is, perhaps transposed."""
    transposed = False
    while call := value.call:
        is_transposition = call.name in ("t", "T", "mT", "transpose") and value.snapshot.dim() == 2
        if not is_transposition and call.name not in COPIES:
            raise ArgumentError(f" with a weight that is computed by {call.name}")
        transposed ^= is_transposition
        value = call.args[0]
    return Source(value.tensor, transposed)


def with_bias(flow: Flow, bias: Source, width: int) -> Flow:
    """`x @ weight + bias` is one linear layer."""
    last = flow.steps[-1] if flow.steps else Step("")
    takes_it = last.name == "Linear" and not last.arguments["bias"] and last.shape[-1] == width
    require(takes_it and bias.tensor.shape == (width,), " with a parameter")
    step = replace(
        last, arguments=last.arguments | {"bias": True}, tensors=(*last.tensors, (bias,))
    )
    return replace(flow, steps=(*flow.steps[:-1], step))
