"""Reduces data with autoencoders, and tells the truth about whether they beat PCA."""

from typing import TYPE_CHECKING, Any

from ._native import __version__

if TYPE_CHECKING:
    from .estimator import Autoencoder, load
    from .metrics import continuity, intrinsic_dimension, trustworthiness

__all__ = [
    "Autoencoder",
    "__version__",
    "continuity",
    "intrinsic_dimension",
    "load",
    "trustworthiness",
]


def __getattr__(name: str) -> Any:
    # The command starts in this package too, and must not wait for scikit-learn.
    if name in __all__:
        from . import estimator, metrics

        return getattr(metrics if hasattr(metrics, name) else estimator, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
