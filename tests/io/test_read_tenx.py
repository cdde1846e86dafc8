"""Cell Ranger's HDF5 files, Matrix Market folders and `outs` folders."""

import os
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from io_support import assert_reads, counts, dense_of, tenx_like, write_market, write_tenx_hdf5

from gpukit.errors import InputError
from gpukit.io import open_source

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")

BANNER = "%%MatrixMarket matrix coordinate integer general\n"


@pytest.fixture
def adata():
    return tenx_like(counts(), ["twin", "twin", *(f"gene{number}" for number in range(35))])


@pytest.fixture
def with_antibodies(adata):
    adata.var["feature_types"] = ["Gene Expression", "Antibody Capture"] * 18 + ["Gene Expression"]
    return adata


def market_of(text, folder):
    """Two cells and three genes, around a matrix file with this text."""
    write_market(tenx_like(np.ones((2, 3))), folder)
    (folder / "matrix.mtx").write_bytes(text.encode())
    return folder


@pytest.mark.parametrize("form", ["hdf5 2", "hdf5 3", "market 2", "market 3"])
def test_same_as_scanpy(form, with_antibodies, tmp_path):
    import scanpy as sc

    legacy = form.endswith("2")
    if form.startswith("hdf5"):
        path = write_tenx_hdf5(with_antibodies, tmp_path / "a.h5", "hg19" if legacy else None)
    else:
        path = write_market(with_antibodies, tmp_path, "{}" if legacy else "{}.gz", legacy=legacy)
    with warnings.catch_warnings(action="ignore"):
        expected = sc.read_10x_h5(path) if path.is_file() else sc.read_10x_mtx(path)
    source = open_source(path)
    np.testing.assert_array_equal(dense_of(source), expected.X.toarray())
    assert source.obs.index.tolist() == expected.obs_names.tolist()
    pd.testing.assert_frame_equal(
        source.var.astype(str), expected.var.astype(str), check_names=False
    )
    assert_reads(open_source(path, gex_only=False).matrix, counts())


def test_genomes(adata, tmp_path):
    write_tenx_hdf5(adata, path := tmp_path / "old.h5", "hg19")
    write_tenx_hdf5(adata[:, :5].copy(), path, "mm10")
    write_market(adata, tmp_path / "outs/filtered_gene_bc_matrices/hg19", legacy=True)
    write_market(adata[:, :5], tmp_path / "outs/filtered_gene_bc_matrices/mm10", legacy=True)
    for source in (path, tmp_path / "outs"):
        with pytest.raises(InputError, match="several genomes.*genome='hg19', genome='mm10'"):
            open_source(source)
    adata.var["genome"] = ["mm10"] * 5 + ["hg19"] * 32
    for source in (path, tmp_path / "outs", write_tenx_hdf5(adata, tmp_path / "new.h5")):
        opened = open_source(source, genome="mm10")
        assert (opened.location, opened.options) == (str(source), {"genome": "mm10"})
        np.testing.assert_array_equal(dense_of(opened), counts()[:, :5])
        with pytest.raises(InputError, match="no genome 'rat'.*genome='hg19'"):
            open_source(source, genome="rat")


def test_no_gene_expression(adata, tmp_path):
    adata.var["feature_types"] = "Peaks"
    with pytest.raises(InputError, match="only 'Peaks'.*gex_only=False"):
        open_source(write_tenx_hdf5(adata, tmp_path / "a.h5"))


@pytest.mark.parametrize("index", [-1, 37])
def test_bad_gene_index_is_not_remapped(index, with_antibodies, tmp_path):
    with_antibodies.X.indices[9] = index
    source = open_source(write_tenx_hdf5(with_antibodies, tmp_path / "a.h5"))
    with pytest.raises(InputError, match=f"a.h5 is damaged: .*gene index {index}"):
        dense_of(source)


def test_damaged_hdf5(adata, tmp_path):
    with h5py.File(path := write_tenx_hdf5(adata, tmp_path / "a.h5"), "r+") as file:
        file["matrix/shape"][1] = 60
    with pytest.raises(InputError, match="barcodes in .*a.h5 has 61 elements, .* needs 60"):
        open_source(path)
    with h5py.File(path, "r+") as file:
        del file["matrix/barcodes"]
    with pytest.raises(InputError, match="a.h5 has no barcodes"):
        open_source(path)
    with h5py.File(path, "r+") as file:
        del file["matrix"]
    with pytest.raises(InputError, match="neither an AnnData nor a 10x matrix"):
        open_source(path)
    os.truncate(path, 1000)
    with pytest.raises(InputError, match="a.h5.*truncated"):
        open_source(path)


