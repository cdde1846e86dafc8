"""The float32 coordinates that lists are built in, and the exact measure of each metric.

A gap is smaller the better two rows match: a distance, or an inner product with its sign changed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

METRICS = "euclidean", "cosine", "inner_product"
# Outliers are held here, where sums of their squares still fit float32.
_FARTHEST = 2.0**40


@dataclass(frozen=True, eq=False)
class Space:
    """Rows are moved to the origin, brought to a usual size of one, and padded with zeros."""

    metric: str
    centre: NDArray[np.float64]
    unit: float
    width: int

    @classmethod
    def fit(cls, sample: NDArray[Any], metric: str, width: int) -> Space:
        """Go by medians, which outliers do not move."""
        rows = comparable(sample[:: max(1, len(sample) // 1000)], metric)
        centre = np.median(rows, axis=0)
        reach = np.abs(rows - centre).max(axis=1)
        return cls(
            metric, centre, float(np.median(reach[reach > 0])) if reach.any() else 1.0, width
        )

    @property
    def by_product(self) -> bool:
        """Whether lists are searched by inner product, and not by distance."""
        return self.metric == "inner_product"

    def of_rows(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """Return the coordinates of finite rows."""
        with np.errstate(over="ignore"):
            return self._padded((comparable(rows, self.metric) - self.centre) / self.unit)

    def of_queries(self, queries: NDArray[Any]) -> NDArray[np.float32]:
        """Return those of queries. Moving all rows changes the order of no query's products."""
        if self.by_product:
            return self._padded(comparable(queries, "cosine"))
        return self.of_rows(queries)

    def _padded(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        out = np.zeros((len(rows), self.width), np.float32)
        np.clip(rows, -_FARTHEST, _FARTHEST, out=out[:, : rows.shape[1]], casting="same_kind")
        return out


def comparable(rows: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """Return rows in float64; for the cosine, of length one or zero."""
    exact = rows.astype(np.float64, copy=False)
    if metric != "cosine":
        return exact
    if rows.dtype.itemsize == 8:  # Or the squares could overflow, or vanish.
        exact = np.ldexp(exact, -np.frexp(np.abs(exact).max(axis=1, keepdims=True))[1])
    lengths = np.sqrt(_products(exact, exact))[:, None]
    return np.asarray(exact / np.where(lengths > 0, lengths, 1))


def paired_gaps(queries: NDArray[Any], rows: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """Measure each query against the row beside it. Both are `comparable`."""
    if metric == "inner_product":
        return -_products(queries, rows)
    differences = queries - rows
    squares = _products(differences, differences)
    if metric == "euclidean":
        return np.sqrt(squares)
    # A zero vector is at right angles to all others, and equal to itself.
    return np.where(queries.any(axis=1) == rows.any(axis=1), squares / 2, 1.0)


def _products(left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.einsum("ij,ij->i", left, right))
