"""k-means on the GPU, with the same result every time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy as cp
import numpy as np

from gpukit import progress
from gpukit.backends.cuda.launch import kernel, launch_flat
from gpukit.backends.cuda.search import robust_centre
from gpukit.backends.cuda.shapes import SAMPLES_A_CENTROID, SCORE_BYTES

if TYPE_CHECKING:
    from gpukit.backends.cuda.backend import CudaBackend
    from gpukit.backends.protocol import Array

_ROUNDS = 8
# Coordinates are summed as integers, since atomic sums of floats depend on their order.
_FIXED_POINT = 2.0**40


def kmeans(backend: CudaBackend, points: Array, count: int, seed: int) -> tuple[Array, Array]:
    """Fit centroids to a sample; return them, moved to the origin, and every point's nearest."""
    size, centre = len(points), robust_centre(backend, points)
    rows = np.random.default_rng(seed).choice(
        size, min(size, SAMPLES_A_CENTROID * count), replace=False
    )
    centroids = fit_centroids(backend, points[backend.asarray(rows)] - centre, count)
    return centroids, nearest_centroids(backend, points, centroids, centre)


def fit_centroids(backend: CudaBackend, sample: Array, count: int) -> Array:
    """Fit centroids to points in random order, with no coordinate above 2 in size."""
    fixed = (sample * _FIXED_POINT).astype(cp.int64).view(cp.uint64)
    centroids = sample[:count]
    for _ in range(_ROUNDS):
        labels = nearest_centroids(backend, sample, centroids)
        sums = cp.zeros(centroids.shape, cp.uint64)
        cp.add.at(sums, labels, fixed)
        sizes = cp.bincount(labels, minlength=count)[:, None]
        means = sums.view(cp.int64) / (_FIXED_POINT * cp.maximum(sizes, 1))
        centroids = cp.where(sizes > 0, means.astype(cp.float32), centroids)
    return centroids


def nearest_centroids(
    backend: CudaBackend, points: Array, centroids: Array, centre: Array = 0
) -> Array:
    """Return the int32 number of the centroid that is nearest to each point less `centre`."""
    labels, bases = cp.empty(len(points), cp.int32), -(centroids * centroids).sum(axis=1) / 2
    step = max(1, SCORE_BYTES // (4 * (len(centroids) + points.shape[1])))
    with progress.track(len(points)) as advance:
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            scores = (points[rows] - centre) @ centroids.T
            best_column = kernel("kmeans.cu", "best_column")
            launch_flat(best_column, 32 * len(scores), scores, bases, *scores.shape, labels[rows])
            backend.keep_pace()
            advance(len(scores))
            del scores
    return labels
