"""One recorded call of a module, or of one of its halves."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .recording import Recording, Value, watching

Half: TypeAlias = Callable[[Tensor], Any]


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

    @staticmethod
    def of_forward(module: nn.Module, rows: Tensor, **options: Any) -> "Run | None":
        """`None` if the module cannot be called on rows, as when it takes a dict of them."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return Run.of(module, module, rows, **options)
        except Exception:
            return None

    def check_escapes(self, result: Value) -> None:
        """Refuses code that reads the rows' values on its way to `result`, other than to assert."""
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
