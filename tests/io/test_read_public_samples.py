"""Files from the tests of other projects, and from 10x Genomics."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import zarr
from io_support import dense_of
from scipy import sparse

import gpukit as gk
from gpukit.errors import GpukitWarning, InputError
from gpukit.io import open_source

pytestmark = [pytest.mark.usefixtures("cpu"), pytest.mark.filterwarnings("ignore:No mitochondrial")]


def assert_same(source, x, obs, var):
    np.testing.assert_array_equal(dense_of(source), x.toarray() if sparse.issparse(x) else x)
    assert source.obs.index.tolist() == list(obs)
    assert source.var.index.tolist() == list(var)


@pytest.mark.parametrize(
    ("name", "shape", "twins"),
    [
        ("formats/10x_h5/v2_chr21.h5", (12, 343), ["legacy_chr21"]),
        ("formats/10x_h5/v3_chr21.h5", (1107, 507), ["v3_gz_chr21", "geo_prefixed"]),
        ("formats/10x_h5/v3_raw_probe_bc_matrix.h5", (4987, 1000), []),
        ("mouse_heart_1k.h5", (712, 31053), []),
    ],
)
def test_tenx_files_open_as_in_scanpy(name, shape, twins, data_file):
    import scanpy as sc

    with warnings.catch_warnings(action="ignore"):
        expected = sc.read_10x_h5(data_file(name))
    assert expected.shape == shape
    assert list(open_source(data_file(name)).var) == list(expected.var)
    for path in (name, *(f"formats/10x_mtx/{twin}" for twin in twins)):
        ds = gk.open(data_file(path))
        assert (ds.to_anndata().X != expected.X).nnz == 0
        assert ds.obs.index.tolist() == expected.obs_names.tolist()
        assert ds.var.index.tolist() == expected.var_names.tolist()


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("10x_h5/v2_multiple_genomes.h5", {"genome": "hg19_chr21"}, (12, 343)),
        ("10x_mtx/legacy_mixed_gz", {}, (100, 100)),
        ("10x_mtx/int_ids_uncompressed", {}, (5, 6)),
        ("10x_mtx/v3_antibody_capture", {}, (1024, 100)),
        ("10x_mtx/v3_antibody_capture", {"gex_only": False}, (1024, 117)),
        ("h5ad/example_valid.h5ad", {"use_raw": True}, (2, 7)),
    ],
)
def test_shapes(name, options, shape, data_file):
    assert gk.open(data_file(f"formats/{name}"), **options).calculate_qc_metrics().shape == shape


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("10x_h5/v2_multiple_genomes.h5", "genome='another_genome', genome='hg19_chr21'"),
        ("10x_h5/v2_brain_large_stub.h5", "has no barcodes"),
        ("10x_mtx/truncated", "truncated"),
        ("h5ad/x-none.h5ad", "no X"),
        ("h5ad/nan.h5ad", "NaN"),
        ("h5ad/pbmc-small-x-csc.h5ad", "scaled"),
    ],
)
@pytest.mark.filterwarnings("ignore::gpukit.errors.GpukitWarning")
def test_refused(name, message, data_file):
    with pytest.raises(InputError, match=message):
        gk.open(data_file(f"formats/{name}")).calculate_qc_metrics()


@pytest.mark.parametrize(
    "name",
    [
        "h5ad/anndata_v0.7.0.h5ad",
        "h5ad/mini_mat.anndata-v0.6.22.h5ad",
        "h5ad/dup_cell.h5ad",
        "h5ad/indexed_by_gene_id.h5ad",
        "h5ad/pbmc-small-x-csc.h5ad",
        "zarr/anndata0.8_csc.zarr",
        "zarr/anndata_v0.7.8.zarr.zip",
    ],
)
def test_old_encodings_open_as_in_anndata(name, data_file):
    path = data_file(f"formats/{name}")
    with warnings.catch_warnings(action="ignore"):
        stored = zarr.storage.ZipStore(path, mode="r") if path.suffix == ".zip" else path
        expected = ad.read_h5ad(path) if path.suffix == ".h5ad" else ad.read_zarr(stored)
    assert_same(open_source(path), expected.X, expected.obs_names, expected.var_names)


def test_tables_open_as_in_pandas(data_file):
    path = data_file("formats/tables/scprep_small.csv")
    frame = pd.read_csv(path, index_col=0)
    assert_same(open_source(path), frame.to_numpy(), frame.index, frame.columns)
    path = data_file("formats/tables/immune_control_expression_matrix.txt")
    frame = pd.read_csv(path, sep="\t", index_col=0).T
    # It was cut to 100 fields a line, so the last barcode has no values.
    with pytest.warns(GpukitWarning, match="no corner cell"):
        source = open_source(path)
    assert_same(source, frame.to_numpy(), ["AAACATACATTTCC-1", *frame.index[:-1]], frame.columns)
