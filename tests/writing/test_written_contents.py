"""A written file is a standard AnnData that holds the whole dataset."""

import json
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from builders import annotate, from_rows, to_clusters, to_logged
from writing_support import (
    assert_holds,
    assert_same,
    assert_same_annotations,
    both_formats,
    read,
    save,
)

import gpukit as gk
from gpukit.io.writing import csr
from gpukit.io.writing.chunks import Chunking


@both_formats
def test_a_whole_analysis_is_written(backend, small, tmp_path, kind):
    with gk.settings.override(chunk_size=37):
        ds = to_clusters(small).rank_genes_groups("leiden", pts=True)
        ds.write(tmp_path / f"out.{kind}")
        written = assert_holds(tmp_path / f"out.{kind}", ds)
    assert written.X.dtype == np.float32
    about = written.uns["gpukit"]
    assert about["format_version"] == 1
    assert list(about["history"]["name"]) == [record.name for record in ds.history]
    assert json.loads(about["history"]["params"].iloc[3])["target_sum"] == 1e4
    assert "gpukit" not in ds.uns
    assert [it.name for it in tmp_path.iterdir()] == [f"out.{kind}"]


def test_scanpy_goes_on_from_the_file(cpu, small, tmp_path):
    import scanpy as sc

    to_clusters(small).rank_genes_groups("leiden").write(tmp_path / "out.h5ad")
    adata = sc.read_h5ad(tmp_path / "out.h5ad")
    assert len(sc.get.rank_genes_groups_df(adata, "0")) == adata.n_vars
    logged = adata.X.copy()
    adata.X = adata.layers["counts"].copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    np.testing.assert_allclose(np.log1p(adata.X.data), logged.data, rtol=1e-5)
    assert read(save(adata, tmp_path / "again.h5ad")).shape == adata.shape


def test_real_data_is_written(backend, pbmc3k_path, tmp_path):
    ds = gk.open(pbmc3k_path).calculate_qc_metrics().filter_genes(min_cells=200).log1p()
    ds.write(tmp_path / "out.h5ad")
    assert_holds(tmp_path / "out.h5ad", ds)


@both_formats
def test_annotations_alone_need_no_counts(cpu, small, tmp_path, kind):
    ds = to_logged(save(small.copy(), tmp_path / "in.h5ad")).release()
    (tmp_path / "in.h5ad").unlink()
    ds.write(tmp_path / f"out.{kind}", counts=False)
    written = read(tmp_path / f"out.{kind}")
    assert written.X is None
    assert not written.layers
    assert_same_annotations(written, ds.adata)
    assert len(written.uns["gpukit"]["history"]) == 3
    with pytest.raises(gk.InputError, match="no X"):
        gk.open(tmp_path / f"out.{kind}")


@both_formats
@pytest.mark.parametrize("shuffled", [False, True])
def test_other_layers_follow_the_cells_and_genes(backend, small, tmp_path, kind, shuffled):
    adata, rng = small.copy(), np.random.default_rng(0)
    adata.layers["spliced"] = scipy.sparse.csc_matrix(adata.X * 2, dtype=np.int32)
    adata.layers["velocity"] = np.where(rng.random(adata.shape) < 0.1, np.nan, -0.1)
    adata.uns["study"] = {"title": "Zellen ü", "doses": np.arange(3)}
    cells, genes = rng.permutation(200)[:150], rng.permutation(400)[:300]
    if not shuffled:
        cells, genes = np.sort(cells), np.sort(genes)
    ds = gk.open(save(adata, tmp_path / "in.h5ad")).normalize_total()[cells, genes]
    # So small a budget takes several pieces.
    with gk.settings.override(chunk_size=16, host_budget="8MB" if backend == "cpu" else None):
        ds.write(tmp_path / f"out.{kind}")
    written = assert_holds(tmp_path / f"out.{kind}", ds)
    assert_same(written.layers["spliced"], adata[cells, genes].layers["spliced"])
    assert written.layers["spliced"].dtype == np.int32
    assert_same(written.layers["velocity"].toarray(), adata.layers["velocity"][cells][:, genes])


def test_a_layer_named_counts_that_was_not_opened_is_kept(cpu, small, tmp_path):
    adata = small.copy()
    adata.layers["counts"] = adata.X * 3
    with pytest.warns(gk.GpukitWarning, match="layers/source_counts"):
        gk.open(adata).write(tmp_path / "out.h5ad")
    layers = read(tmp_path / "out.h5ad").layers
    assert_same(layers["counts"], adata.X)
    assert_same(layers["source_counts"], adata.layers["counts"])


@pytest.mark.parametrize("kind", ["h5ad", "gpukit"])
def test_a_layer_named_x_is_kept(cpu, small, tmp_path, kind):
    adata = small.copy()
    adata.layers["X"], adata.layers["X_"] = small.X * 2, small.X * 3
    with pytest.warns(gk.GpukitWarning, match="'X' of .* is called 'X__'"):
        gk.open(adata).write(path := tmp_path / f"a.{kind}")
    for name, times in ("X__", 2), ("X_", 3):
        assert (small.X * times != gk.open(path, layer=name).to_anndata().X).nnz == 0


def test_logged_values_are_never_written_as_counts(cpu, small, tmp_path):
    adata = to_logged(small).to_anndata()
    ds = gk.open(adata).highly_variable_genes(n_top_genes=50)
    ds.write(tmp_path / "out.h5ad")
    written = read(tmp_path / "out.h5ad")
    assert_same(written.X, adata.X)
    assert_same(written.layers["counts"], adata.layers["counts"])
    assert_same(gk.open(tmp_path / "out.h5ad").to_anndata().X, adata.X)


