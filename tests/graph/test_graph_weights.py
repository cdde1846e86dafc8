import numpy as np
import pytest
from builders import open_points, to_pca
from references import needs_scanpy_1_12, quiet_scanpy

import gpukit as gk

METHODS = ["gauss", "jaccard"]


def assert_scanpys_weights(ds, method, k):
    """Give scanpy the same lists, since a tie for the last place may fall either way."""
    expected = ds.neighbors(k, method=method).adata.copy()
    with quiet_scanpy() as sc:
        sc.pp.neighbors(
            expected, k, distances=ds.obsp["distances"].astype(np.float64), method=method
        )
    assert abs(ds.obsp["connectivities"] - expected.obsp["connectivities"]).max() < 1e-5
    assert ds.obsp["connectivities"].has_canonical_format
    assert ds.uns["neighbors"]["params"]["method"] == method


@needs_scanpy_1_12
@pytest.mark.parametrize("k", [10, 15])
@pytest.mark.parametrize("method", METHODS)
def test_weights_are_scanpys(backend, simulated, method, k):
    assert_scanpys_weights(to_pca(simulated), method, k)


@needs_scanpy_1_12
@pytest.mark.parametrize("name", ["pbmc3k.h5ad", "pbmc_facs.h5ad"])
@pytest.mark.parametrize("method", METHODS)
def test_weights_are_scanpys_on_real_data(backend, data_file, name, method):
    ds = gk.open(data_file(name)).filter_genes(min_cells=3).normalize_total(1e4).log1p()
    assert_scanpys_weights(ds.highly_variable_genes(n_top_genes=500).pca(), method, 15)


def test_jaccard_is_a_direct_count(backend):
    ds = open_points(np.random.default_rng(0).normal(size=(300, 5)))
    ds.neighbors(40, use_rep="points", method="jaccard")
    listed = (ds.obsp["distances"] > 0).toarray().astype(int)
    shared = listed @ listed.T
    directed = listed * shared / (2 * 39 - shared)
    expected = (directed + directed.T) / 2
    np.testing.assert_allclose(ds.obsp["connectivities"].toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["gauss", "jaccard"])
def test_identical_cells_get_finite_symmetric_weights(backend, method):
    points = np.random.default_rng(0).normal(size=(200, 3))
    points[:60] = 0
    graph = (
        open_points(points)
        .neighbors(use_rep="points", method=method, check=False)
        .obsp["connectivities"]
    )
    assert np.isfinite(graph.data).all()
    assert (graph != graph.T).nnz == 0
    assert (graph[:60].getnnz(axis=1) > 0).all()


def test_a_cell_that_all_others_list_keeps_a_sorted_row(cuda):
    graph = (
        open_points(np.zeros((30_000, 10)))
        .neighbors(use_rep="points", check=False)
        .obsp["connectivities"]
    )
    assert graph.getnnz(axis=1).max() > 20_000
    assert graph.has_canonical_format
    assert (graph != graph.T).nnz == 0


@pytest.mark.parametrize("fill", [1e19, 9.97e36])
def test_a_fill_value_that_would_swamp_all_distances_is_refused(backend, fill):
    points = np.random.default_rng(0).normal(size=(500, 50)).astype(np.float32)
    points[7] = fill
    with pytest.raises(gk.InputError, match="Row 7 of obsm"):
        open_points(points).neighbors(use_rep="points", check=False)
