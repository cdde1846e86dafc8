"""Bringing points to a backend in a form where float32 euclidean distance gives the metric."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend

#: Coordinates that are converted at a time.
STRIDE = 2**22
# From 2^31 values on, CuPy reduces them with a single thread block.
_MOST_REDUCED = 2**30
_WIDEST_RANGE, _SMALLEST_RANGE = 2.0**45, 2.0**-115


@dataclass(frozen=True)
class Points:
    """float32 coordinates, none above 1 in size, so that no square overflows."""

    coordinates: Array
    metric: str
    #: The power of two that they were divided by.
    unit: float

    def in_metric(self, distances: Array) -> Array:
        """Turn euclidean distances between the coordinates into the metric's, in place."""
        distances *= np.float32(self.unit)
        if self.metric == "cosine":
            distances *= distances / 2
        return distances


def prepare_points(backend: Backend, given: NDArray[Any], metric: str, label: str) -> Points:
    """Convert a matrix of any real type. `label` is what messages call it."""
    if given.dtype == np.float32 and metric == "euclidean":
        coordinates = (
            np.array(given, order="C") if backend.name == "cpu" else backend.asarray(given)
        )
    else:
        coordinates = _converted(backend, given, metric)
    largest = float(np.abs(extremes(coordinates.ravel())).max())
    if not math.isfinite(largest):
        rows = np.flatnonzero(~np.isfinite(given).all(axis=1))
        if not len(rows):
            raise InputError(f"{label} has values too large for float32.")
        raise InputError(
            f"{label} has NaN or infinity in {len(rows):,} rows, first in row {rows[0]:,}."
        )
    if largest < _SMALLEST_RANGE and metric == "euclidean" and (given != given[0]).any():
        raise InputError(f"{label} has values too small for float32. Scale it up.")
    _require_range(
        backend.to_host(coordinates[:: max(1, len(given) // 256)]), largest, given, label
    )
    exponent = min(max(math.frexp(largest)[1], -120), 127)
    coordinates *= np.float32(2.0**-exponent)
    return Points(coordinates, metric, 2.0**exponent)


def extremes(values: Array) -> tuple[float, float]:
    """Return the least and the largest of a vector on any backend; NaN if it has one, or none."""
    parts = [values[at : at + _MOST_REDUCED] for at in range(0, len(values), _MOST_REDUCED)]
    found = [float(it) for part in parts for it in (part.min(), part.max())] or [np.nan]
    return float(np.min(found)), float(np.max(found))


def _require_range(sample: NDArray[Any], largest: float, given: NDArray[Any], label: str) -> None:
    """Refuse a value beside which the squares of ordinary gaps would vanish in float32."""
    gaps = np.abs(np.diff(sample.astype(np.float64), axis=0)).max(axis=1, initial=0)
    if gaps.any() and largest > _WIDEST_RANGE * np.median(gaps[gaps > 0]):
        row = int(np.abs(given).max(axis=1).argmax())
        raise InputError(
            f"Row {row:,} of {label} has a value of {largest:.3g}, too far beyond the others to "
            "measure their distances. If it stands for a missing value, leave that cell out."
        )


def _converted(backend: Backend, given: NDArray[Any], metric: str) -> Array:
    """Work in float64, and move the points to the origin before rounding them."""
    xp, (size, dims) = backend.xp, given.shape
    # A zero vector has no direction. In a dimension of its own, it is at right angles to all.
    width = dims + (metric == "cosine")

    def exact(rows: NDArray[Any]) -> Array:
        part = xp.zeros((len(rows), width))
        part[:, :dims] = backend.asarray(
            rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
        )
        if metric == "cosine":
            part[:, dims] = ~(part != 0).any(axis=1)
            part /= xp.abs(part).max(axis=1, keepdims=True)  # Or the squares could overflow.
            part /= xp.sqrt((part * part).sum(axis=1, keepdims=True))
        return part

    coordinates, step = xp.empty((size, width), np.float32), max(1, STRIDE // width)
    with np.errstate(all="ignore"):
        sample = backend.to_host(exact(given[:: max(1, size // 256)]))
        centre = backend.asarray(np.median(sample, axis=0))
        for start in range(0, size, step):
            coordinates[start : start + step] = exact(given[start : start + step]) - centre
    return coordinates
