"""The layer for each torch function of one tensor of rows.

Each function here has the name and the parameters of the torch function, so Python binds a call's
arguments for us. `input` is the tensor of rows. The result's `shape` is filled in by the caller.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from .flow import Source, Step

Sizes: TypeAlias = int | Sequence[int]

# JSON has no infinity.
LARGEST = 3.4e38


class ArgumentError(Exception):
    """The layer exists, but not with this argument. The message follows the function's name."""


# By the function's name: what makes its step, and the axes at the end that it takes as one piece.
# With `None` it takes whole rows, and with 0 single values.
OPERATIONS: dict[str, tuple[Callable[..., Step], int | None]] = {}


def translates(
    *names: str, axes: int | None = None
) -> Callable[[Callable[..., Step]], Callable[..., Step]]:
    def register(function: Callable[..., Step]) -> Callable[..., Step]:
        OPERATIONS.update(dict.fromkeys(names or [function.__name__], (function, axes)))
        return function

    return register


def require(condition: object, detail: str) -> None:
    if not condition:
        raise ArgumentError(detail)


def weighted(name: str, arguments: dict[str, Any], *tensors: Source | None) -> Step:
    return Step(name, arguments, tuple((it,) for it in tensors if it))


def sides(input: Tensor) -> str:
    """`1d` or `2d`."""
    require(input.dim() in (3, 4), f" on a tensor of {input.dim()} axes")
    return f"{input.dim() - 2}d"


def sizes(**named: Any) -> dict[str, Any]:
    """Without those that are not given. A list of one size stands for that size on each side."""
    lists = {key: list(it) if isinstance(it, tuple | list) else it for key, it in named.items()}
    given = {key: it for key, it in lists.items() if it is not None and it != []}
    return {
        key: it[0] if isinstance(it, list) and len(it) == 1 else it for key, it in given.items()
    }


@translates(axes=1)
def linear(input: Tensor, weight: Source, bias: Source | None = None) -> Step:
    require(weight.tensor.dim() == 2, " with a weight that is no matrix")
    outputs = weight.tensor.shape[weight.transposed]
    return weighted("Linear", {"out_features": outputs, "bias": bool(bias)}, weight, bias)


@translates("matmul", "mm", axes=1)
def matmul(input: Tensor, other: Source) -> Step:
    return linear(input, Source(other.tensor, not other.transposed))


