"""Seeded matrices for the tests of vectors."""

import numpy as np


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
