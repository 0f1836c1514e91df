"""Writes traced steps down as lists of layers, with their tensors and the module's keys."""

import base64
import json
import math
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from .flow import Shape, Source, Step
from .movement import simplified
from .recording import UnsupportedError


def memory_of(tensor: Tensor) -> tuple[int, int]:
    """The same for two parameters of which one is the other transposed."""
    return tensor.data_ptr(), tensor.numel()


class Listing:
    """`network` is a `ForeignNetwork` as JSON, and `tensors` are its tensors as safetensors."""

    def __init__(
        self, module: nn.Module, shape: Shape, encoder: tuple[Step, ...], decoder: tuple[Step, ...]
    ) -> None:
        self._state = module.state_dict(keep_vars=True)
        self._arrays: list[Tensor] = []
        # By its memory, where each of the module's tensors has gone, and how it was found.
        self._places: dict[tuple[int, int], tuple[dict[str, Any], Source]] = {}
        # By the memory of its weight, the index and the weight of each of the encoder's entries.
        self._tie_sources: dict[tuple[int, int], tuple[int, Step]] = {}

        encoder_steps = simplified(encoder, shape)
        decoder_steps = simplified(decoder, encoder[-1].shape if encoder else shape)
        # Rows come and go in any shape, so these reshapings would only slow the network.
        input_shape = shape
        if (
            encoder_steps
            and encoder_steps[0].name == "Reshape"
            and len(encoder_steps[0].shape) <= 3
        ):
            input_shape = encoder_steps.pop(0).shape
        if decoder_steps and decoder_steps[-1].name == "Reshape":
            decoder_steps.pop()
        if len(input_shape) > 3:
            encoder_steps.insert(0, Step("Reshape", {"shape": list(input_shape)}))
            input_shape = (math.prod(input_shape),)

        encoder_entries = [self._entry(step) for step in encoder_steps]
        for index, step in enumerate(encoder_steps):
            if step.name in ("Linear", "Conv2d"):
                self._tie_sources[memory_of(step.tensors[0][0].tensor)] = index, step
        network = {
            "shape": shape,
            "input_shape": input_shape,
            "encoder": encoder_entries,
            "decoder": [self._entry(step) for step in decoder_steps],
            "keys": [
                self._key(key, it) for key, it in self._state.items() if isinstance(it, Tensor)
            ],
        }
        self.network = json.dumps(network)
        self.tensors = save({f"{index:06}": it for index, it in enumerate(self._arrays)})

    def _entry(self, step: Step) -> Any:
        if step.branches:
            body, shortcut = ([self._entry(it) for it in branch] for branch in step.branches)
            return {"Residual": {"body": body, "shortcut": shortcut} if shortcut else body}
        step = self._tied(step)
        for parts in step.tensors:
            self._add_tensor(parts)
        return {step.name: step.arguments} if step.arguments else step.name

    def _tied(self, step: Step) -> Step:
        """A layer of the decoder that uses an encoder's weight, transposed, keeps none itself."""
        weight = step.tensors[0][0] if step.tensors else None
        if weight is None or memory_of(weight.tensor) not in self._tie_sources:
            return step
        index, source = self._tie_sources[memory_of(weight.tensor)]
        if step.name == "Linear":
            is_transpose = as_ours(weight).stride() == as_ours(source.tensors[0][0]).T.stride()
        else:
            is_transpose = step.name == "ConvTranspose2d"
        if not is_transpose:
            return step
        return replace(
            step, arguments=step.arguments | {"tied_to": index}, tensors=step.tensors[1:]
        )

    def _add_tensor(self, parts: tuple[Source, ...]) -> None:
        offset = 0
        for part in parts:
            if memory_of(part.tensor) in self._places:
                keys = [
                    key
                    for key, it in self._state.items()
                    if memory_of(it) == memory_of(part.tensor)
                ]
                raise UnsupportedError(
                    f"{keys[0] if keys else 'a weight'} is used twice, and autoenc shares a weight "
                    "only between the encoder and its transpose in the decoder"
                )
            place = {"parameter": len(self._arrays), "offset": offset, "factor": part.factor}
            self._places[memory_of(part.tensor)] = place, part
            offset += part.tensor.numel()
        scaled = [as_ours(part).cpu().float() * part.factor for part in parts]
        self._arrays.append(torch.cat(list(map(torch.atleast_1d, scaled))).contiguous())

    def _key(self, key: str, tensor: Tensor) -> dict[str, Any]:
        entry = {"key": key, "shape": list(tensor.shape)}
        if memory_of(tensor) in self._places:
            place, part = self._places[memory_of(tensor)]
            is_other_view = tensor.dim() == 2 and tensor.stride() != part.tensor.stride()
            return entry | place | {"transposed": part.transposed != is_other_view}
        kind, name = (
            (torch.float64, "F64") if tensor.dtype == torch.float64 else (torch.float32, "F32")
        )
        if not tensor.is_floating_point():
            kind, name = torch.int64, "I64"
        cells = tensor.detach().cpu().to(kind).numpy().tobytes()
        return entry | {"dtype": name, "base64": base64.b64encode(cells).decode()}


def as_ours(source: Source) -> Tensor:
    tensor = source.tensor.detach()
    return tensor.T if source.transposed else tensor