def test_outs_folder_gives_the_filtered_cells(adata, tmp_path):
    write_market(adata, tmp_path / "outs/raw_feature_bc_matrix", "{}.gz")
    with pytest.raises(InputError, match="no .* filtered matrix, but holds raw_feature_bc_matrix"):
        open_source(tmp_path / "outs")
    write_market(adata[:9], tmp_path / "outs/filtered_feature_bc_matrix", "{}.gz")
    assert open_source(tmp_path / "outs").matrix.shape == (9, 37)
    hdf5 = write_tenx_hdf5(adata[:9].copy(), tmp_path / "outs/filtered_feature_bc_matrix.h5")
    assert open_source(tmp_path).paths == (hdf5,)


def test_geo_folder_with_several_samples(adata, tmp_path):
    write_market(adata[:9], tmp_path, "GSM1_a_{}.gz")
    write_market(adata[9:], tmp_path, "GSM1_a_genes_on.{}", legacy=True)
    with pytest.raises(InputError, match=r"holds 2 matrices.*\*\.mtx\*"):
        open_source(tmp_path)
    assert_reads(open_source(tmp_path / "GSM1_a_matrix.mtx.gz").matrix, counts()[:9])
    source = open_source(tmp_path / "*.mtx*")
    assert source.obs["sample"].value_counts().to_dict() == {"GSM1_a": 9, "GSM1_a_genes_on": 52}


@pytest.mark.parametrize(
    "text",
    [
        BANNER + "3 2 2\n3 2 100000\n1 1 7\n",
        BANNER + "% by R\n\n3 2 2\n3 2 1e+05\n\n1 1 7",
        "\ufeff"
        + BANNER.upper().replace("\n", "\r\n")
        + "3\t2\t2\r\n3\t2\t100000 \r\n1\t1\t7\r\n\r\n",
        BANNER + "2 3 3\n2 3 100000\n1 1 3\n1 1 4\n",
    ],
    ids=["unsorted", "R", "Windows", "transposed with repeats"],
)
def test_ways_to_write_a_matrix(text, tmp_path):
    assert dense_of(open_source(market_of(text, tmp_path))).tolist() == [[7, 0, 0], [0, 0, 100000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "3 2 2\n1 1 7\n", "truncated: it declares 2 entries, and holds 1"),
        (BANNER + "3 2 2\n1 1 7\n2 1", "truncated: line 4, '2 1'"),
        (BANNER + "3 2 1\n1 1 7\n2 1 7\n", "more than its 1 entries"),
        (BANNER + "3 2 1\n4 1 7\n", "line 3, '4 1 7', is not an entry of a 3 x 2"),
        (BANNER + "3 2 1\n0 1 7\n", "line 3, '0 1 7'"),
        (BANNER + "3 2 1\n1 1 1,5\n", "line 3, '1 1 1,5'"),
        (BANNER + "3 3 0\n", "3 x 3, but features.tsv lists 3 features and barcodes.tsv 2"),
        (BANNER + "3 2 10000000000\n", "entries a cell"),
        (BANNER + "30000000 30000000 1\n", "30,000,000 features"),
        (BANNER, "does not declare its size"),
        (BANNER.replace("general", "symmetric"), "not a general, sparse Matrix Market file"),
        ("<html>", "starts with '<html>'"),
    ],
)
def test_damaged_matrix(text, message, tmp_path):
    with pytest.raises(InputError, match=f"matrix.mtx .*{message}"):
        dense_of(open_source(market_of(text, tmp_path)))


def test_damaged_folder(adata, tmp_path):
    matrix = write_market(adata, tmp_path, "x_{}.gz") / "x_matrix.mtx.gz"
    source = open_source(tmp_path)
    os.truncate(matrix, matrix.stat().st_size - 10)
    with pytest.raises(InputError, match="x_matrix.mtx.gz was changed"):
        dense_of(source)
    with pytest.raises(InputError, match="x_matrix.mtx.gz is truncated"):
        dense_of(open_source(tmp_path))
    (write_market(adata, tmp_path, "x_{}.gz") / "x_features.tsv.gz").unlink()
    with pytest.raises(InputError, match="needs x_features.tsv or x_genes.tsv"):
        open_source(tmp_path)
