"""The one pass of an audit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.search.hashing import row_hashes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend
    from gpukit.search.tall import Tall

ORDINARY, NOT_FINITE, ZERO, CONSTANT = range(4)
#: On the host: a kind and a hash, and what sorting the hashes takes.
BYTES_A_ROW = 48


@dataclass(frozen=True)
class Survey:
    """What each row is, and how the ordinary ones spread."""

    kinds: NDArray[np.uint8]
    hashes: NDArray[np.uint64]
    #: Sums of products about the mean.
    scatter: NDArray[Any]


def take_survey(backend: Backend, rows: Tall) -> Survey:
    """Look at every row."""
    xp, (size, width) = backend.xp, rows.shape
    kinds, hashes = np.empty(size, np.uint8), np.empty(size, np.uint64)
    sums, products, origin = xp.zeros(width), xp.zeros((width, width)), None
    with np.errstate(all="ignore"):
        for start, stored in rows.tiles():
            tile, here = stored.astype(np.float64, copy=False), slice(start, start + len(stored))
            found = _kinds(xp, tile)
            backend.to_host(found, kinds[here])
            backend.to_host(row_hashes(xp, tile), hashes[here])
            if not (ordinary := kinds[here] == ORDINARY).any():
                continue
            # Measured from one of the rows, a dead column is exactly zero and no offset cancels.
            origin = tile[int(ordinary.argmax())].copy() if origin is None else origin
            gaps = xp.where((found == ORDINARY)[:, None], tile - origin, 0.0)
            sums += gaps.sum(axis=0)
            products += gaps.T @ gaps
        total, count = backend.to_host(sums), max(int((kinds == ORDINARY).sum()), 1)
        return Survey(kinds, hashes, backend.to_host(products) - np.outer(total, total / count))


def _kinds(xp: Any, tile: Array) -> Array:
    level = (tile == tile[:, :1]).all(axis=1) & (tile.shape[1] > 1)
    kinds = xp.where(level, xp.where(tile[:, 0] == 0, ZERO, CONSTANT), ORDINARY)
    return xp.where(xp.isfinite(tile).all(axis=1), kinds, NOT_FINITE).astype(np.uint8)
