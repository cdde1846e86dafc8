"""Gene scores and the cell cycle, against scanpy."""

import numpy as np
import pytest
from builders import to_logged
from comparisons import assert_same_dataset, refused, replay
from numpy.testing import assert_allclose, assert_array_equal
from references import quiet_scanpy, scanpy_logged

import gpukit as gk
from gpukit.steps import cell_cycle

S_GENES, G2M_GENES = (
    [gene.split("/") for gene in it.split()] for it in (cell_cycle._S_GENES, cell_cycle._G2M_GENES)
)


@pytest.fixture(scope="module")
def logged(simulated):
    return scanpy_logged(simulated)


@pytest.fixture(scope="module")
def genes(logged):
    return logged.var_names[20::37].tolist()


def scanpy_scores(adata, genes, **options):
    adata = adata.copy()
    with quiet_scanpy() as sc:
        sc.tl.score_genes(adata, genes, **options)
    return adata.obs["score"]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"random_state": 7, "ctrl_size": 5}, {"ctrl_as_ref": False, "n_bins": 7}, {"n_bins": 2}],
    ids=str,
)
def test_scores_are_scanpys(backend, simulated, logged, genes, options):
    scores = to_logged(simulated).score_genes(genes, **options).obs["score"]
    assert scores.dtype == np.float64
    assert_close(scores, scanpy_scores(logged, genes, **options))


@pytest.mark.parametrize("others", [7, 400])
def test_a_pool_in_any_order(backend, simulated, logged, genes, others):
    pool = [*genes[:3], *logged.var_names.difference(genes)[:others]][::-1]
    ds = to_logged(simulated).score_genes(genes[:3], gene_pool=pool, ctrl_size=4)
    assert_close(ds.obs["score"], scanpy_scores(logged, genes[:3], gene_pool=pool, ctrl_size=4))


def test_neither_scaling_nor_the_chunk_size_changes_a_bit(backend, simulated, genes):
    expected = to_logged(simulated).score_genes(genes).obs["score"]
    with gk.settings.override(chunk_size=57):
        assert_array_equal(to_logged(simulated).scale().score_genes(genes).obs["score"], expected)


def test_a_reordered_subset(backend, simulated, logged, genes):
    rows = np.random.default_rng(0).permutation(600)[:300]
    ds = to_logged(simulated)[rows].score_genes(genes)
    assert_close(ds.obs["score"], scanpy_scores(logged[rows], genes))


def test_hidden_cells_are_scored_with_the_controls_of_the_kept(backend, simulated, logged, genes):
    ds, kept = to_logged(simulated), (logged.obs["sample"] != "sample_1").to_numpy()
    ds.filter_cells(query="sample != 'sample_1'").score_genes(genes)
    assert_close(ds.obs["score"], scanpy_scores(logged[kept], genes))
    with pytest.warns(gk.GpukitWarning, match="lifted"):
        ds.filter_cells(query="sample != 'none'")
    scores = ds.obs["score"].to_numpy()
    assert len(scores) == 600
    assert_close(scores[kept], scanpy_scores(logged[kept], genes))
    assert np.corrcoef(scores[~kept], scanpy_scores(logged, genes)[~kept])[0, 1] > 0.9


def test_scores_survive_a_filter_a_rerun_a_script_and_a_file(cpu, small, tmp_path):
    ds, genes = to_logged(small), small.var_names[20:60].tolist()
    scores = ds.score_genes(genes, ctrl_size=5).obs["score"].copy()
    ds.filter_cells(query="score > 0")
    assert ds.obs["score"].equals(scores[scores > 0])
    ds.score_genes(genes, ctrl_size=5).filter_cells(query="score > 0")
    assert ds.obs_names.equals(scores.index[scores > 0])
    ds.score_genes_cell_cycle(s_genes=genes[:9], g2m_genes=set(genes[9:]))
    assert_same_dataset(replay(ds, small), ds)
    ds.write(tmp_path / "scored.h5ad")
    assert_array_equal(gk.open(tmp_path / "scored.h5ad").obs["phase"], ds.obs["phase"])
    assert "score" not in ds.rewind("score_genes").obs


