"""Reduces data with autoencoders, and tells the truth about whether they beat PCA."""

from typing import TYPE_CHECKING, Any

from . import _torch_version

_torch_version.check()

from ._native import __version__  # noqa: E402

if TYPE_CHECKING:
    from .estimator import Autoencoder, load
    from .metrics import continuity, intrinsic_dimension, trustworthiness
    from .torch_import import from_torch

__all__ = [
    "Autoencoder",
    "__version__",
    "continuity",
    "from_torch",
    "intrinsic_dimension",
    "load",
    "trustworthiness",
]


def __getattr__(name: str) -> Any:
    # The command starts in this package too, and must not wait for scikit-learn.
    if name in __all__:
        from . import estimator, metrics, torch_import

        return next(vars(it)[name] for it in (estimator, metrics, torch_import) if name in vars(it))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
