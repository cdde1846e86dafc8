"""Work that is done on a cluster and without one, and what it means for the two to agree."""

import numpy as np
from comparisons import (
    assert_identical,
    assert_same_pca,
    assert_same_qc,
    assert_same_variable_genes,
    contents,
)
from numpy.testing import assert_allclose, assert_array_equal
from vector_support import conditioned, embedding

import gpukit as gk


def analysed(source):
    """Run QC to PCA, markers by two methods, and neighbors by both algorithms."""
    ds = gk.open(source).calculate_qc_metrics(percent_top=[50])
    ds.filter_cells(min_genes=200, query="pct_counts_mt < 5").filter_genes(min_cells=3)
    ds.normalize_total(target_sum=1e4).log1p().highly_variable_genes(n_top_genes=500)
    ds.scale(max_value=10).pca(n_comps=20)
    ds.obs["depth"] = np.where(ds.obs["total_counts"] > 2200, "deep", "shallow")
    ds.rank_genes_groups("depth", key_added="t-test")
    ds.rank_genes_groups("depth", method="wilcoxon", tie_correct=True, key_added="wilcoxon")
    # Rounding may swap near ties among PCs, so the search gets points that are the same in both.
    ds.obsm["points"] = embedding(ds.shape[0])
    for algorithm in ("exact", "ivf"):
        ds.neighbors(use_rep="points", method="gauss", algorithm=algorithm, key_added=algorithm)
    return ds


def assert_same_analysis(actual, expected):
    assert_identical(actual.obs, expected.obs)
    assert_same_qc(actual.var.filter(like="counts"), expected.var.filter(like="counts"))
    assert_array_equal(actual.var["highly_variable"], expected.var["highly_variable"])
    assert_same_variable_genes(actual.var, expected.var)
    for name in ("means", "dispersions_norm", "mean", "std"):
        assert_allclose(actual.var[name], expected.var[name], rtol=1e-6, atol=1e-9, err_msg=name)
    assert_same_pca(actual, expected)
    assert_allclose(actual.obsm["X_pca"], expected.obsm["X_pca"], atol=2e-3)
    for method in ("t-test", "wilcoxon"):
        for group in ("deep", "shallow"):
            mine, theirs = (_markers(it.uns[method], group) for it in (actual, expected))
            assert_allclose(mine, theirs, rtol=1e-5 if method == "t-test" else 0, atol=1e-7)
    assert_identical(contents(actual.adata)["obsp"], contents(expected.adata)["obsp"])
    assert actual.uns["ivf"]["recall"] >= 0.98


def _markers(result, group):
    by_name = np.argsort(result["names"][group])
    return np.stack([result[column][group][by_name] for column in ("scores", "pvals_adj")])


def faulty_vectors():
    """Return vectors with a dead column, whose faults lie in different thirds of the rows."""
    rows = embedding(900) + 1e4
    rows[:, 3] = 7
    rows[:320], rows[500], rows[880] = 0, np.nan, rows[400]
    return rows


def factored(faulty):
    """Audit and search `faulty`, and factor matrices that need one pass, two, and noise."""
    audit = gk.open_vectors(faulty).audit()
    distances, ids = gk.open_vectors(faulty).neighbors(5, check=False)
    found = {"findings": audit.findings, "rank": audit.effective_rank}
    found |= {"distances": distances, "ids": ids}
    deficient = embedding(500, 6, np.float64)
    deficient[:, 5] = 0
    for name, rows in {"plain": embedding(), "bent": conditioned(1e5), "low": deficient}.items():
        q, r = gk.open_vectors(rows).qr()
        u, s, vt = gk.open_vectors(rows).svd(4)
        found[name] = q.to_numpy(), r, u.to_numpy(), s, vt
    return found


def assert_same_factors(actual, expected):
    assert len(expected["findings"]) == 4
    assert actual["findings"] == expected["findings"]
    assert_allclose(actual["rank"], expected["rank"], rtol=1e-9)
    assert_array_equal(actual["distances"], expected["distances"])
    # The rows of zeros are all equally near to one another.
    assert_array_equal(actual["ids"][320:], expected["ids"][320:])
    for name in ("plain", "bent"):
        for mine, theirs in zip(actual[name], expected[name], strict=True):
            assert_allclose(mine, theirs, rtol=1e-6, atol=1e-7, err_msg=name)
    q, r = actual["low"][:2]
    assert_allclose(q.T @ q, np.eye(6), atol=1e-12)
    assert_allclose(q @ r, expected["low"][0] @ expected["low"][1], atol=1e-12)
