"""LAPACK's eigenpairs, called without SciPy's wrapper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh

from gpukit.backends.cpu.eigen import top_eigenpairs


@pytest.mark.parametrize(
    ("size", "count"), [(1, 1), (2, 1), (7, 7), (300, 50), (300, np.int64(299))]
)
def test_they_are_scipys(size, count):
    rows = np.random.default_rng(0).normal(size=(2 * size, size + 1))
    matrix = np.tril(rows.T @ rows)[:size, :size]
    expected = eigh(matrix, subset_by_index=(size - count, size - 1))
    values, vectors = top_eigenpairs(matrix, count)
    assert_allclose(values, expected[0][::-1], rtol=1e-10)
    assert_allclose(abs(vectors), abs(expected[1][:, ::-1]), atol=1e-9)


@pytest.mark.parametrize("scale", [0, 3])
def test_equal_eigenvalues(scale):
    values, vectors = top_eigenpairs(scale * np.eye(40), 10)
    assert values.tolist() == [scale] * 10
    assert_allclose(vectors.T @ vectors, np.eye(10), atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "count"), [(np.eye(3), 4), (np.eye(3), 0), (np.eye(3) * np.nan, 1)]
)
def test_what_lapack_cannot_take_is_refused(matrix, count):
    with pytest.raises(ValueError, match=r"eigenpairs|NaN"):
        top_eigenpairs(matrix, count)
