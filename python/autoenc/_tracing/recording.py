"""Notes the torch functions that a module calls, with their arguments and their results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

RANDOM = {"randn", "randn_like", "normal", "rand", "rand_like", "uniform", "bernoulli"}
# These take only the shape, the dtype or the device of their tensor.
LIKE = {f"{it}_like" for it in ("zeros", "ones", "empty", "full")} | {
    f"new{it}" for it in ("", "_zeros", "_ones", "_empty", "_full", "_tensor")
}
# These hand a tensor's values to Python, where we cannot follow them.
ESCAPES = {"bool", "item", "float", "int", "index", "tolist", "numpy", "array"}


class UnsupportedError(ValueError):
    """The module does something that no layer of autoenc does."""


@dataclass(eq=False)
class Call:
    """One call of a torch function. A `Value` stands in its arguments for each tensor."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The path of the innermost submodule that was running.
    module: str

    def inputs(self) -> list["Value"]:
        return [it for it in tree_leaves((self.args, self.kwargs)) if isinstance(it, Value)]

    def refusal(self, detail: str = "") -> UnsupportedError:
        place = f" (in {self.module})" if self.module else ""
        return UnsupportedError(f"autoenc has no layer for {self.name}{detail}{place}")


@dataclass(eq=False)
class Value:
    """A tensor at one moment. An operation in place makes a new `Value` of the same tensor."""

    tensor: Tensor
    # `None` for the rows, a parameter, a buffer or another tensor that was there before.
    call: Call | None = None
    # Which of the call's results it is.
    output: int = 0
    has_rows: bool = False
    has_noise: bool = False
    has_parameters: bool = False
    # The values at that moment.
    snapshot: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.snapshot = self.tensor.clone() if self.call or self.has_rows else self.tensor

    def ancestors(self) -> list["Value"]:
        """This value and all that it was computed from."""
        found = {self: None}
        waiting = [self]
        while waiting:
            call = waiting.pop().call
            new = [it for it in (call.inputs() if call else []) if it not in found]
            found |= dict.fromkeys(new)
            waiting += new
        return list(found)


def plain_name(function: Callable[..., Any]) -> str:
    """`relu` for `torch.relu`, `F.relu` and `Tensor.relu_`, and `T` for that property."""
    name: str = getattr(function, "__name__", repr(function))
    if name == "__get__":
        name = function.__self__.__name__  # type: ignore[attr-defined]
    return name.strip("_")


def view_of(tensor: Tensor) -> tuple[Any, ...]:
    """The same for two objects that show the same memory in the same way."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), type(tensor)


def is_whole_sample(name: str, args: tuple[Any, ...]) -> bool:
    """`torch.normal(mean, std)` is a sample around a tensor, and not the noise alone."""
    return name == "normal" and len(args) == 2 and isinstance(args[0], Tensor)


class Recording(TorchFunctionMode):
    """While it is active, dropout does nothing, and every random number is `noise`."""

    def __init__(self, noise: float, keeps_values: bool) -> None:
        super().__init__()
        self.noise = noise
        self.keeps_values = keeps_values
        self.values: list[Value] = []
        self.running: list[str] = []
        # The calls that gave Python values of the rows, each with the number of values before it.
        self.escapes: list[tuple[Call, int]] = []
        self._latest: dict[object, Value] = {}

    def value_of(self, tensor: Tensor) -> Value:
        known = self._latest.get(id(tensor)) or self._latest.get(view_of(tensor))
        return known or self.add(Value(tensor, has_parameters=isinstance(tensor, nn.Parameter)))

    def add(self, value: Value) -> Value:
        # The list keeps each tensor alive, so that no other gets its id.
        self.values.append(value)
        self._latest[id(value.tensor)] = value
        # `Variable(tensor)` makes a new object of a result, with no call that we would see.
        if value.call:
            self._latest[view_of(value.tensor)] = value
        return value

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = plain_name(func)
        if not self.keeps_values:
            return self._run(name, func, args, kwargs)
        if name == "broadcast_tensors":
            # As one call, it would make each result depend on all the tensors.
            shape = torch.broadcast_shapes(*(it.shape for it in args))
            return tuple(self.__torch_function__(Tensor.expand, (), (it, shape)) for it in args)
        noted_args, noted_kwargs = tree_map(
            lambda it: self.value_of(it) if isinstance(it, Tensor) else it, (args, kwargs)
        )
        call = Call(name, func, noted_args, noted_kwargs, self.running[-1] if self.running else "")
        result = self._run(name, func, args, kwargs)
        is_fresh = name in LIKE | RANDOM and not is_whole_sample(name, args)
        inputs = [] if is_fresh else call.inputs()
        if name in ("type_as", "to", "view_as", "reshape_as", "expand_as"):
            inputs = inputs[:1]
        has_rows = any(it.has_rows for it in inputs)
        changed = args[:1] if name in ("setitem", "set") else result
        tensors = [it for it in tree_leaves(changed) if isinstance(it, Tensor)]
        if name in ESCAPES and has_rows and not tensors:
            self.escapes.append((call, len(self.values)))
        for output, tensor in enumerate(tensors):
            has_noise = name in RANDOM or any(it.has_noise for it in inputs)
            has_parameters = any(it.has_parameters for it in inputs)
            self.add(Value(tensor, call, output, has_rows, has_noise, has_parameters))
        return result

    def _run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name in ("dropout", "dropout1d", "dropout2d", "feature_dropout"):
            return (args[0] if args else kwargs["input"]).clone()
        if name not in RANDOM:
            return function(*args, **kwargs)
        drawn = function(*args, **kwargs)
        if is_whole_sample(name, args):
            return args[0] + self.noise * args[1]
        return drawn.fill_(self.noise)


@contextmanager
def watching(
    module: nn.Module, noise: float = 0.0, is_training: bool = False, keeps_values: bool = True
) -> Iterator[Recording]:
    """Records within the block. The modules of `torch.nn` are in evaluation mode, and the user's
    own as `is_training` says. Their modes, their buffers and torch's generator are put back."""
    recording = Recording(noise, keeps_values)
    modes = {it: it.training for it in module.modules()}
    buffers = [(it, it.clone()) for it in module.buffers()]
    hooks = []
    for path, child in module.named_modules():
        child.training = is_training and not type(child).__module__.startswith("torch.nn")
        # These may be the user's own subclasses.
        if isinstance(child, nn.modules.batchnorm._NormBase | nn.RNNBase):
            child.training = False

        def enter(*_: Any, path: str = path) -> None:
            recording.running.append(path)

        def leave(*_: Any) -> None:
            recording.running.pop()

        hooks += [child.register_forward_pre_hook(enter), child.register_forward_hook(leave)]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), recording:
            yield recording
    finally:
        for hook in hooks:
            hook.remove()
        for child, mode in modes.items():
            child.training = mode
        for buffer, before in buffers:
            buffer.data.copy_(before)
