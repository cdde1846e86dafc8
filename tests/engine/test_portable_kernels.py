"""The paths that a Colab T4 takes, forced on whatever GPU there is."""

import numpy as np
import pytest
from builders import open_points, to_pca
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def both_ways(cuda, monkeypatch):
    from gpukit.backends.cuda.backend import cuda_backend

    def run(work):
        fast = work()
        monkeypatch.setattr(cuda_backend(0), "portable", True)
        return fast, work()

    return run


def test_pca_in_float32(both_ways, simulated):
    fast, portable = both_ways(lambda: to_pca(simulated))
    assert_allclose(portable.uns["pca"]["variance"], fast.uns["pca"]["variance"], rtol=1e-5)
    assert_allclose(portable.obsm["X_pca"], fast.obsm["X_pca"], atol=1e-3)


@pytest.mark.parametrize("dims", [50, 200])
def test_search_without_ampere_instructions(both_ways, dims):
    points = np.random.default_rng(0).normal(size=(3000, dims))
    fast, portable = both_ways(
        lambda: open_points(points).neighbors(use_rep="points").obsp["distances"]
    )
    assert_array_equal(portable.indices, fast.indices)
    assert_array_equal(portable.data, fast.data)
