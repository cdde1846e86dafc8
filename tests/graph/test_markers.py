import numpy as np
import pandas as pd
import pytest
from builders import from_rows, to_clusters, to_logged
from comparisons import refused
from numpy.testing import assert_allclose
from references import quiet_scanpy

import gpukit as gk
from gpukit.engine import ranks

OPTIONS = [
    {"pts": True},
    {"method": "t-test_overestim_var", "corr_method": "bonferroni"},
    {"method": "wilcoxon", "pts": True},
    {"method": "wilcoxon", "tie_correct": True},
    {"groups": ["b"], "pts": True},
    {"reference": "a", "pts": True},
    {"method": "wilcoxon", "groups": ["c", "b"], "reference": "a", "tie_correct": True},
]


def assert_scanpys_markers(ds, groupby, logged=True, **options):
    expected = ds.to_anndata()
    expected.X = expected.layers.pop("counts").astype(np.float64)
    ds.rank_genes_groups(groupby, **options)
    with quiet_scanpy() as sc:
        if logged:
            sc.pp.normalize_total(expected, target_sum=1e4)
            if ds.shape[0] < 1000:
                # scanpy's rounding can split 1/1000 from 3/3000, and in small groups one tie shows.
                expected.X = expected.X.astype(np.float32).astype(np.float64)
            sc.pp.log1p(expected)
        sc.tl.rank_genes_groups(expected, groupby, **options)
        ours, theirs = (sc.get.rank_genes_groups_df(it, None) for it in (ds.adata, expected))
    assert list(ours.columns) == list(theirs.columns)
    assert ds.uns["rank_genes_groups"]["params"] == expected.uns["rank_genes_groups"]["params"]
    tolerance = 1e-3 if options.get("method") == "wilcoxon" else 1e-4
    assert_allclose(np.sort(ours["scores"]), np.sort(theirs["scores"]), atol=tolerance, rtol=0)
    keys = [name for name in ("group", "names") if name in ours]
    ours, theirs = (
        it.astype(dict.fromkeys(keys, str)).set_index(keys).sort_index() for it in (ours, theirs)
    )
    assert ours.index.equals(theirs.index)
    assert_allclose(ours.pop("scores"), theirs.pop("scores"), atol=tolerance, rtol=0)
    assert_allclose(ours, theirs, atol=1e-3, rtol=1e-4)
    for scores in zip(*ds.uns["rank_genes_groups"]["scores"], strict=True):
        assert (np.diff(scores) <= 0).all()


@pytest.fixture
def ds(backend, simulated):
    ds = to_logged(simulated).filter_cells(min_counts=800).normalize_total(1e4)
    ds.obs["group"] = pd.Categorical.from_codes(ds.obs["cell_type"].cat.codes % 3, ["a", "b", "c"])
    return ds


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_markers_are_scanpys(ds, options):
    assert_scanpys_markers(ds, "group", **options)


@pytest.mark.parametrize("method", ["t-test", "wilcoxon"])
@pytest.mark.parametrize("name", ["pbmc3k.h5ad", "pbmc_facs.h5ad"])
def test_markers_are_scanpys_on_real_data(backend, data_file, name, method):
    ds = to_logged(data_file(name))
    by_depth = pd.qcut(ds.calculate_qc_metrics().obs["total_counts"], 4, list("abcd"))
    ds.obs["group"] = ds.obs.get("cell_type", by_depth)
    assert_scanpys_markers(ds, "group", method=method)


def test_ranking_in_many_passes_and_blocks_changes_nothing(ds, monkeypatch):
    monkeypatch.setattr(ranks, "KEYS_AT_ONCE", 20_000)
    with gk.settings.override(chunk_size=97):
        assert_scanpys_markers(ds, "group", method="wilcoxon", tie_correct=True)


@pytest.mark.parametrize("method", ["t-test", "wilcoxon"])
def test_negative_values_and_unlabelled_cells(backend, method):
    rng = np.random.default_rng(0)
    ds = gk.open(from_rows(rng.integers(-3, 4, (90, 12)) / 2 + np.eye(90, 12)))
    ds.obs["group"] = pd.Categorical(["a", "b", None] * 30)
    assert_scanpys_markers(ds, "group", logged=False, method=method)


def test_a_gene_that_never_varies_scores_zero(backend):
    ds = gk.open(from_rows([[0.1, 0, 1.5 + row % 4] for row in range(999)], np.float64))
    ds.obs["group"] = ["a", "b", "b"] * 333
    result = ds.rank_genes_groups("group", rankby_abs=True, n_genes=3).uns["rank_genes_groups"]
    assert list(result["names"]["a"]) == ["gene2", "MT-CO1", "gene1"]
    assert list(result["scores"]["a"][1:]) == [0, 0]
    assert list(result["pvals"]["a"][1:]) == [1, 1]


def test_markers_go_with_their_clusters_and_can_be_written(cpu, small, tmp_path):
    ds = to_clusters(small).rank_genes_groups(
        "leiden", pts=True, n_genes=5, mask_var="highly_variable"
    )
    assert ds.var["highly_variable"][list(ds.uns["rank_genes_groups"]["names"]["0"])].all()
    ds.adata.write_h5ad(tmp_path / "markers.h5ad")
    assert "rank_genes_groups" in ds.leiden().uns
    assert "rank_genes_groups" not in ds.leiden(resolution=5).uns
    assert "rank_genes_groups" in ds.rewind().uns


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"groupby": "absent"}, "absent"),
        ({"groupby": "group"}, "'lone'.*one cell"),
        ({"groupby": "group", "groups": ["x"]}, "no group 'x'"),
        ({"groupby": "group", "groups": ["a"], "reference": "a"}, "no two groups"),
        ({"groupby": "group", "method": "logreg"}, "method"),
        ({"groupby": "group", "use_raw": True}, "use_raw"),
    ],
)
def test_what_cannot_be_compared_is_refused(cpu, small, options, match):
    ds = to_logged(small)
    ds.obs["group"] = ["lone"] + ["a"] * 99 + ["b"] * 100
    with refused(ds, match):
        ds.rank_genes_groups(**options)
