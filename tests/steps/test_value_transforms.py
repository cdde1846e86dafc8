"""`normalize_total`, `log1p` and `scale`."""

import numpy as np
import pytest
from builders import CHUNK_SIZES, from_rows, to_logged
from comparisons import assert_same_values
from numpy.testing import assert_allclose
from references import canonical, needs_scanpy_1_12, quiet_scanpy, scanpy_logged

import gpukit as gk


@pytest.mark.parametrize("chunk_size", CHUNK_SIZES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_sum": 1},
        {"target_sum": 1e6},
        {"exclude_highly_expressed": True},
        {"exclude_highly_expressed": True, "max_fraction": 0.031, "target_sum": 1e4},
    ],
    ids=str,
)
def test_normalize_total(backend, small, options, chunk_size):
    expected = canonical(small)
    with quiet_scanpy() as sc:
        sc.pp.filter_genes(expected, min_cells=40)
        sc.pp.normalize_total(expected, **options)
    with gk.settings.override(chunk_size=chunk_size):
        ds = gk.open(small).filter_genes(min_cells=40).normalize_total(**options)
        assert_same_values(ds, expected.X)


@needs_scanpy_1_12
@pytest.mark.parametrize("target_sum", [None, 1e4])
def test_key_added_holds_the_size_factors(backend, small, target_sum):
    expected = canonical(small)
    with quiet_scanpy() as sc:
        sc.pp.normalize_total(expected, target_sum=target_sum, key_added="factor")
    ds = gk.open(small).normalize_total(target_sum=target_sum, key_added="factor")
    assert_allclose(ds.obs["factor"], expected.obs["factor"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")
def test_default_target_is_the_median_of_kept_cells_that_have_counts(backend):
    ds = gk.open(from_rows([[0, 0], [0, 0], [1, 1], [1, 3], [8, 0], [50, 50]]))
    ds.filter_cells(max_counts=10).normalize_total()
    assert_same_values(ds, [[0, 0], [0, 0], [2, 2], [1, 3], [4, 0]])


@pytest.mark.parametrize("base", [None, 2, 10])
@pytest.mark.parametrize("target_sum", [None, 1e-3, 1e4], ids=["counts", "tiny", "usual"])
def test_log1p(backend, small, base, target_sum):
    expected, ds = canonical(small), gk.open(small)
    with quiet_scanpy() as sc:
        if target_sum:
            sc.pp.normalize_total(expected, target_sum=target_sum)
            ds.normalize_total(target_sum=target_sum)
        sc.pp.log1p(expected, base=base)
    assert_same_values(ds.log1p(base=base), expected.X)
    assert ds.uns["log1p"] == {"base": base}


@pytest.mark.parametrize("options", [{}, {"max_value": 2}, {"zero_center": False}], ids=str)
def test_scale_stores_moments_and_leaves_the_values_logged(backend, small, options):
    logged = scanpy_logged(small)
    with quiet_scanpy() as sc:
        expected = sc.pp.scale(logged, copy=True, **options)
    ds = to_logged(small).scale(**options)
    assert_allclose(ds.var["mean"], expected.var["mean"], rtol=1e-6)
    assert_allclose(ds.var["std"], expected.var["std"], rtol=1e-6)
    assert_same_values(ds, logged.X)


def test_scale_stores_a_zero_deviation_as_one(backend):
    ds = gk.open(from_rows([[0, 7, 1], [0, 7, 3]])).scale()
    assert_allclose(ds.var["mean"], [0, 7, 2])
    assert_allclose(ds.var["std"], [1, 1, np.sqrt(2)])
