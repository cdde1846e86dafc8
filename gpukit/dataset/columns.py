"""Columns and arrays following a change of the kept cells or genes."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from gpukit.io import strings
from gpukit.threads import map_threads, thread_count

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import NDArray

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_LEAST_THREADED_ROWS = 100_000
# pandas warns of a frame that is made of many separate arrays.
_MOST_THREADED_COLUMNS = 64
_PYTHON_TEXT_BYTES = 80


def array_of(column: Any) -> Any:
    """Return the NumPy or extension array behind a series or an index, if there is one."""
    if column is None:
        return None
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def assign(frame: pd.DataFrame, name: str, values: Any) -> None:
    """Make an array a column, without copying it or guessing its type."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        frame[name] = pd.Series(values, frame.index, values.dtype, copy=False)


def map_columns(
    function: Callable[[_Item], _Result], items: Iterable[_Item], rows: int
) -> list[_Result]:
    """Call `function` on each, side by side if the columns are long enough to gain from that."""
    short = rows < _LEAST_THREADED_ROWS
    return list(map(function, items)) if short else map_threads(function, items)


def is_categorical(values: Any) -> bool:
    """Say whether an array has categories."""
    return isinstance(values, pd.Categorical)


def in_use(values: pd.Categorical) -> NDArray[np.bool_]:
    """Mark the categories that occur."""
    used = np.zeros(len(values.categories) + 1, bool)
    used[values.codes] = True
    return used[:-1]


def drop_unused_categories(frame: pd.DataFrame) -> None:
    """Do so in every column, as AnnData does for a subset."""
    for name, column in list(frame.items()):
        if is_categorical(values := column.array) and not (used := in_use(values)).all():
            assign(frame, name, values.set_categories(values.categories[used]))


def varies(values: Any) -> bool:
    """Say whether a column has two different values."""
    return not same_values(values[1:], values[:-1])


def is_same_column(one: Any, other: Any) -> bool:
    """Say whether two columns are too alike for chance, which constant numbers or flags are not."""
    if same_values(one, other):
        return one.dtype.kind not in "biuf" or varies(one)
    return is_relabelled(one, other) and varies(one)


def is_relabelled(one: Any, other: Any) -> bool:
    """Say whether two columns differ at most in the names of their categories."""
    both = is_categorical(one) and is_categorical(other)
    both = both and len(one.categories) == len(other.categories)
    return both and np.array_equal(one.codes, other.codes)


def is_identical(one: Any, other: Any) -> bool:
    """Compare two columns, their categories included."""
    if is_categorical(one) and is_categorical(other):
        return bool(one.categories.equals(other.categories) and (one.codes == other.codes).all())
    return same_values(one, other)


def same_values(one: Any, other: Any) -> bool:
    """Compare columns, arrays or graphs. Text equals the same text made categorical."""
    from scipy import sparse

    if getattr(one, "shape", None) != getattr(other, "shape", ()):
        return False
    if sparse.issparse(one) or sparse.issparse(other):
        return bool(sparse.issparse(one) and sparse.issparse(other) and (one != other).nnz == 0)
    if isinstance(one, pd.DataFrame) and isinstance(other, pd.DataFrame):
        pairs = zip(one.items(), other.items(), strict=True)
        return all(a[0] == b[0] and same_values(array_of(a[1]), array_of(b[1])) for a, b in pairs)
    if is_categorical(one) and is_categorical(other):
        if one.categories.equals(other.categories):
            return np.array_equal(one.codes, other.codes)
        places = np.append(other.categories.get_indexer(one.categories), -2)
        places = np.where(places == -1, -2, np.maximum(places, -1))
        return bool((places[one.codes] == other.codes).all())
    numbers = all(isinstance(it, np.ndarray) and it.dtype.kind in "biuf" for it in (one, other))
    if numbers or one.ndim > 1:
        return np.array_equal(one, other) or (
            numbers and bool(((one == other) | ((one != one) & (other != other))).all())
        )
    one, other = pd.Series(one, copy=False).array, pd.Series(other, copy=False).array
    if one.dtype != other.dtype:
        one, other = (pd.array(it.to_numpy(object, na_value=None), object) for it in (one, other))
    return bool(one.equals(other))


