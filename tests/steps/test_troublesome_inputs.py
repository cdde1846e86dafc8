"""Inputs that users of other tools have reported trouble with. Arithmetic decides."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from builders import (
    annotate,
    from_rows,
    open_points,
    raw_csr,
    shuffle_within_rows,
    to_logged,
    to_pca,
)
from comparisons import (
    assert_exact_neighbors,
    assert_identical,
    assert_same_components,
    assert_same_qc,
    assert_same_values,
    contents,
    neighbor_lists,
    refused,
    snapshot,
)
from numpy.testing import assert_allclose, assert_array_equal
from references import all_distances, dense, qc_columns

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")


def qc(source, **options):
    return gk.open(source, **options).calculate_qc_metrics()


def assert_same_analysis(actual, expected):
    assert_same_qc(actual.obs, expected.obs)
    assert_array_equal(actual.var["highly_variable"], expected.var["highly_variable"])
    assert_same_values(actual, expected.to_anndata().X)
    assert_allclose(actual.obsm["X_pca"], expected.obsm["X_pca"], atol=1e-4)


def test_ones_after_a_count_of_2_to_the_24(backend):
    assert list(qc(from_rows([[2**24]] + [[1]] * 1000)).var["total_counts"]) == [16_778_216]


def test_a_small_variance_on_a_large_mean(backend):
    ds = gk.open(from_rows([[10000], [10001], [10002]])).scale()
    assert (ds.var["mean"].item(), ds.var["std"].item()) == pytest.approx((10001, 1), rel=1e-9)

    # Scaled values are seen only through PCA, which needs more genes than components.
    ds = gk.open(from_rows([[10000, 0], [10001, 0], [10002, 0]])).scale().pca(n_comps=1)
    assert_allclose(ds.obsm["X_pca"].ravel(), [-1, 0, 1], atol=1e-6)
    assert_allclose(ds.uns["pca"]["variance"], [1], rtol=1e-6)


@pytest.mark.parametrize("logged", [False, True])
def test_identical_rows_scale_to_zeros(backend, logged):
    ds = gk.open(from_rows([[3, 7, 0, 11, 1234]] * 1000))
    if logged:
        ds.normalize_total(target_sum=1e4).log1p()
    ds.scale().pca(n_comps=2)
    assert_array_equal(ds.var["std"], 1)
    assert_allclose(ds.obsm["X_pca"], 0, atol=1e-6)
    assert np.isfinite(ds.varm["PCs"]).all()
    assert np.isfinite(ds.uns["pca"]["variance_ratio"]).all()


def test_float16_totals(backend):
    adata = annotate(np.array([[40000, 40000], [2048, 1]], dtype=np.float16))
    assert list(qc(adata).obs["total_counts"]) == [80_000, 2_049]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])
def test_uint8_totals(backend, layout):
    ds = qc(annotate(layout(np.array([[200, 100], [1, 3]], dtype=np.uint8))))
    assert list(ds.obs["total_counts"]) == [300, 4]
    assert_same_values(ds.normalize_total(target_sum=30), [[20, 10], [7.5, 22.5]])


def test_repeated_columns_are_summed_first(backend):
    adata = annotate(raw_csr(np.float32([1, 2, 4]), np.int32([2, 0, 2]), np.int32([0, 3]), (1, 3)))
    ds = qc(adata)
    assert list(ds.obs["n_genes_by_counts"]) == [2]
    assert list(ds.var["n_cells_by_counts"]) == [1, 0, 1]
    assert_same_values(ds.log1p(), np.log1p([[2, 0, 5]]))
    assert (list(adata.X.indices), list(adata.X.data)) == ([2, 0, 2], [1, 2, 4])


def test_repeated_columns_whose_sum_passes_their_type(backend):
    data = np.uint16([40000, 40000])
    ds = qc(annotate(raw_csr(data, np.int32([1, 1]), np.int32([0, 2]), (1, 2))))
    assert list(ds.var["total_counts"]) == [0, 80_000]


def test_unsorted_indices(backend, small):
    shuffled = small.copy()
    shuffled.X = shuffle_within_rows(small.X, np.random.default_rng(0))
    indices = shuffled.X.indices.copy()
    assert_same_analysis(to_pca(shuffled), to_pca(small))
    assert_array_equal(shuffled.X.indices, indices)


def test_int64_offsets_with_int32_indices_and_empty_cells(backend):
    data, indices = np.float32([1, 3, 6, 2]), np.int32([0, 1, 0, 1])
    ds = qc(annotate(raw_csr(data, indices, np.int64([0, 0, 0, 2, 4]), (4, 2))))
    assert list(ds.obs["total_counts"]) == [0, 0, 4, 8]
    assert_same_values(ds.normalize_total(), [[0, 0], [0, 0], [1.5, 4.5], [4.5, 1.5]])


@pytest.mark.parametrize(
    ("indices", "indptr", "cause"),
    [
        ([0, 1, 0, 1], [0, 3, 2, 4], "indptr|offsets"),
        ([0, 1, 0, 1], [0, 1, 2, 3], "indptr|offsets"),
        ([0, 1, 0, 1], [0, 1, 2, 9], "indptr|offsets"),
        ([0, 1, 0, 1], [0, 2, -(2**31), -(2**31) + 2], "32-bit"),
        ([0, 1, 0, 3], [0, 2, 3, 4], "ind(ex|ices)"),
        ([0, 1, 0, 65_537], [0, 2, 3, 4], "ind(ex|ices)"),
        ([0, 1, -1, 1], [0, 2, 3, 4], "ind(ex|ices)"),
    ],
    ids=["decreasing", "short", "long", "overflowed", "past_the_end", "past_16_bits", "negative"],
)
def test_broken_structure(backend, indices, indptr, cause):
    adata = from_rows(np.ones((3, 3)))
    adata.X.data = np.ones(4, np.float32)
    adata.X.indices, adata.X.indptr = np.int32(indices), np.int32(indptr)
    with pytest.raises(gk.InputError, match=cause):
        qc(adata)


@pytest.mark.parametrize("chunk_size", [2, None])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite(backend, value, layout, chunk_size):
    values = np.ones((9, 6), np.float32)
    values[[5, 5, 7], [3, 4, 1]] = value
    with (
        gk.settings.override(chunk_size=chunk_size),
        pytest.raises(gk.InputError, match="(?s)cell5.*gene3|gene3.*cell5"),
    ):
        qc(annotate(layout(values)))


@pytest.mark.parametrize("normalize", [False, True])
def test_seurat_flavor_on_counts_that_were_not_logged(backend, small, normalize):
    ds = gk.open(small).normalize_total() if normalize else gk.open(small)
    with refused(ds, "log"):
        ds.highly_variable_genes(flavor="seurat")


def test_cell_ranger_with_half_the_genes_all_zero(backend, small):
    ds = gk.open(from_rows(np.hstack([dense(small.X), np.zeros(small.shape)])))
    ds.normalize_total().log1p()
    try:
        marks = ds.highly_variable_genes(flavor="cell_ranger", n_top_genes=50).var.highly_variable
    except gk.InputError as error:
        error_text = str(error)
    else:
        assert marks[: small.n_vars].sum() == marks.sum() == 50
        return
    assert "genes" in error_text


def test_seurat_v3_with_a_batch_of_two_cells(backend, small):
    ds = gk.open(small)
    ds.obs["batch"] = ["pair"] * 2 + ["rest"] * (small.n_obs - 2)
    try:
        ds.highly_variable_genes(flavor="seurat_v3", n_top_genes=50, batch_key="batch")
    except gk.InputError as error:
        error_text = str(error)
    else:
        assert ds.var["highly_variable"].sum() == 50
        assert np.isfinite(ds.var["variances_norm"]).all()
        return
    assert "pair" in error_text


@pytest.mark.parametrize("scale", [False, True])
def test_an_all_zero_gene_in_pca(backend, small, scale):
    def pca(counts):
        ds = gk.open(from_rows(counts)).normalize_total().log1p()
        return (ds.scale(max_value=10) if scale else ds).pca(n_comps=5)

    without, ds = pca(dense(small.X)), pca(np.insert(dense(small.X), 17, 0, axis=1))
    assert_allclose(ds.varm["PCs"][17], 0, atol=1e-12)
    assert_same_components(
        ds.obsm["X_pca"],
        ds.uns["pca"]["variance"],
        without.obsm["X_pca"],
        without.uns["pca"]["variance"],
    )


def test_fewer_than_500_genes(backend, small):
    assert small.n_vars < 500
    tops = (50, 100, 200, 500)
    obs, _ = qc_columns(dense(small.X), small.var_names.str.startswith("MT-"), tops)
    assert_same_qc(qc(small).calculate_qc_metrics(percent_top=tops).obs, obs)


@pytest.mark.parametrize("name", ["small", "pbmc3k"])
def test_nullable_string_names(backend, request, tmp_path, name):
    adata = request.getfixturevalue(name)[:50].copy()
    adata.obs.index = pd.Index(adata.obs_names, dtype="string")
    adata.var.index = pd.Index(adata.var_names, dtype="string")
    adata.var["symbol"] = pd.array(adata.var_names, dtype="string")
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "nullable.h5ad", convert_strings_to_categoricals=False)

    for source in (adata, tmp_path / "nullable.h5ad"):
        ds = qc(source)
        assert ds.var["mt"].sum() == 13
        ds.adata.write_h5ad(tmp_path / "annotations.h5ad")
        ds.to_anndata().write_h5ad(tmp_path / "result.h5ad")
        written = anndata.read_h5ad(tmp_path / "result.h5ad")
        assert list(written.var_names) == list(adata.var_names)
        assert_array_equal(written.obs["total_counts"], dense(adata.X).sum(axis=1))


def test_eight_identical_cells(backend):
    points = np.random.default_rng(0).normal(size=(100, 10)).astype(np.float32)
    points[:8] = points[0]
    ds = open_points(points).neighbors(n_neighbors=5, use_rep="points", check=False)
    assert_exact_neighbors(ds.obsp["distances"], all_distances(points), 5)
    weights = dense(ds.obsp["connectivities"])
    assert np.isfinite(weights).all()
    assert ((weights[:8, :8] == 1).sum(axis=1) >= 4).all()
    assert not weights.diagonal().any()


def test_close_points_far_from_the_origin(backend):
    ds = open_points(np.float32([[4096, 0], [4096, 0.25], [4096, 1]]))
    ids, distances = neighbor_lists(ds.neighbors(3, use_rep="points").obsp["distances"], 3)
    assert (list(ids[0]), list(distances[0])) == ([1, 2], [0.25, 1])


@pytest.mark.parametrize("options", [{"use_raw": True}, {"layer": "raw"}], ids=str)
def test_raw_after_the_genes_were_reordered(backend, options):
    adata = from_rows([[1, 20, 300], [2, 30, 400]])
    adata.raw = adata.copy()
    totals = qc(adata[:, ::-1].copy(), **options).var["total_counts"]
    assert totals.to_dict() == {"MT-CO1": 3, "gene1": 50, "gene2": 700}


def test_a_view(backend, small):
    parent = small.copy()
    view = parent[np.arange(small.n_obs)[::-2], 20:]
    assert_same_analysis(to_pca(view), to_pca(view.copy()))
    assert view.is_view
    assert_identical(contents(parent), contents(small))
    assert_identical(parent.X, small.X)


@pytest.mark.parametrize("as_view", [False, True])
def test_a_backed_anndata(backend, small, tmp_path, as_view):
    path = tmp_path / "counts.h5ad"
    with anndata.settings.override(allow_write_nullable_strings=True):
        small.copy().write_h5ad(path)
    stored, backed = path.read_bytes(), anndata.read_h5ad(path, backed="r")
    before = contents(backed)
    actual, expected = (backed[10:150], small[10:150]) if as_view else (backed, small)
    assert_same_analysis(to_pca(actual), to_pca(expected))
    assert backed.isbacked
    assert_identical(contents(backed), before)
    backed.file.close()
    assert path.read_bytes() == stored


@pytest.mark.parametrize("sparse_chunks", [False, True])
def test_a_dask_array(backend, small, sparse_chunks):
    dask_array = pytest.importorskip("dask.array")
    adata = small.copy()
    lazy = dask_array.from_array(small.X.toarray(), chunks=(64, -1))
    adata.X = lazy = lazy.map_blocks(scipy.sparse.csr_matrix) if sparse_chunks else lazy
    assert_same_analysis(to_pca(adata), to_pca(small))
    assert adata.X is lazy
    assert_identical(contents(adata), contents(small))


def test_a_buffer_shared_with_a_layer(backend, small):
    adata = small.copy()
    adata.layers["counts"] = adata.X
    assert_identical(snapshot(to_logged(adata)), snapshot(to_logged(small)))
    assert_identical(adata.X, small.X)
    assert_identical(adata.layers["counts"], small.X)
    assert_identical(contents(adata), contents(small))
