"""Columns and arrays following a change of the kept cells or genes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.threads import map_threads

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

_LEAST_THREADED_ROWS = 100_000
# pandas warns of a frame that is made of many separate arrays.
_MOST_THREADED_COLUMNS = 64
_PYTHON_TEXT_BYTES = 80


def array_of(column: Any) -> Any:
    """Return the NumPy or extension array behind a series or an index."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def same_values(one: Any, other: Any) -> bool:
    """Compare columns, arrays or graphs. Text equals the same text made categorical."""
    import pandas as pd
    from scipy import sparse

    if getattr(one, "shape", None) != getattr(other, "shape", ()):
        return False
    if sparse.issparse(one) or sparse.issparse(other):
        return bool(sparse.issparse(one) and sparse.issparse(other) and (one != other).nnz == 0)
    if one.ndim > 1:
        return bool(np.array_equal(one, other))
    one, other = pd.Series(one, copy=False).array, pd.Series(other, copy=False).array
    if one.dtype != other.dtype:
        one, other = (pd.array(it.to_numpy(object, na_value=None), object) for it in (one, other))
    return bool(one.equals(other))


def build_frame(columns: list[tuple[Any, Any]], index: pd.Index) -> pd.DataFrame:
    """Make a frame of named arrays without copying them or guessing their types."""
    import pandas as pd

    series = (pd.Series(values, index, values.dtype, copy=False) for _, values in columns)
    frame = pd.DataFrame(dict(enumerate(series)), index=index, copy=False)
    frame.columns = pd.Index([name for name, _ in columns], dtype=None if columns else object)
    return frame


def take_rows(frame: pd.DataFrame, rows: NDArray[Any]) -> pd.DataFrame:
    """Return some rows of a frame, its columns taken side by side if it is long."""
    if len(rows) < _LEAST_THREADED_ROWS or frame.shape[1] > _MOST_THREADED_COLUMNS:
        return frame.take(rows).copy()
    chosen = rows.astype(np.intp, copy=False)
    if (chosen[1:] > chosen[:-1]).all():  # A mask copies whole runs, and is several times faster.
        chosen = np.zeros(len(frame), bool)
        chosen[rows] = True
    arrays = [frame.index, *(array_of(column) for _, column in frame.items())]
    index, *taken = map_threads(lambda values: values[chosen], arrays)
    return build_frame(list(zip(frame.columns, taken, strict=True)), index)


def overlay(current: Any, rows: NDArray[Any], fallback: Any) -> Any:
    """Return `current[rows]`; where a row is -1, `fallback` there or else a missing value."""
    import pandas as pd

    absent = rows < 0
    if not absent.any():
        return current.take(rows)
    if fallback is None:
        nullable = pd.array(current) if current.dtype.kind in "biu" else current
        return pd.api.extensions.take(nullable, rows, allow_fill=True)
    parts = [pd.Series(it, dtype=it.dtype) for it in (current, fallback[absent])]
    if parts[0].dtype == "category":
        known = parts[0].cat.categories
        added = pd.Index(parts[1].dropna().unique()).astype(object).difference(known, sort=False)
        kind = (parts[0].cat.add_categories(added.tolist()) if len(added) else parts[0]).dtype
        parts = [parts[0].astype(kind), parts[1].astype(object).astype(kind)]
    joined = array_of(pd.concat(parts, ignore_index=True))
    return joined.take(np.where(absent, len(current) + absent.cumsum() - 1, rows))


def take_array(array: Any, rows: NDArray[Any], *, square: bool) -> Any:
    """Return some rows of an entry of `obsm`, or those rows and columns of one of `obsp`."""
    from scipy import sparse

    if hasattr(array, "iloc"):
        return array.take(rows).copy()
    if sparse.issparse(array):
        array = array.tocsr()
    return array[rows][:, rows] if square else array[rows]


def nbytes(value: Any) -> int:
    """Return the memory of an array, a graph or a frame; of text, roughly."""
    import pandas as pd
    from scipy import sparse

    # Not by `hasattr`: pandas looks unknown attributes up among the row names, hashing them all.
    if isinstance(value, pd.DataFrame):
        row = sum(getattr(kind, "itemsize", 8) for kind in value.dtypes)
        return int(len(value) * row + _index_bytes(value.index))
    if sparse.issparse(value):
        return int(value.nnz * (value.dtype.itemsize + 4) + 4 * value.shape[0])
    return int(getattr(value, "nbytes", 0))


def _index_bytes(index: pd.Index) -> int:
    objects = index.dtype == object or getattr(index.dtype, "storage", None) == "python"
    return len(index) * _PYTHON_TEXT_BYTES if objects else int(index.nbytes)