def build_frame(columns: list[tuple[Any, Any]], index: pd.Index) -> pd.DataFrame:
    """Make a frame of named arrays without copying them or guessing their types."""
    series = (pd.Series(values, index, values.dtype, copy=False) for _, values in columns)
    frame = pd.DataFrame(dict(enumerate(series)), index=index, copy=False)
    frame.columns = pd.Index([name for name, _ in columns], dtype=None if columns else object)
    return frame


def take_rows(frame: pd.DataFrame, rows: NDArray[Any]) -> pd.DataFrame:
    """Return some rows of a frame, its columns taken side by side if it is long."""
    if len(rows) < _LEAST_THREADED_ROWS or frame.shape[1] > _MOST_THREADED_COLUMNS:
        return frame.take(rows).copy()
    rows = rows.astype(np.intp, copy=False)

    def take(values: Any) -> Any:
        if values.dtype.kind != "O" or is_categorical(values) or (rows[1:] <= rows[:-1]).any():
            return values.take(rows)
        if not (isinstance(values, pd.Index) and strings.is_arrow(values.dtype)):
            return _masked(values, rows)
        # The names would outlast all columns. Arrow joins their parts without a copy.
        parts = np.array_split(rows, min(thread_count(), len(rows) // _LEAST_THREADED_ROWS))
        return strings.stacked(map_threads(partial(_masked, values), parts, "names"))

    arrays = [frame.index, *(array_of(column) for _, column in frame.items())]
    index, *taken = map_threads(take, arrays)
    return build_frame(list(zip(frame.columns, taken, strict=True)), index)


def _masked(values: Any, ascending: NDArray[np.intp]) -> Any:
    """A mask copies whole runs of text, which is faster than taking each."""
    first, last = ascending[[0, -1]].tolist()
    mask = np.zeros(last + 1 - first, bool)
    mask[ascending - first] = True
    return values[first : last + 1][mask]


def overlay(current: Any, rows: NDArray[Any], fallback: Any) -> Any:
    """Return `current[rows]`; where a row is -1, `fallback` there or else a missing value."""
    absent = rows < 0
    if not absent.any():
        return current.take(rows)
    if fallback is None:
        nullable = pd.array(current) if current.dtype.kind in "biu" else current
        return pd.api.extensions.take(nullable, rows, allow_fill=True)
    parts = [pd.Series(it, dtype=it.dtype) for it in (current, fallback[absent])]
    if isinstance(current, np.ndarray) and current.dtype.kind in "biu":
        # It was made nullable for rows that are still hidden.
        if parts[1].dtype == pd.array(current[:0]).dtype and not parts[1].hasnans:
            parts[1] = parts[1].astype(current.dtype)
    elif is_categorical(current):
        if is_categorical(fallback):
            places = fallback.categories.get_indexer(current.categories)
            if (places >= 0).all() and (np.diff(places) > 0).all():
                parts[0] = parts[0].cat.set_categories(fallback.categories)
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
    from scipy import sparse

    if isinstance(value, np.ndarray):
        return value.nbytes
    # Not by `hasattr`: pandas looks unknown attributes up among the row names, hashing them all.
    if isinstance(value, pd.DataFrame):
        row = sum(getattr(kind, "itemsize", 8) for kind in value.dtypes.to_numpy())
        return int(len(value) * row + _index_bytes(value.index))
    if sparse.issparse(value):
        return int(value.nnz * (value.dtype.itemsize + 4) + 4 * value.shape[0])
    return int(getattr(value, "nbytes", 0))


def _index_bytes(index: pd.Index) -> int:
    objects = index.dtype == object or getattr(index.dtype, "storage", None) == "python"
    return len(index) * _PYTHON_TEXT_BYTES if objects else int(index.nbytes)
