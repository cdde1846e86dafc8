"""Workers with a GPU give what the local GPU engine does."""

import os
from unittest import mock

import faults
import numpy as np
import pytest
from agreement import (
    analysed,
    assert_same_analysis,
    assert_same_factors,
    factored,
    faulty_vectors,
)
from comparisons import assert_identical, assert_same_pca
from vector_support import embedding

import gpukit as gk

BUDGET = 4_000_000_000


@pytest.fixture(scope="module")
def local():
    """Give a place for the local results, which only a test that has a GPU can fill."""
    return {}


def everything(path):
    ds = analysed(path).neighbors(use_rep="points").leiden().umap(init_pos="random", maxiter=50)
    ds.transfer_labels(ds.adata, "leiden", use_rep="points")
    # Few columns are searched by other kernels, and many rows take several launches.
    searches = {
        f"{width} {algorithm}": gk.open_vectors(embedding(150_000, width)).neighbors(
            10, algorithm=algorithm, min_recall=0.9, check=False
        )
        for width in (2, 32)
        for algorithm in ("exact", "ivf")
    }
    return ds, factored(faulty_vectors()), searches


def last_cells(ds):
    """Analyse cells of which a first worker has none."""
    subset = ds[-600:].highly_variable_genes(n_top_genes=200).scale(max_value=10).pca(5)
    return subset.rank_genes_groups("depth", method="wilcoxon")


def assert_agreement(client, local, path):
    if not local:
        local["ds"], local["factors"], local["searches"] = everything(path)
        local["last"] = last_cells(local["ds"]).release()
    with gk.settings.override(client=client, device_budget=BUDGET):
        (ds, factors, searches), count = everything(path), len(client.nthreads())
        assert_same_analysis(ds, local["ds"])
        assert_identical(ds.obsm["X_umap"], local["ds"].obsm["X_umap"])
        assert_same_factors(factors, local["factors"])
        for name, (distances, ids) in searches.items():
            # Each portion measures its own recall, and one may have had to search again.
            least = 1 if "exact" in name or count == 1 else 0.85
            assert np.mean(distances == local["searches"][name][0]) >= least, name
            assert np.mean(ids == local["searches"][name][1]) >= least - 1e-3, name

        assert {record.backend for record in ds.history} == {"cuda"}
        assert 0 < max(record.peak_device_bytes for record in ds.history) <= BUDGET / count
        taking_part = {record.name: len(record.workers) for record in ds.history}
        names = "pca", "neighbors", "leiden", "umap"
        assert [taking_part[name] for name in names] == [count, count, 1, 1]
        assert [it.state for it in ds.to_device().residency.workers] == ["device"] * count
        assert_same_pca(last_cells(ds), local["last"])
        assert ds.to_anndata().layers["counts"].sum() > 0
        ds.release()
        faults.eventually(lambda: max(client.run(faults.device_bytes).values()) <= 2**25)


def test_a_worker_of_dask_cuda_agrees(cuda, local, pbmc3k_path):
    dask_cuda, distributed = map(pytest.importorskip, ("dask_cuda", "distributed"))
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),
        dask_cuda.LocalCUDACluster(n_workers=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert_agreement(client, local, pbmc3k_path)


def test_two_workers_that_share_the_gpu_agree(cuda, local, new_cluster, pbmc3k_path):
    assert_agreement(new_cluster(2), local, pbmc3k_path)
