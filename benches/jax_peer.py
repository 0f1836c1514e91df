"""JAX at its best: a whole epoch under `jit` and `scan`, with its buffers donated."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from peer import DEVICE, Saved, Ways

Tree: TypeAlias = dict[str, Array]

FUNCTIONS: dict[str, Any] = {"sigmoid": jax.nn.sigmoid, "relu": jax.nn.relu, "silu": jax.nn.silu}


def use_threads(count: int) -> None:
    """XLA takes the cores that the process is held to."""


def lstm(x: Array, own: Callable[[str], Array]) -> Array:
    def step(state: tuple[Array, Array], sums: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(sums + state[0] @ own("weight_hh_l0").T, 4, 1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    sums = x.swapaxes(0, 1) @ own("weight_ih_l0").T + own("bias_ih_l0") + own("bias_hh_l0")
    rest = jnp.zeros((len(x), sums.shape[2] // 4))
    return lax.scan(step, (rest, rest), sums)[1].swapaxes(0, 1)


def convolve(x: Array, weight: Array, layer: dict[str, Any]) -> Array:
    run = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    if layer["layer"] == "conv":
        padding = [(it, it) for it in layer["padding"]]
        return run(x, weight.transpose(2, 3, 1, 0), layer["stride"], padding)
    sides = zip(layer["kernel"], layer["padding"], layer["output_padding"], strict=True)
    padding = [(size - 1 - cut, size - 1 - cut + more) for size, cut, more in sides]
    return run(x, weight.transpose(2, 3, 0, 1)[::-1, ::-1], (1, 1), padding, layer["stride"])


def half(saved: Saved, name: str, weights: Tree, x: Array, logits: bool = False) -> Array:
    """Images have their channels last. A variational encoder gives means and log variances."""
    kind = jnp.bfloat16 if saved.train["precision"] == "bf16" else jnp.float32
    layers = saved.layers[name][: -1 if logits else None]
    if name == "encoder":
        x = x.reshape(-1, *saved.shape)
        x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
    for at, layer in enumerate(layers):
        own = partial(lambda place, key: weights[f"{place}.{key}"], f"{name}.{at}")
        match layer["layer"]:
            case "linear":
                tied = layer.get("tied")
                weight = own("weight").T if tied is None else weights[f"encoder.{tied}.weight"]
                x = jnp.dot(x.astype(kind), weight.astype(kind), preferred_element_type="float32")
            case "conv" | "deconv":
                x = convolve(x, own("weight"), layer)
            case "activation":
                x = FUNCTIONS[layer["function"]](x)
            case "flatten":
                x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
            case "unflatten":
                x = x.reshape(-1, *layer["shape"]).transpose(0, 2, 3, 1)
            case "lstm":
                x = lstm(x, own)
            case "last":
                x = x[:, -1]
            case "repeat":
                x = x[:, None].repeat(layer["steps"], 1)
        x = x + weights[f"{name}.{at}.bias"] if f"{name}.{at}.bias" in weights else x
    return x.reshape(len(x), -1)


def decode(saved: Saved, weights: Tree, codes: Array, logits: bool = False) -> Array:
    y = half(saved, "decoder", weights, codes, logits)
    if "low" not in saved.state:
        return y
    return y + lax.stop_gradient(y.clip(saved.state["low"], saved.state["high"]) - y)


def weights_of(saved: Saved) -> Tree:
    return {key: jnp.array(value) for key, value in saved.state.items() if "." in key}


def stack(*widths: int) -> list[tuple[Array, Array]]:
    rng = np.random.default_rng(0)
    return [
        (jnp.array(rng.uniform(-1, 1, shape) / shape[0] ** 0.5), jnp.zeros(shape[1]))
        for shape in pairwise(widths)
    ]


def through(layers: list[tuple[Array, Array]], x: Array, between: Any) -> Array:
    for weight, bias in layers[:-1]:
        x = between(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def epochs(
    gradient: Callable[..., Any],
    weights: Any,
    data: tuple[Array, ...],
    batch: int,
    decay: float,
    unroll: int = 1,
) -> Ways:
    """Adam on `gradient(weights, key, *batch)`."""
    count = len(data[0])
    assert count % batch == 0

    @partial(jax.jit, donate_argnums=0)
    def run(state: Any, order: Array, data: tuple[Array, ...]) -> Any:
        def step(state: Any, rows: Array) -> tuple[Any, None]:
            w, m, v, t = state
            key = jax.random.fold_in(jax.random.key(0, impl="rbg"), t)
            g = gradient(w, key, *(it[rows] for it in data))
            g = jax.tree.map(lambda g, w: g + decay * w, g, w)
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            rate = 1e-4 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            w = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), w, m, v)
            return (w, m, v, t + 1), None

        return lax.scan(step, state, order, unroll=unroll)[0]

    zeros = partial(jax.tree.map, jnp.zeros_like, weights)
    # The state is donated, so each way needs its own copy of the weights.
    weights = jax.tree.map(jnp.copy, weights)
    state, rng = (weights, zeros(), zeros(), jnp.int32(1)), np.random.default_rng(0)

    def epoch() -> None:
        nonlocal state
        state = jax.block_until_ready(run(state, rng.permutation(count).reshape(-1, batch), data))

    return {"scan": epoch}


def train(folder: str, data: str, compiles: bool) -> Ways:
    saved = Saved(folder, data)
    goal, dim, rows = saved.goal, saved.settings["model"]["dim"], jnp.array(saved.scaled())
    logistic, weights = goal["loss"] == "cross-entropy", weights_of(saved)
    whole = jax.jit(lambda w, x: decode(saved, w, half(saved, "encoder", w, x)[:, :dim]))
    if saved.train["precision"] == "f32":
        saved.check(np.asarray(in_f32(partial(whole, weights, rows))))

    def objective(both: tuple[Tree, Any], key: Array, x: Array) -> Array:
        (w, critic), total = both, jnp.float32(0)
        seen = x + jax.random.normal(key, x.shape) if goal["noise"] == "gaussian" else x
        codes = half(saved, "encoder", w, seen)
        if goal["l1"]:
            total += goal["l1"] * jnp.abs(codes).sum()
        if goal["kl"]:
            mean = codes.mean(0)
            total -= len(x) * (0.05 * jnp.log(mean) + 0.95 * jnp.log1p(-mean)).sum()
        if goal["contraction"]:
            total += ((codes * (1 - codes)) ** 2 * (w["encoder.0.weight"] ** 2).sum(1)).sum()
        if critic:
            fooled = through(lax.stop_gradient(critic), codes, jax.nn.relu)
            judged = jnp.stack([jax.random.normal(key, codes.shape), lax.stop_gradient(codes)])
            real, fake = through(critic, judged, jax.nn.relu)
            total -= jax.nn.log_sigmoid(jnp.stack([fooled, real, -fake])).sum()
        if goal["latent"] == "variational":
            mean, log_variance = jnp.split(codes, 2, 1)
            total += 0.5 * (mean**2 + jnp.expm1(log_variance) - log_variance).sum()
            codes = mean + jnp.exp(0.5 * log_variance) * jax.random.normal(key, mean.shape)
        y = decode(saved, w, codes, logistic)
        cells = jax.nn.softplus(y) - y * x if logistic else (y - x) ** 2
        cells = -8 * jnp.expm1(cells / -8) if goal["loss"] == "correntropy" else cells
        return jnp.divide(total + cells.sum(), len(x))

    critic = stack(dim, 128, 128, 1) if goal["latent"] == "adversarial" else []
    batch, decay = saved.train["batch_size"], saved.train["weight_decay"]
    run = partial(epochs, jax.grad(objective), (weights, critic), (rows,), batch, decay)
    if DEVICE == "cpu":
        return run()
    # cuDNN gives convolutions and LSTMs TF32 on every side, and so JAX gets it for those.
    if "layout" in saved.layers:
        return run() | {"unrolled": run(unroll=5)["scan"]}
    ways = {"scan": run()["scan"], "unrolled": run(unroll=5)["scan"]}
    return {way: partial(in_f32, job) for way, job in ways.items()} | {
        "TF32": run(unroll=5)["scan"]
    }


def in_f32(job: Callable[[], Any]) -> Any:
    """On a GPU, JAX rounds the operands of a product to TF32 unless it is told not to."""
    with jax.default_matmul_precision("float32"):
        return job()


def probe(data: str, labels: str) -> Ways:
    def loss(layers: Any, _: Array, x: Array, classes: Array) -> Array:
        logits = jax.nn.log_softmax(through(layers, x, jax.nn.sigmoid))
        return -jnp.take_along_axis(logits, classes[:, None], 1).mean()

    rows, classes = (jnp.array(np.load(name)) for name in (data, labels))
    return epochs(jax.grad(loss), stack(rows.shape[1], 1200, 10), (rows, classes), 100, 0.0)


def apply(folder: str, data: str, scores: bool) -> Ways:
    saved = Saved(folder, data)
    weights, rows = weights_of(saved), saved.raw.reshape(len(saved.raw), -1)

    @jax.jit
    def of(weights: Tree, x: Array) -> Array:
        x = (x - saved.state["shift"]) / saved.state["scale"] if "shift" in saved.state else x
        codes = half(saved, "encoder", weights, x)
        return ((decode(saved, weights, codes) - x) ** 2).sum(1) if scores else codes

    def in_chunks(size: int) -> Any:
        parts = [of(weights, rows[at : at + size]) for at in range(0, len(rows), size)]
        return np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])

    return {f"chunks of {size}": partial(in_chunks, size) for size in (256, 4096)}
