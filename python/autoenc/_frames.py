"""Frames as Arrow's columns, which Rust reads as it reads a Parquet file."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# NumPy's types whose memory Arrow can take as it is.
_SHARED_DTYPES = frozenset(
    map(np.dtype, ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
)


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class Columns(NamedTuple):
    """A table by its columns, each a vector of NumPy's numbers or a chunked array of Arrow's."""

    names: list[str]
    arrays: list[Any]
    # The names of the columns that were the index.
    index_names: list[str]


def is_frame(data: Any) -> bool:
    """A Series has `dtypes` and a stream too, but neither columns nor a schema."""
    kind = type(data)
    if hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "schema"):
        return True
    return hasattr(kind, "columns") and hasattr(kind, "dtypes")


def _is_pandas(frame: Any) -> bool:
    return hasattr(type(frame), "iloc")


def has_no_names(frame: Any) -> bool:
    """Whether pandas has only numbered the columns, as it does for an array."""
    return is_frame(frame) and _is_pandas(frame) and not any(isinstance(it, str) for it in frame)


def convert(frame: Any, wanted: Collection[str] = ()) -> ArrowStream | Columns:
    """If a pandas DataFrame has all the `wanted` columns, its others are not converted."""
    if _is_pandas(frame):
        return _from_pandas(frame, wanted)
    if not hasattr(frame, "__arrow_c_stream__"):
        kind = type(frame).__name__
        raise ValueError(f"X is a {kind} that gives no Arrow stream; convert it with to_pandas()")
    if hasattr(type(frame), "get_columns"):
        return _from_polars(frame)
    stream: ArrowStream = frame
    return stream


def as_matrix(frame: Any, wanted: list[str]) -> NDArray[Any] | None:
    """The `wanted` columns of a short pandas DataFrame, if all are plain numbers.

    The result is that of `convert`, which for one row of 784 columns takes eight times as long:
    it spends a microsecond on each column, where pandas can hand over all of them at once.
    """
    if not wanted or not _is_pandas(frame) or not 0 < len(frame) < 10_000:
        return None
    names = list(map(str, frame.columns.tolist()))
    if names != wanted:
        places = {name: at for at, name in enumerate(names)}
        if len(places) < len(names) or not places.keys() >= set(wanted):
            return None
        frame = frame.iloc[:, [places[name] for name in wanted]]
    dtypes = set(frame.dtypes.tolist())
    # Booleans beside numbers would become objects.
    if not dtypes <= _SHARED_DTYPES or (len(dtypes) > 1 and np.dtype(bool) in dtypes):
        return None
    matrix: NDArray[Any] = frame.to_numpy()
    # A column with no values needs the warning that only a table gets.
    return None if np.isnan(matrix[0]).any() else matrix


def from_array(data: Any) -> Columns:
    """An array whose cells may be categories, as a table with no header."""
    cells = np.asarray(data, dtype=object)
    if cells.ndim != 2:
        raise ValueError(f"X has the shape {cells.shape}, and needs rows and columns")
    return Columns([""] * cells.shape[1], [_to_arrow(column) for column in cells.T], [])


def _from_polars(frame: Any) -> ArrowStream:
    """Arrow cannot take polars' objects, 128-bit integers or untyped nulls, so they go as text."""
    import polars as pl

    foreign = ("Object", "Int128", "UInt128", "Null")
    for at, dtype in enumerate(frame.dtypes):
        if type(dtype).__name__ in foreign:
            column = frame.to_series(at)
            texts = [None if cell is None else str(cell) for cell in column]
            frame = frame.with_columns(pl.Series(column.name, texts, pl.String))
    stream: ArrowStream = frame
    return stream


def _from_pandas(frame: Any, wanted: Collection[str]) -> Columns:
    """pandas' own stream refuses a column of mixed types, and takes a millisecond for one row."""
    names = list(map(str, frame.columns.tolist()))
    columns = dict(zip(names, _column_values(frame), strict=True))
    if len(columns) < len(names):
        raise ValueError("X has several columns of the same name")
    if wanted and all(map(columns.__contains__, wanted)):
        return Columns(list(wanted), [_to_array(columns[name]) for name in wanted], [])

    index = _index_levels(frame.index, taken=columns)
    columns |= index
    return Columns(list(columns), list(map(_to_array, columns.values())), list(index))


def _column_values(frame: Any) -> Iterable[Any]:
    """`items` makes a Series of each column, which takes fifty times as long as pandas' own way."""
    values: Iterable[Any]
    if hasattr(type(frame), "_iter_column_arrays"):
        values = frame._iter_column_arrays()
    else:
        values = (column.array for _, column in frame.items())
    return values


def _index_levels(index: Any, taken: Collection[str]) -> dict[str, Any]:
    """Under the names that `to_parquet` gives them. The default index says nothing."""
    if type(index).__name__ == "RangeIndex" and index.name is None:
        return {}
    levels = {}
    for at, name in enumerate(index.names):
        is_usable = name is not None and str(name) not in taken
        level = index.get_level_values(at)
        values = level.to_numpy() if isinstance(level.dtype, np.dtype) else level.array
        levels[str(name) if is_usable else f"__index_level_{at}__"] = values
    return levels


def _to_array(values: Any) -> Any:
    if type(values) is np.ndarray and values.dtype in _SHARED_DTYPES:
        flags = values.flags
        return values if flags.c_contiguous and flags.aligned else values.copy()
    if type(values).__name__ in ("SparseArray", "NumpyExtensionArray"):
        return _to_array(np.asarray(values))
    if type(values) is np.ndarray and values.dtype.kind in "fiu":
        return values.astype(np.float64)
    return _to_arrow(values)


def _to_arrow(values: Any) -> Any:
    # pyarrow takes a while to import, and a frame of numbers does not need it.
    import pyarrow as pa

    if type(values).__name__ == "Categorical":
        levels = _to_arrow(values.categories.array).combine_chunks()
        if isinstance(levels.type, pa.BaseExtensionType) or pa.types.is_nested(levels.type):
            levels = _as_text(values.categories)
        codes = pa.array(values.codes, mask=values.codes < 0)
        array = pa.DictionaryArray.from_arrays(codes, levels)
    elif type(values).__name__ == "IntervalArray":
        array = _as_text(values)
    else:
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            # The cells are of mixed types, or of one that Arrow lacks.
            array = _as_text(values)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _as_text(values: Any) -> Any:
    """As a CSV file would hold the cells."""
    import pyarrow as pa

    texts = [None if cell is None else str(cell) for cell in values]
    return pa.array(
        [None if text in ("nan", "<NA>", "NaT") else text for text in texts], pa.string()
    )