@pytest.mark.parametrize("kind", ["h5ad", "zarr", "gpukit"])
@pytest.mark.parametrize("name", [None, "mine"])
def test_scoring_and_filtering_again_after_resuming(cpu, small, tmp_path, kind, name):
    genes = small.var_names[20:60].tolist()

    def cell(ds, least=0):
        ds.normalize_total(target_sum=1e4).log1p().score_genes(genes, ctrl_size=5)
        ds.score_genes_cell_cycle(s_genes=genes[:9], g2m_genes=genes[9:])
        ds.filter_cells(query=f"score > {least} and sample != 'sample_1'", name=name)
        return ds.filter_cells(query="phase != 'S'")

    session = cell(gk.open(small))
    resumed, names = session, session.obs_names
    for number in range(2):
        for path in (tmp_path / f"{number}{it}.{kind}" for it in "ab"):
            resumed.write(path)
            resumed = gk.open(path)
        assert resumed.copy().filter_cells(query="phase != 'S'").obs_names.equals(names)
        assert cell(resumed).obs_names.equals(names)
        assert_close(resumed.obs["score"], cell(session).obs["score"])
    assert (resumed.obs["score"] <= 0).any()
    assert cell(resumed, 0.1).obs_names.equals(cell(session, 0.1).obs_names)


@pytest.mark.parametrize("change", ["genes", "values", "subset"])
def test_another_score_is_filtered_anew_after_resuming(cpu, small, tmp_path, change):
    genes = small.var_names[20:60].tolist()
    to_logged(small).score_genes(genes).filter_cells(query="score > 0").write(tmp_path / "a.h5ad")
    ds = gk.open(tmp_path / "a.h5ad")
    ds = ds[:100] if change == "subset" else ds.log1p(base=2) if change == "values" else ds
    scores = ds.score_genes(genes[:9] if change == "genes" else genes).obs["score"]
    query = f"score > {scores.median()}"
    assert ds.filter_cells(query=query).obs_names.equals(scores.index[scores > scores.median()])


def assert_same_cycle(ds, adata, spelled):
    lists = [[spelled(gene) for gene in it] for it in (S_GENES, G2M_GENES)]
    with quiet_scanpy() as sc:
        sc.tl.score_genes_cell_cycle(adata, s_genes=lists[0], g2m_genes=lists[1])
    assert_close(ds.obs[["S_score", "G2M_score"]], adata.obs[["S_score", "G2M_score"]])
    assert ds.obs["phase"].tolist() == adata.obs["phase"].tolist()


@pytest.mark.parametrize("case", [str.upper, str.capitalize])
@pytest.mark.parametrize("age", [0, -1], ids=["old", "new"])
def test_the_published_lists_are_found_by_symbol(backend, simulated, case, age):
    assert (len(S_GENES), len(G2M_GENES)) == (43, 54)
    adata, names = simulated.copy(), simulated.var_names.tolist()
    common = np.flatnonzero(adata.X.getnnz(axis=0) >= 3)[20::9]
    for at, gene in zip(common, S_GENES[1:] + G2M_GENES, strict=False):
        names[at] = case(gene[age])
    adata.var_names = names
    expected = scanpy_logged(adata)
    adata.var["feature_name"], adata.var_names = names, [f"ENSG{it}" for it in range(len(names))]
    with pytest.warns(gk.GpukitWarning, match="1 of the 43 genes of s_genes.*: MCM5"):
        ds = to_logged(adata).score_genes_cell_cycle()
    assert_same_cycle(ds, expected, lambda gene: case(gene[age]))


def test_the_cycle_of_real_cells(backend, pbmc3k):
    with pytest.warns(gk.GpukitWarning, match="left out"):
        ds = to_logged(pbmc3k).score_genes_cell_cycle()
    assert_same_cycle(ds, scanpy_logged(pbmc3k), lambda gene: gene[-(gene[-1] in ds.var_names)])


def test_doubtful_values_are_warned_of(cpu, simulated, genes):
    with pytest.warns(gk.GpukitWarning, match="expects logged"):
        gk.open(simulated).score_genes(genes)
    ds = to_logged(simulated).highly_variable_genes(n_top_genes=200, subset=True)
    with pytest.warns(gk.GpukitWarning, match="from the 200 variable genes"):
        ds.score_genes(ds.var_names[:5])


@pytest.mark.parametrize(
    ("genes", "options", "match"),
    [
        ([], {}, "names of one or more"),
        ([1, 2], {}, "names of one or more"),
        (["nothing"], {}, "None of gene_list"),
        ("MT-CO1", {"gene_pool": ["MT-ND1"]}, "lacks"),
        ("MT-CO1", {"gene_pool": ["MT-CO1"]}, "No control genes"),
        ("MT-CO1", {"n_bins": 1}, "n_bins"),
        ("MT-CO1", {"use_raw": True}, "use_raw"),
    ],
)
def test_refusals(cpu, small, genes, options, match):
    with refused(ds := to_logged(small), match):
        ds.score_genes(genes, **options)
