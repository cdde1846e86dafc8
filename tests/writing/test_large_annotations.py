"""Annotations that are written in chunks side by side come back as they were."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from builders import to_logged
from scipy import sparse
from writing_support import assert_same_annotations

import gpukit as gk
from gpukit.io.writing import large

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.mark.parametrize("name", ["a.gpukit", "a.zarr", "a.h5ad"])
def test_they_come_back_in_gpukit_and_in_anndata(small, tmp_path, monkeypatch, name):
    monkeypatch.setattr(large, "LEAST", 150)
    monkeypatch.setattr(large, "CHUNK", 450)
    ds, rng = to_logged(small).pca(7).neighbors(), np.random.default_rng(0)
    ds.adata.obs_names = [f"Zelle ä{number}" for number in range(ds.n_obs)]
    ds.obs["flag"] = rng.random(ds.n_obs) < 0.5
    ds.obs["gaps"] = pd.array([1, None] * 100, "Int16")
    ds.obs["text"] = ["", "细胞"] * 100
    ds.obsm["by column"] = np.asfortranarray(rng.random((ds.n_obs, 7)))
    ds.obsm["cube"] = rng.integers(99, size=(ds.n_obs, 3, 5), dtype=np.uint8)[::-1]
    ds.obsm["csc"] = sparse.random(ds.n_obs, 31, 0.3, "csc", random_state=0)
    ds.uns["nested"] = {"zeros": np.zeros(1001, np.float16), "wide": rng.random((2, 999))}
    ds.write(path := tmp_path / name)
    assert_same_annotations(gk.open(path).adata, ds.adata)
    with warnings.catch_warnings(action="ignore"):
        read = anndata.read_h5ad if name == "a.h5ad" else anndata.read_zarr
        assert_same_annotations(read(path), ds.adata)
