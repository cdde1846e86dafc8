"""Seeded matrices for the tests of vectors."""

import numpy as np
from scipy.spatial.distance import cdist


def embedding(size=600, width=16, dtype=np.float32, seed=0):
    """Return healthy, clustered vectors."""
    rng = np.random.default_rng(seed)
    centres = 3 * rng.normal(size=(8, width))
    return (centres[rng.integers(8, size=size)] + rng.normal(size=(size, width))).astype(dtype)


def repeated_numbers(size=600, width=16):
    """Return what `out[row] = vector[0]` leaves."""
    return np.repeat(embedding(size, 1), width, axis=1)


def conditioned(condition, size=500, width=12):
    """Return a float64 matrix of this condition number."""
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.normal(size=(n, width)))[0] for n in (size, width))
    return left * np.geomspace(1, 1 / condition, width) @ right.T


def saved(path, array):
    np.save(path, array)
    return path


def all_gaps(queries, rows, metric="euclidean"):
    """Return float64 distances, or negated products; infinity where a row is not finite."""
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = -queries @ rows.T if metric == "inner_product" else cdist(queries, rows, metric)
    return np.where(np.isfinite(gaps), gaps, np.inf)


def recall_of(ids, gaps):
    bars = np.sort(gaps)[:, ids.shape[1] - 1, None]
    return (np.take_along_axis(gaps, ids, 1) <= bars).mean()
