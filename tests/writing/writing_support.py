"""What the tests of writing share."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

both_formats = pytest.mark.parametrize("kind", ["h5ad", "zarr"])


def read(path):
    with warnings.catch_warnings(action="ignore"):
        return anndata.read_zarr(path) if path.suffix == ".zarr" else anndata.read_h5ad(path)


def save(adata, path):
    """Write as scanpy would."""
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)
    return path


def snapshot(folder):
    """Return every file under a folder, with its bytes, and every folder."""
    return {it: it.is_file() and it.read_bytes() for it in folder.rglob("*")}


def assert_same(actual, expected):
    """Compare annotations or matrices exactly, whatever type holds their text."""
    if isinstance(expected, pd.DataFrame):
        assert list(actual.columns) == list(expected.columns)
        assert list(actual.index) == list(expected.index)
        for name in expected:
            cells = (it[name].astype(object).where(it[name].notna()) for it in (actual, expected))
            pd.testing.assert_series_equal(*cells, check_index=False)
    elif hasattr(expected, "keys"):
        assert set(actual.keys()) == set(expected.keys())
        for name in expected:
            assert_same(actual[name], expected[name])
    elif scipy.sparse.issparse(expected):
        np.testing.assert_array_equal(actual.toarray(), expected.toarray())
    elif getattr(getattr(expected, "dtype", None), "names", None):
        assert_same(*({it: a[it] for it in a.dtype.names} for a in (actual, expected)))
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_same_annotations(actual, expected):
    for slot in ("obs", "var", "obsm", "varm", "obsp", "varp"):
        assert_same(getattr(actual, slot), getattr(expected, slot))
    assert_same({name: it for name, it in actual.uns.items() if name != "gpukit"}, expected.uns)


def assert_holds(path, ds):
    """Check that the file is what `to_anndata` gives."""
    written, expected = read(path), ds.to_anndata()
    assert_same(written.X, expected.X)
    assert_same(written.layers["counts"], expected.layers["counts"])
    assert written.X.has_canonical_format
    assert_same_annotations(written, expected)
    return written
