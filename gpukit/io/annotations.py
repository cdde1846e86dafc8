"""Copies of annotations, in plain types that anndata can write."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def own(value: Any, *, shared: bool = True) -> Any:
    """Return `value` free of anndata's views. What is `shared` with the caller is copied."""
    import pandas as pd
    from scipy import sparse

    if isinstance(value, pd.DataFrame):
        return _plain_frame(pd.DataFrame(value).copy(deep=shared))
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return {key: own(item, shared=shared) for key, item in value.items()}
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _plain_values(value.copy())
    if not shared:
        return value
    if hasattr(value, "to_memory"):
        return own(value.to_memory(), shared=False)
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        return value.copy()
    return copy.deepcopy(value)


def _plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    frame.index, frame.columns = _plain_index(frame.index), _plain_index(frame.columns)
    for position, dtype in enumerate(frame.dtypes):
        if _is_unwritable(dtype) or _has_unwritable_categories(dtype):
            frame.isetitem(position, _plain_values(frame.iloc[:, position].array))
    return frame


def _plain_index(index: pd.Index[Any]) -> pd.Index[Any]:
    return index.astype(object) if _is_unwritable(index.dtype) else index


def _plain_values(values: Any) -> Any:
    if _is_unwritable(values.dtype):
        if not values.isna().any():
            return values.to_numpy(dtype=object)
        # Plain strings cannot be written with gaps; categories can.
        values = values.astype("category")
    if _has_unwritable_categories(values.dtype):
        return values.rename_categories(_plain_index(values.categories))
    return values


def _has_unwritable_categories(dtype: Any) -> bool:
    return hasattr(dtype, "categories") and _is_unwritable(dtype.categories.dtype)


def _is_unwritable(dtype: Any) -> bool:
    """Under pandas 2, anndata reads the nullable strings of pandas 3 but will not write them."""
    import pandas as pd

    return isinstance(dtype, pd.StringDtype) and pd.__version__.startswith("2.")
