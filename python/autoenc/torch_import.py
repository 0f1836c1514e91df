"""`from_torch`: any ordinary PyTorch autoencoder as an `Autoencoder`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .estimator import Autoencoder

if TYPE_CHECKING:
    import torch

    from ._tracing.run import Half

# The module is watched on so many rows. With several, the batch's axis is told from the others.
TRACED_ROWS = 3
MOST_CHECKED_ROWS = 250
# Relative to the size of the results. Rounding leaves about 1e-6.
TOLERANCE = 1e-4


def from_torch(
    module: "torch.nn.Module",
    example: Any,
    *,
    encode: "Half | None" = None,
    decode: "Half | None" = None,
) -> Autoencoder:
    """A fitted `Autoencoder` with the layers and the weights of `module`, which is left as it is.

    The module is run on the first of the `example` rows, and each torch function that it calls
    becomes a layer. The result is then checked against the module on the others too. An operation
    that autoenc has no layer for is a `ValueError` that names it.

    `encode` and `decode` take and give tensors. By default they are the module's methods of those
    names, or else its `encoder` and `decoder`, or else the two sides of the narrowest point of
    `forward`. The codes of a variational encoder are its means.

    The estimator has `warm_start=True`, so `fit` trains this network further, and `state_dict()`
    gives its weights back under the module's own keys.
    """
    import torch

    from ._tracing.halves import find_halves
    from ._tracing.listing import Listing

    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"from_torch takes an nn.Module that is not scripted, and not {type(module).__name__}"
        )
    like = next(module.parameters(), torch.zeros(()))
    rows = example if isinstance(example, torch.Tensor) else torch.tensor(np.asarray(example))
    rows = rows[:MOST_CHECKED_ROWS].detach().to(like) if rows.dim() else rows
    if rows.dim() < 2 or not len(rows) or not rows.isfinite().all():
        raise ValueError("example must be a batch of one or more rows, with no NaN or infinity")
    traced = rows[torch.arange(TRACED_ROWS) % len(rows)]

    # DataParallel and torch.compile hold the module itself under these names.
    inner = module.module if isinstance(module, torch.nn.DataParallel) else module
    inner = getattr(inner, "_orig_mod", inner)
    try:
        halves = find_halves(inner, traced, encode, decode)
        batch_size = MOST_CHECKED_ROWS + TRACED_ROWS
    except RuntimeError:
        # Some modules have a batch of one row written into their reshapes.
        halves = find_halves(inner, traced[:1], encode, decode)
        batch_size = 1
    listing = Listing(module, tuple(rows.shape[1:]), halves.encoder, halves.decoder)
    estimator = Autoencoder(warm_start=True)
    estimator._adopt(_native.Model.of_layers(listing.network, listing.tensors))
    estimator.n_components = estimator.n_components_

    # A placeholder of zeros would hide a wrong weight, so nearby rows are checked too.
    noise = torch.rand(traced.shape, generator=torch.Generator().manual_seed(0)).to(like)
    rows = torch.cat([rows, traced + noise * (rows.std().nan_to_num() or 1.0) / 10])
    their_codes, their_rows = zip(*map(halves.reference, rows.split(batch_size)), strict=True)
    codes = estimator.transform(rows.cpu().float().numpy())
    tolerance = max(TOLERANCE, 10 * torch.finfo(like.dtype).eps)
    if their_codes[0] is not None:
        _check("codes", codes, their_codes, tolerance)
    _check("reconstructions", estimator.inverse_transform(codes), their_rows, tolerance)
    return estimator


def _check(what: str, ours: NDArray[Any], theirs: tuple[Any, ...], tolerance: float) -> None:
    """`theirs` has a tensor for each batch."""
    wanted = np.concatenate([batch.cpu().double().numpy().ravel() for batch in theirs])
    difference = np.linalg.norm(ours.ravel() - wanted) / (np.linalg.norm(wanted) or 1.0)
    if not difference <= tolerance:
        raise ValueError(
            f"the traced layers give {what} that differ from the module's by {difference:.1e} of "
            "their size; the module may treat a row by the others in its batch, or change a "
            "tensor through a view of it"
        )
