"""Digests that show whether another program changed part of a written file.

They are part of the stored format: what they return for the same values must never change.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import NDArray

_SAMPLED_ROWS = 8


def value_digest(value: Any) -> str:
    """Digest an annotation, the same before it is written and after it is read.

    >>> value_digest({"base": 2, "names": ["a"]}) == value_digest({"names": ("a",), "base": 2})
    True
    """
    digest = xxhash.xxh3_64()
    for part in _parts(value):
        digest.update(part)
    return digest.hexdigest()


def matrix_digest(
    offsets: NDArray[Any], read: Callable[[int, int], tuple[NDArray[Any], NDArray[Any]]]
) -> str:
    """Digest the length of every row, and the entries of a few that have some."""
    digest = xxhash.xxh3_64(offsets.astype("<i8").data)
    filled = np.flatnonzero(np.diff(offsets))
    for step in range(_SAMPLED_ROWS if len(filled) else 0):
        row = int(filled[step * (len(filled) - 1) // (_SAMPLED_ROWS - 1)])
        genes, values = read(row, row + 1)
        order = np.argsort(genes, kind="stable")
        digest.update(genes[order].astype("<i8").data)
        digest.update(values[order].astype("<f8").data)
    return digest.hexdigest()


def written_digest(group: Any) -> str:
    """Return the `matrix_digest` of a CSR group."""
    offsets, indices, data = group["indptr"][:], group["indices"], group["data"]

    def read(start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        entries = slice(int(offsets[start]), int(offsets[stop]))
        return indices[entries], data[entries]

    return matrix_digest(offsets, read)


def _as_array(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except ValueError:  # Lists of different lengths.
        return np.array([value_digest(it) for it in value])


def _parts(value: Any) -> Iterator[Any]:
    import pandas as pd
    from scipy import sparse

    if isinstance(value, pd.Series):  # NumPy's probing of one would hash all its rows' names.
        value = value.array
    if isinstance(value, Mapping | pd.DataFrame):
        for name in sorted(value, key=str):
            if value[name] is not None:
                yield str(name).encode()
                yield from _parts(value[name])
    elif sparse.issparse(value):
        yield from _parts(value.tocsr().data)
    elif isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        labels = pd.Categorical(value)
        yield from _parts({"codes": labels.codes.astype("<i4"), "names": labels.categories})
    elif (array := _as_array(value)).dtype.names:
        yield from _parts({name: array[name] for name in array.dtype.names or ()})
    elif array.dtype.kind in "biuf":
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    else:
        yield "\0".join(map(str, array.ravel().tolist())).encode(errors="replace")