@both_formats
def test_awkward_annotations_are_written(cpu, tmp_path, kind):
    adata = from_rows([[1, 0], [0, 0], [2, 3]])
    adata.obs_names = ["same", "same", "é"]
    ds = gk.open(adata)
    ds.obs["text"] = pd.array(["a", "b", "c"], "string")
    ds.obs["gaps"] = np.array(["a", None, "b"], object)
    ds.obs["flags"] = np.array([True, None, False], object)
    ds.obs["ordered"] = pd.Categorical(["z", "a", None], ["z", "a"], ordered=True)
    ds.obsm["table"] = pd.DataFrame({"x": [1, 2, 3]}, ds.obs.index)
    ds.write(tmp_path / f"out.{kind}")
    assert assert_holds(tmp_path / f"out.{kind}", ds).obs["ordered"].cat.ordered


@both_formats
@pytest.mark.parametrize("rows", [[[0, 0], [0, 0]], [[2**24 + 1, 0], [0, 70_000]]])
def test_empty_and_huge_counts_are_exact(backend, tmp_path, kind, rows):
    gk.open(from_rows(rows, np.int64)).write(tmp_path / f"out.{kind}")
    assert read(tmp_path / f"out.{kind}").layers["counts"].toarray().tolist() == rows
    assert gk.open(tmp_path / f"out.{kind}").to_anndata().layers["counts"].sum() == np.sum(rows)


def test_chunks_of_zeros_are_written(cpu, tmp_path):
    ds = gk.open(from_rows([[1, 0], [2, 0]]))
    ds.obsm["zeros"] = np.zeros((2, 2))
    ds.write(tmp_path / "out.zarr")
    root = zarr.open_group(tmp_path / "out.zarr", mode="r")
    assert root["X/indices"].nchunks_initialized == root["X/indices"].nchunks
    assert root["obsm/zeros"].nchunks_initialized == root["obsm/zeros"].nchunks


@both_formats
def test_a_file_with_64_bit_offsets_opens(cpu, small, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(csr, "MOST_32_BIT_ENTRIES", 1000)
    ds, path = to_logged(small), tmp_path / f"out.{kind}"
    ds.write(path)
    root = h5py.File(path) if kind == "h5ad" else zarr.open_group(path, mode="r")
    assert root["X/indptr"].dtype == root["layers/counts/indptr"].dtype == np.int64
    assert_holds(path, gk.open(path))


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_an_h5ad_is_compressed_on_request(cpu, simulated, tmp_path, compression):
    adata = simulated.copy()
    adata.layers["spliced"] = adata.X.astype(np.int16)
    ds, path, plain = to_logged(adata), tmp_path / "out.h5ad", tmp_path / "plain.h5ad"
    with gk.settings.override(host_budget="30MB"):  # Many chunks, and a last one that is not full.
        ds.write(path, compression=compression)
        ds.write(plain)
    assert_same(assert_holds(path, ds).layers["spliced"], read(plain).layers["spliced"])
    assert_holds(plain, gk.open(path))
    assert path.stat().st_size < 0.6 * plain.stat().st_size


@pytest.mark.parametrize(("name", "compression"), [("a.h5ad", "zip"), ("a.zarr", "gzip")])
def test_a_compression_that_does_not_apply_is_refused(small, tmp_path, name, compression):
    with pytest.raises(gk.InputError, match="compression"):
        gk.open(small).write(tmp_path / name, compression=compression)


@pytest.mark.parametrize(("entries", "dtype"), [(2**31 - 1, np.int32), (2**31 + 5, np.int64)])
def test_offsets_widen_at_two_to_the_31(tmp_path, entries, dtype):
    # Only the offsets reach the file: the entries would take 17 GB.
    lengths = [2**30, 2**30 - 8, entries - 2**31 + 8]
    with h5py.File(tmp_path / "out.h5", "w") as file:
        writer = csr.CsrWriter(file, {"X": np.dtype("f4")}, (3, 2**30), entries, Chunking(2**12))
        for length in lengths:
            row = scipy.sparse.csr_matrix((1, 2**30), dtype="f4")
            row.indptr = np.array([0, length], np.int32)
            writer.append([row])
        writer.finish()
        assert file["X/indptr"].dtype == dtype
        assert file["X/indptr"][:].tolist() == [0, 2**30, 2**31 - 8, entries]


@pytest.mark.parametrize(
    ("kind", "order"), [("zarr", slice(None)), ("h5ad", slice(None, None, -1))]
)
def test_a_matrix_larger_than_the_budget_is_written_within_it(cpu, tmp_path, kind, order):
    depths, budget = np.arange(1, 2001, dtype=np.float32), 15 * 10**6
    matrix = scipy.sparse.csr_matrix(np.outer(depths, np.ones(1000, np.float32)))
    ds = gk.open(annotate(matrix)).normalize_total(target_sum=1000)[order].release()
    ds[:2].write(tmp_path / f"imports.{kind}")
    with gk.settings.override(host_budget=budget):
        tracemalloc.start()
        try:
            ds.write(tmp_path / f"out.{kind}")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < budget
    written = read(tmp_path / f"out.{kind}")
    assert (written.layers["counts"] != matrix[order]).nnz == 0
    np.testing.assert_allclose(written.X.data, 1)
