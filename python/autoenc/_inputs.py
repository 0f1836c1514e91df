"""Arrays, tensors and DataFrames in the forms that the Rust side reads."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from . import _frames
from ._frames import is_frame

__all__ = ["Input", "aligned", "convert", "is_frame", "labels"]

Input: TypeAlias = NDArray[Any] | list[str] | _frames.ArrowStream | _frames.Columns

_DTYPES = (np.float64, np.float32, np.uint8)


def convert(data: Any, min_rows: int = 1) -> Input:
    """A C-contiguous array is passed on as it is. Rust checks the values."""
    if type(data) is np.ndarray and _is_plain(data.dtype) and _is_shaped(data, min_rows):
        return _laid_out(data if data.dtype in _DTYPES else data.astype(np.float64))
    if np.ma.isMaskedArray(data) and _is_plain(data.dtype):
        return convert(np.where(np.ma.getmaskarray(data), np.nan, np.asarray(data)), min_rows)
    if is_frame(data):
        return _frames.convert(data)
    if _is_text(data):
        return [line if isinstance(line, str) else " ".join(line) for line in data]
    if hasattr(data, "detach"):
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() and data.itemsize < 4 else data
        return convert(data.numpy(), min_rows)
    options = {"allow_nd": True, "ensure_all_finite": False, "ensure_min_samples": min_rows}
    return _laid_out(check_array(data, dtype=_DTYPES, input_name="X", **options))


def _laid_out(array: NDArray[Any]) -> NDArray[Any]:
    """Rust turns a column-major matrix of floats faster than NumPy does."""
    flags = array.flags
    turns = flags.f_contiguous and array.ndim == 2 and array.dtype.kind == "f"
    return array if flags.aligned and (flags.c_contiguous or turns) else array.copy()


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """An array that came over a network, or from a buffer, may start at any byte."""
    return np.require(array, requirements="A")


def _is_text(data: Any) -> bool:
    """A list, an array or a Series of sentences, each a string or a list of words."""
    flat = isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1

    def is_sentence(line: Any) -> bool:
        return isinstance(line, str) or (
            isinstance(line, list) and all(isinstance(word, str) for word in line)
        )

    return flat and len(data) > 0 and all(map(is_sentence, data))


def labels(y: Any) -> list[str]:
    """Missing ones are empty."""
    cells = np.asarray(y).ravel().tolist()
    return ["" if it is None or str(it) in ("nan", "<NA>") else str(it) for it in cells]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _is_shaped(array: NDArray[Any], min_rows: int) -> bool:
    return array.ndim >= 2 and array.size > 0 and len(array) >= min_rows