@translates("conv1d", "conv2d")
def convolution(
    input: Tensor,
    weight: Source,
    bias: Source | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Step:
    require(not weight.transposed and input.dim() == weight.tensor.dim(), " without a batch")
    outputs, _, *kernel = weight.tensor.shape
    geometry = sizes(kernel_size=kernel, stride=stride, padding=padding, dilation=dilation)
    arguments = {"out_channels": outputs, **geometry, "groups": groups, "bias": bool(bias)}
    return weighted(f"Conv{sides(input)}", arguments, weight, bias)


@translates("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    input: Tensor,
    weight: Source,
    bias: Source | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Step:
    arguments = convolution(input, weight, bias, stride, padding, dilation, groups).arguments
    arguments |= sizes(out_channels=weight.tensor.shape[1] * groups, output_padding=output_padding)
    return weighted(f"ConvTranspose{sides(input)}", arguments, weight, bias)


@translates()
def batch_norm(
    input: Tensor,
    running_mean: Source | None,
    running_var: Source | None,
    weight: Source | None = None,
    bias: Source | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Step:
    require(running_mean and not training, " without running statistics")
    require(bool(weight) == bool(bias), " with a weight and no bias")
    name = "BatchNorm" + ("1d" if input.dim() == 2 else sides(input))
    # Outside training, a module with `momentum=None` passes 0. Its statistics must still move here.
    arguments = {"eps": eps, "momentum": momentum or 0.1, "affine": bool(weight)}
    return weighted(name, arguments, weight, bias, running_mean, running_var)


@translates()
def instance_norm(
    input: Tensor,
    running_mean: Source | None = None,
    running_var: Source | None = None,
    weight: Source | None = None,
    bias: Source | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Step:
    require(not running_mean, " with running statistics")
    arguments = {"eps": eps, "affine": bool(weight)}
    return weighted(f"InstanceNorm{sides(input)}", arguments, weight, bias)


@translates()
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Source | None = None,
    bias: Source | None = None,
    eps: float = 1e-5,
) -> Step:
    arguments = {"num_groups": num_groups, "eps": eps, "affine": bool(weight)}
    return weighted("GroupNorm", arguments, weight, bias)


@translates(axes=1)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Source | None = None,
    bias: Source | None = None,
    eps: float = 1e-5,
) -> Step:
    affine = {"elementwise_affine": bool(weight), "bias": bool(bias)}
    arguments = {"normalized_shape": list(normalized_shape), "eps": eps, **affine}
    return weighted("LayerNorm", arguments, weight, bias)


@translates(axes=0)
def dropout(input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Step:
    return Step("Dropout", {"p": p})


@translates("dropout1d", "dropout2d", "feature_dropout")
def channel_dropout(input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Step:
    return Step("Dropout" + ("" if input.dim() == 2 else sides(input)), {"p": p})


@translates("max_pool1d", "max_pool2d", "max_pool1d_with_indices", "max_pool2d_with_indices")
def max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Step:
    geometry = sizes(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
    return Step(f"MaxPool{sides(input)}", geometry | {"ceil_mode": ceil_mode})


@translates("avg_pool1d", "avg_pool2d")
def avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Step:
    require(divisor_override is None, " with divisor_override")
    geometry = sizes(kernel_size=kernel_size, stride=stride, padding=padding)
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return Step(f"AvgPool{sides(input)}", geometry | options)


@translates("adaptive_avg_pool1d", "adaptive_avg_pool2d")
def adaptive_avg_pool(input: Tensor, output_size: Any) -> Step:
    return Step(f"AdaptiveAvgPool{sides(input)}")


@translates("adaptive_max_pool1d", "adaptive_max_pool2d")
def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Step:
    return Step(f"AdaptiveMaxPool{sides(input)}")


@translates("interpolate", "upsample")
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Step:
    if mode == "area":
        return Step(f"AdaptiveAvgPool{sides(input)}")
    require(mode in ("nearest", "linear", "bilinear", "bicubic"), f" with the mode {mode}")
    require(not antialias, " with antialias")
    options = {"mode": mode, "align_corners": bool(align_corners)}
    # In these cases only the sizes place the pixels, and the caller fills those in.
    if size is not None or align_corners or recompute_scale_factor:
        return Step("Upsample", options)
    return Step("Upsample", options | sizes(scale_factor=scale_factor))


@translates()
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Step:
    return Step("PixelShuffle", {"upscale_factor": upscale_factor})


@translates()
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Step:
    require(not any(pad[4:]), " of the channels")
    kinds = {"constant": "Constant", "reflect": "Reflection", "replicate": "Replication"}
    padding = [int(amount) for amount in pad[:4]]
    name = f"{kinds.get(mode, 'Circular')}Pad{len(padding) // 2}d"
    return Step(name, {"padding": padding} | ({"value": value} if value else {}))


@translates()
def prelu(input: Tensor, weight: Source) -> Step:
    return weighted("PReLU", {"num_parameters": weight.tensor.numel()}, weight)


@translates()
def softmax(input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Step:
    return Step("Softmax", {"dim": 1 if dim is None else dim})


@translates()
def normalize(
    input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Step:
    require(p == 2, f" with p={p}")
    return Step("Normalize", {"dim": dim, "eps": eps})


@translates("clamp", "clip", "clamp_min", axes=0)
def clamp(input: Tensor, min: float | None = None, max: float | None = None) -> Step:
    require(not isinstance(min, Source) and not isinstance(max, Source), " to tensors")
    low = -LARGEST if min is None else min
    return Step("Hardtanh", {"min_val": low, "max_val": LARGEST if max is None else max})


@translates("pow", axes=0)
def power(input: Tensor, exponent: float) -> Step:
    require(exponent == 2, f" with the exponent {exponent}")
    return Step("Quadratic")


@translates("neg", axes=0)
def negative(input: Tensor) -> Step:
    return Step("Affine", {"scale": -1.0, "shift": 0.0})


def activation(name: str, *parameters: str) -> Callable[..., Step]:
    """For a function that takes the module's `parameters`, in their order, and then `inplace`."""

    def step(input: Tensor, *args: Any, **kwargs: Any) -> Step:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        return Step(name, {key: value for key, value in given.items() if key != "inplace"})

    return step


ACTIVATIONS = {
    "sigmoid": activation("Sigmoid"),
    "tanh": activation("Tanh"),
    "relu": activation("ReLU"),
    "relu6": activation("ReLU6"),
    "leaky_relu": activation("LeakyReLU", "negative_slope"),
    "elu": activation("ELU", "alpha"),
    "celu": activation("CELU", "alpha"),
    "selu": activation("SELU"),
    "silu": activation("SiLU"),
    "gelu": activation("GELU", "approximate"),
    "mish": activation("Mish"),
    "softplus": activation("Softplus", "beta", "threshold"),
    "softsign": activation("Softsign"),
    "log_sigmoid": activation("LogSigmoid"),
    "hardtanh": activation("Hardtanh", "min_val", "max_val"),
    "hardsigmoid": activation("Hardsigmoid"),
    "hardswish": activation("Hardswish"),
    "sin": activation("Sinusoid"),
    "square": activation("Quadratic"),
}
OPERATIONS.update({name: (step, 0) for name, step in ACTIVATIONS.items()})
