"""The matrices of an input beside the one that was opened."""

import pytest
from io_support import annotated, assert_reads, counts, write

from gpukit.errors import InputError
from gpukit.io import open_source


@pytest.mark.parametrize("name", [None, "a.h5ad", "a.zarr"])
def test_openers(name, tmp_path):
    adata = annotated(counts())
    given = write(adata, tmp_path / name) if name else adata
    source = open_source(given, layer="doubled")
    assert list(source.matrices) == ["X"]
    assert source.paths == ((given,) if name else ())
    assert_reads(source.matrices["X"](), counts())
    assert_reads(source.raw(), adata.raw.X.toarray())
    of_raw = open_source(given, use_raw=True)
    assert (of_raw.matrices, of_raw.raw) == ({}, None)


def test_openers_refuse_an_input_that_changed(tmp_path):
    import scanpy as sc

    adata = annotated(counts())
    sources = open_source(adata), open_source(write(adata, tmp_path / "a.h5ad"))
    sc.pp.filter_cells(adata, min_genes=1)
    write(adata, tmp_path / "a.h5ad")
    for source in sources:
        with pytest.raises(InputError, match="Open it again"):
            source.matrices["doubled"]()
