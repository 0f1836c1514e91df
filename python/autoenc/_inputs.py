"""Arrays, tensors and DataFrames in the forms that the Rust side reads."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

Column: TypeAlias = NDArray[np.float64] | list[str]
Input: TypeAlias = NDArray[Any] | list[str] | tuple[list[str], list[Column]]

_DTYPES = (np.float64, np.float32, np.uint8)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def convert(data: Any, min_rows: int = 1) -> Input:
    """A C-contiguous array is passed on as it is. Rust checks the values."""
    if type(data) is np.ndarray and _is_plain(data.dtype) and _is_shaped(data, min_rows):
        return _laid_out(data if data.dtype in _DTYPES else data.astype(np.float64))
    if np.ma.isMaskedArray(data) and _is_plain(data.dtype):
        return convert(np.where(np.ma.getmaskarray(data), np.nan, np.asarray(data)), min_rows)
    if is_frame(data):
        names = [str(name) for name in data.columns]
        series = data.get_columns() if hasattr(data, "get_columns") else dict(data.items()).values()
        if len(series) != len(names):
            raise ValueError("X has several columns of the same name")
        return names, [_column(column) for column in series]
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


def in_one_piece(frame: Any, wanted: list[str]) -> Any:
    """The `wanted` columns of a pandas DataFrame as an array, if reading them as a table would find
    nothing to convert or to warn of. Otherwise the frame as it is."""
    names, chosen = list(map(str, frame.columns.tolist())), frame
    if names != wanted:
        places = {name: at for at, name in enumerate(names)}
        if len(places) < len(names) or not places.keys() >= set(wanted):
            return frame
        chosen = frame.iloc[:, [places[name] for name in wanted]]
    if len(frame) == 0 or not all(map(_is_plain, set(chosen.dtypes.tolist()))):
        return frame
    numbers = chosen.to_numpy()
    return numbers if _is_plain(numbers.dtype) and not np.isnan(numbers[0]).any() else frame


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """An array that came over a network, or from a buffer, may start at any byte."""
    return np.require(array, requirements="A")


def as_table(data: Any) -> Input:
    """An array whose cells may be categories, as a table with no header."""
    cells = np.asarray(data, dtype=object)
    if cells.ndim != 2:
        raise ValueError(f"X has the shape {cells.shape}, and needs rows and columns")
    columns: list[Column] = [
        ["" if it is None or it != it else str(it) for it in column] for column in cells.T
    ]
    return [""] * len(columns), columns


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


def _column(series: Any) -> Column:
    values = series.to_numpy()
    if _is_plain(values.dtype) and not is_categorical(series.dtype):
        return np.asarray(values, dtype=np.float64)
    missing = series.isna() if hasattr(series, "isna") else series.is_null()
    cells = list(map(str, values))
    for row in np.flatnonzero(missing.to_numpy()).tolist():
        cells[row] = ""
    return cells


def is_categorical(dtype: Any) -> bool:
    return type(dtype).__name__.startswith(("Categorical", "Enum"))
