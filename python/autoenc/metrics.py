"""Measures of codes and of data, computed in Rust."""

import json
from typing import Any

from . import _inputs, _native


def trustworthiness(X: Any, codes: Any, *, n_neighbors: int = 5) -> float:
    """From 0 to 1: how near in `X` the rows are that are neighbours among the `codes`.

    It is scikit-learn's, with Euclidean distances. `n_neighbors` must be under half the rows.
    """
    return _native.trustworthiness(_inputs.convert(X), _inputs.convert(codes), n_neighbors)


def continuity(X: Any, codes: Any, *, n_neighbors: int = 5) -> float:
    """From 0 to 1: how near among the `codes` the rows are that are neighbours in `X`."""
    return trustworthiness(codes, X, n_neighbors=n_neighbors)


def intrinsic_dimension(X: Any, *, scale: str = "auto") -> dict[str, Any]:
    """What `autoenc dim --json` prints: `maximum_likelihood`, `two_nn`, `corner` and `l_curve`."""
    found: dict[str, Any] = json.loads(_native.dimensions(_inputs.convert(X, min_rows=2), scale))
    return found
