"""Many machines, through Dask. The workers need autoenc; install it as `autoenc[dask]`."""

import json
import math
from collections.abc import Callable, Iterable
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from distributed import Client, get_client

from . import _inputs, _native
from .estimator import Autoencoder

# The number of rows that set the scale of a merged PCA's anomaly scores.
_SAMPLE = 10_000


def run(
    experiment: str | PathLike[str],
    out: str | PathLike[str],
    *,
    assignments: Iterable[str] = (),
    threads: int = 1,
    client: Client | None = None,
) -> list[dict[str, Any]]:
    """`autoenc run`, with each run as a task on so many `threads`. Gives the rows of results.csv.

    The experiment, its data and `out` must be at the same paths on all machines. The run of a
    worker that dies goes on elsewhere, from its checkpoint. `assignments` are `KEY=VALUE`.
    """
    client = client or get_client()
    given = list(assignments)
    paths = Path(experiment).absolute(), Path(out).absolute()
    names = _native.runs(paths[0], given)
    tasks = [client.submit(_run, *paths, given, name, threads, pure=False) for name in names]
    lost = [task.exception() for task in tasks]
    rows: list[dict[str, Any]] = json.loads(_native.run(*paths, given, None, None))
    for row, task, why in zip(rows, tasks, lost, strict=True):
        if row["failure"] == "not run":
            row["failure"] = str(why or task.result() or f"the worker's {paths[1]} is another")
    return rows


def _run(experiment: Path, out: Path, given: list[str], name: str, threads: int) -> Any:
    return json.loads(_native.run(experiment, out, given, name, threads))[0]["failure"]


def encode(model: Autoencoder, X: Any) -> da.Array:
    """The codes of a Dask array or DataFrame, lazily, a partition at a time."""
    return _by_partition(Autoencoder.transform, model, X, (model.n_components_,))


def score(model: Autoencoder, X: Any) -> da.Array:
    """As `autoenc score`: higher is more anomalous."""
    return _by_partition(lambda model, rows: -model.score_samples(rows), model, X, ())


def _by_partition(
    method: Callable[[Autoencoder, Any], Any], model: Autoencoder, X: Any, shape: tuple[int, ...]
) -> da.Array:
    if "framing" in (json.loads(model._model.describe())["data"] or {}) and X.ndim < 3:
        raise ValueError("the model's windows would cross the partitions; give whole windows")
    # The workers need neither the run's records, which hold its codes, nor threads of our own.
    bare = Autoencoder(n_jobs=1)
    bare._adopt(model._model)
    shared = delayed(bare)
    parts = [
        da.from_delayed(delayed(_apply)(method, shared, part, shape), (rows, *shape), np.float32)
        for part, rows in _partitions(X)
    ]
    joined: da.Array = da.concatenate(parts)
    return joined


def _apply(method: Callable[..., Any], model: Autoencoder, part: Any, shape: Any) -> Any:
    return method(model, part) if len(part) else np.empty((0, *shape), np.float32)


def _partitions(X: Any) -> list[tuple[Any, float]]:
    """Partitions of whole rows, each with their number, or NaN where that is not known yet."""
    if _inputs.is_frame(X):
        return [(part, np.nan) for part in X.to_delayed()]
    X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    return list(zip(X.to_delayed().ravel(), X.chunks[0], strict=True))


def pca(X: da.Array, n_components: int, *, scale: str = "none") -> Autoencoder:
    """Exact PCA of a Dask array in one pass: each partition gives its moments, which are merged.

    `scale` is none, center, shared, standard or minmax.
    """
    if _inputs.is_frame(X):
        raise ValueError("give the DataFrame's columns of numbers, with .to_dask_array()")
    partitions = _partitions(X)
    share = math.ceil(_SAMPLE / len(partitions))
    parts = [delayed(_summary)(part, share) for part, _ in partitions]
    while len(parts) > 1:
        parts = [delayed(_merged)(parts[at : at + 4]) for at in range(0, len(parts), 4)]
    if not (whole := parts[0].compute()):
        raise ValueError("X has no rows")
    model = Autoencoder(n_components, method="pca", settings={"data.scale": scale})
    moments, sample = map(_inputs.aligned, whole)
    model._adopt(_native.pca_of_moments(moments, sample, scale, n_components))
    return model


def _summary(part: Any, share: int) -> Any:
    """A partition's moments and about `share` of its rows, unless it is empty."""
    if not len(part):
        return None
    sample = part[:: math.ceil(len(part) / share)]
    return _native.moments(_inputs.convert(part), 1), _inputs.convert(sample)


def _merged(summaries: list[Any]) -> Any:
    if not (filled := [it for it in summaries if it]):
        return None
    moments, samples = zip(*filled, strict=True)
    return reduce(_native.merge_moments, map(_inputs.aligned, moments)), np.concatenate(samples)
