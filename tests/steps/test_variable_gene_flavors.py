from functools import cache

import numpy as np
import pytest
from builders import CHUNK_SIZES, UNLIMITED, to_logged
from comparisons import assert_same_values, assert_same_variable_genes
from numpy.testing import assert_allclose, assert_array_equal
from references import canonical, quiet_scanpy, scanpy_logged

import gpukit as gk

FLAVORS = ["seurat", "cell_ranger", "seurat_v3", "seurat_v3_paper"]
N_TOP_GENES = {"simulated": 300, "pbmc3k": 2000}


def scanpy_genes(logged, **options):
    adata = logged.copy()
    layer = "counts" if "v3" in options.get("flavor", "") else None
    with quiet_scanpy() as sc:
        sc.pp.highly_variable_genes(adata, layer=layer, **options)
    return adata


def assert_same_statistics(actual, expected):
    for name in {"means", "variances", "variances_norm"} & set(expected):
        assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-9, err_msg=name)
    for name in {"dispersions", "dispersions_norm"} & set(expected):
        assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.fixture(scope="session")
def inputs(request):
    """Give a data set's counts, with a `sample` column, and its logged values in scanpy."""

    @cache
    def prepare(name):
        adata = request.getfixturevalue(name).copy()
        if "sample" not in adata.obs:
            adata.obs["sample"] = np.random.default_rng(0).choice(list("aabbbc"), adata.n_obs)
        return adata, scanpy_logged(adata)

    return prepare


@pytest.fixture(scope="session")
def scanpy_var(inputs):
    @cache
    def run(name, **options):
        logged = inputs(name)[1]
        var = scanpy_genes(logged, **options).var
        if options.get("batch_key") and "variances_norm" in var:
            var["variances_norm"] = mean_over_batches(name)
        return var

    @cache
    def mean_over_batches(name):
        # In a batched run scanpy's rounding splits equal means, and its loess then moves by 1e-3
        # with the order of the cells. Run on each batch alone it has no such noise.
        logged = inputs(name)[1]
        samples = logged.obs["sample"]
        runs = (scanpy_genes(logged[samples == one], flavor="seurat_v3") for one in set(samples))
        return np.mean([run.var["variances_norm"] for run in runs], axis=0)

    return run


@pytest.mark.parametrize("batch_key", [None, "sample"])
@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize(
    ("name", "chunk_size"),
    [*(("simulated", size) for size in CHUNK_SIZES), ("pbmc3k", 257), ("pbmc3k", UNLIMITED)],
)
def test_top_genes(backend, inputs, scanpy_var, name, chunk_size, flavor, batch_key):
    options = {"flavor": flavor, "batch_key": batch_key, "n_top_genes": N_TOP_GENES[name]}
    expected = scanpy_var(name, **options)
    with gk.settings.override(chunk_size=chunk_size):
        ds = to_logged(inputs(name)[0]).highly_variable_genes(**options)

    assert set(ds.var) == set(expected) - {"mt"}
    assert ds.uns["hvg"] == {"flavor": flavor}
    assert_same_statistics(ds.var, expected)
    if batch_key and "v3" in flavor:
        marks = ds.var["highly_variable"].to_numpy()
        assert marks.sum() == N_TOP_GENES[name]
        assert expected["highly_variable"][marks].mean() >= 0.99
    else:
        assert_same_variable_genes(ds.var, expected)


@pytest.mark.parametrize("batch_key", [None, "sample"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_mean": 0.5, "max_mean": 4, "min_disp": 0.25, "max_disp": 2},
        {"n_bins": 7},
        {"flavor": "cell_ranger", "min_disp": 1},
    ],
    ids=str,
)
def test_cutoffs(backend, simulated, scanpy_var, options, batch_key):
    expected = scanpy_var("simulated", batch_key=batch_key, **options)
    ds = to_logged(simulated).highly_variable_genes(batch_key=batch_key, **options)
    assert expected["highly_variable"].any()
    for name in expected.filter(like="highly_variable"):
        assert_array_equal(ds.var[name], expected[name], err_msg=name)


@pytest.mark.parametrize("span", [0.3, 0.6])
def test_seurat_v3_ranks_counts_that_were_never_normalised(backend, simulated, scanpy_var, span):
    options = {"flavor": "seurat_v3", "n_top_genes": 100, "span": span}
    ds = gk.open(simulated).filter_genes(min_cells=3).highly_variable_genes(**options)
    expected = scanpy_var("simulated", **options)
    assert_same_statistics(ds.var, expected)
    assert_array_equal(ds.var["highly_variable_rank"], expected["highly_variable_rank"])


@pytest.mark.parametrize("flavor", ["seurat", "seurat_v3"])
def test_subset_keeps_the_marked_genes_with_their_values(backend, simulated, inputs, flavor):
    options = {"flavor": flavor, "n_top_genes": 200, "subset": True}
    expected = scanpy_genes(inputs("simulated")[1], **options)
    ds = to_logged(simulated).highly_variable_genes(**options)
    assert list(ds.var.index) == list(expected.var_names)
    assert ds.var["highly_variable"].all()
    assert_same_values(ds, expected.X)


@pytest.mark.parametrize("flavor", ["seurat", "cell_ranger"])
def test_another_log_base_after_cells_were_filtered(backend, simulated, flavor):
    expected = canonical(simulated)
    with quiet_scanpy() as sc:
        sc.pp.filter_cells(expected, min_counts=2000)
        sc.pp.normalize_total(expected)
        sc.pp.log1p(expected, base=2)
        sc.pp.highly_variable_genes(expected, n_top_genes=200, flavor=flavor)
    ds = gk.open(simulated).filter_cells(min_counts=2000).normalize_total().log1p(base=2)
    ds.highly_variable_genes(n_top_genes=200, flavor=flavor)
    assert_same_statistics(ds.var, expected.var)
    assert_same_variable_genes(ds.var, expected.var)


@pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")
@pytest.mark.parametrize("flavor", FLAVORS)
def test_asking_for_more_genes_than_there_are_marks_all(backend, small, flavor):
    ds = to_logged(small).highly_variable_genes(n_top_genes=5000, flavor=flavor)
    assert ds.var["highly_variable"].all()


def test_a_batch_that_was_filtered_away_does_not_count(backend, simulated):
    rest = simulated[simulated.obs["sample"] != "sample_2"].copy()
    expected = scanpy_genes(scanpy_logged(rest), n_top_genes=200, batch_key="sample").var
    ds = gk.open(simulated).filter_cells(query="sample != 'sample_2'").filter_genes(min_cells=3)
    ds.normalize_total(target_sum=1e4).log1p()
    ds.highly_variable_genes(n_top_genes=200, batch_key="sample")
    assert_same_statistics(ds.var, expected)
    for name in expected.filter(like="highly_variable"):
        assert_array_equal(ds.var[name], expected[name], err_msg=name)
