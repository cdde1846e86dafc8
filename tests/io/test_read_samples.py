"""Many inputs as one dataset."""

import warnings

import numpy as np
import pytest
from comparisons import assert_same_dataset, replay
from io_support import counts, dense_of, read_dense, tenx_like, write, write_table, write_tenx_hdf5

import gpukit as gk
from gpukit.errors import GpukitWarning, InputError
from gpukit.io import open_source
from gpukit.io.samples.naming import named_samples

pytestmark = pytest.mark.filterwarnings("ignore:No mitochondrial")


@pytest.fixture
def adata():
    return tenx_like(counts())


@pytest.mark.parametrize(("join", "genes"), [("inner", slice(3, 30)), ("outer", slice(None))])
def test_join(join, genes, adata):
    source = open_source({"a": adata[:20, :30], "b": adata[20:, :2:-1]}, join=join)
    expected = counts()
    expected[:20, 30:] = expected[20:, :3] = 0
    order = adata.var_names.get_indexer(source.var.index)
    assert sorted(order) == list(range(37))[genes]
    np.testing.assert_array_equal(dense_of(source), expected[:, order])
    assert source.var["gene_ids"].tolist() == adata.var["gene_ids"].iloc[order].tolist()
    assert source.obs["sample"].tolist() == ["a"] * 20 + ["b"] * 41
    assert source.obs.index.tolist() == adata.obs_names.tolist()


def test_counts_are_not_copied(adata):
    values = open_source([adata, adata]).matrix.read(61, 122)[1]
    assert np.shares_memory(values, adata.X.data)


def renamed(adata):
    adata.var_names = [f"new{name}" for name in adata.var_names]


def indexed_by_versioned_id(adata):
    adata.var_names = [f"{name}.7" for name in adata.var.pop("gene_ids")]


def without_ids(adata):
    del adata.var["gene_ids"]


def with_other_ids(adata):
    adata.var["gene_ids"] = [str(number) for number in range(adata.n_vars)]


@pytest.mark.parametrize("change", [renamed, indexed_by_versioned_id, without_ids, with_other_ids])
def test_genes_match_by_identifier_or_name(change, adata):
    change(other := adata[:, ::-1].copy())
    source = open_source([adata, other])
    assert source.var.index.tolist() == adata.var_names.tolist()
    np.testing.assert_array_equal(dense_of(source), np.vstack([counts(), counts()]))


def test_repeated_symbols():
    adata = tenx_like(np.array([[1, 2, 3]]), ["twin", "twin", "other"])
    with warnings.catch_warnings(action="ignore"):
        other = adata[:, ::-1].copy()
    assert dense_of(open_source([adata, other])).tolist() == [[1, 2, 3]] * 2
    without_ids(other)
    with pytest.warns(GpukitWarning, match="repeats genes such as 'twin'"):
        open_source([adata, other])


def test_few_genes_in_common(adata):
    with pytest.warns(GpukitWarning, match="5 genes in common .* of up to 32"):
        open_source([adata[:, :32], adata[:, 27:]])
    with pytest.raises(InputError, match="0 genes in common .* 'a' .* 'b'"):
        open_source({"a": adata[:, :9], "b": adata[:, 9:]})


def test_annotations(adata):
    first, second = adata[:2].copy(), adata[:1].copy()
    first.obs["sample"], first.obs["donor"] = "old", ["x", "y"]
    first.var["n_cells"], second.var["n_cells"] = 2, 1
    for part in (first, second):
        part.obsm["place"], part.layers["twice"] = np.ones((part.n_obs, 2)), 2 * part.X
    source = open_source({"a": first, "b": second})
    one, two = adata.obs_names[:2]
    assert source.obs.index.tolist() == [f"{one}-a", f"{two}-a", f"{one}-b"]
    assert source.obs["original_sample"].tolist()[:2] == ["old", "old"]
    assert source.obs["donor"].isna().tolist() == [False, False, True]
    assert list(source.var) == ["gene_ids", "feature_types", "genome"]
    assert source.obsm["place"].shape == (3, 2)
    np.testing.assert_array_equal(
        read_dense(source.matrices["twice"](), 0, 3), 2 * dense_of(source)
    )
    assert source.location is None


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/a.h5ad", "y/b.csv.gz"], ["a", "b"]),
        (["a/outs/filtered_feature_bc_matrix.h5", "b/outs"], ["a", "b"]),
        (["GSM1_ctl_matrix.mtx.gz", "GSM2_raw_feature_bc_matrix.h5"], ["GSM1_ctl", "GSM2"]),
        (["a/filtered_gene_bc_matrices/hg19", "b/filtered_gene_bc_matrices/hg19"], ["a", "b"]),
        (["a.h5ad", "a.zarr"], ["a.h5ad", "a.zarr"]),
    ],
)
def test_sample_names(paths, names):
    assert list(named_samples(paths)) == names


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no samples"),
        ("*.h5ad", "matches nothing"),
        (["a.h5ad", "a.h5ad"], "Two samples would be named"),
        ({"a": "a.h5ad"}, "a.h5ad does not exist"),
        ([np.ones((2, 2))], "Cannot open a ndarray"),
    ],
)
def test_refused_lists(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        open_source(source)


@pytest.mark.usefixtures("cpu")
def test_script_reopens_a_glob_of_mixed_formats(adata, tmp_path, monkeypatch):
    (folder := tmp_path / "run [1]").mkdir()
    write_tenx_hdf5(adata[:9].copy(), folder / "s2.h5")
    write(adata[9:30, 2:].copy(), folder / "s10.h5ad")
    write_table(adata[30:], folder / "s1.csv", "rows")
    monkeypatch.chdir(folder)
    ds = gk.open("s*", join="outer", genes_in="rows").calculate_qc_metrics()
    assert ds.obs["sample"].cat.categories.tolist() == ["s1", "s2", "s10"]
    assert gk.open(folder / "s2.h5").shape == (9, 37)
    write_tenx_hdf5(adata, folder / "s3.h5")
    monkeypatch.chdir(tmp_path)
    assert_same_dataset(replay(ds), ds)


def test_a_changed_sample_is_named(adata, tmp_path):
    paths = [write_tenx_hdf5(adata, tmp_path / name) for name in ("a.h5", "b.h5")]
    source = open_source(paths)
    assert source.paths == tuple(paths)
    paths[1].unlink()
    with pytest.raises(InputError, match="b.h5 was changed"):
        source.matrix.check_unchanged()
