import numpy as np
import pytest
from builders import UNLIMITED, to_clusters, to_logged, to_pca
from comparisons import assert_identical, assert_same_dataset
from numpy.testing import assert_allclose

import gpukit as gk


@pytest.fixture(scope="module", params=["whole", "fractional"])
def adata(request, simulated):
    adata = simulated.copy()
    if request.param == "fractional":
        adata.X.data *= np.random.default_rng(0).uniform(0.5, 1.5, adata.X.nnz)
    return adata


@pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")
@pytest.mark.parametrize("chunk_size", [None, 64])
def test_a_repeat_gives_the_same_bits(backend, adata, chunk_size):
    with gk.settings.override(chunk_size=chunk_size):
        first = to_clusters(adata)
        for _ in range(2):
            assert_same_dataset(to_clusters(adata), first)


@pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")
def test_another_chunk_size_gives_the_same_qc_genes_and_components(backend, adata):
    def run(chunk_size):
        with gk.settings.override(chunk_size=chunk_size):
            return to_pca(adata)

    whole, genes = run(UNLIMITED), ["total_counts", "mean_counts", "n_cells", "highly_variable"]
    for ds in map(run, (7, 257)):
        assert_identical(ds.obs, whole.obs)
        assert_identical(ds.var[genes], whole.var[genes])
        assert_allclose(ds.obsm["X_pca"], whole.obsm["X_pca"], atol=1e-4)


@pytest.mark.parametrize("flavor", ["cell_ranger", "seurat_v3"])
def test_batched_variable_genes_repeat(backend, simulated, flavor):
    options = {"flavor": flavor, "n_top_genes": 200, "batch_key": "sample"}
    first, second = (to_logged(simulated).highly_variable_genes(**options) for _ in range(2))
    assert_identical(first.var, second.var)


def test_pca_of_more_than_4096_genes_repeats(backend):
    adata = gk.simulate(100, 6000, seed=0)
    assert (adata.X.getnnz(axis=0) > 0).sum() > 4096
    first, second = (gk.open(adata).log1p().pca(n_comps=3) for _ in range(2))
    assert_same_dataset(first, second)
