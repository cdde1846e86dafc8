"""Joining samples keeps each annotation, or says that it went."""

import warnings

import numpy as np
import pandas as pd
import pytest
from builders import to_clusters, to_logged
from comparisons import assert_same_dataset
from io_support import annotated, assert_reads, counts, write
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpukit as gk
from gpukit.io import open_source
from gpukit.io.matrices import selected


def logged(adata, base):
    return gk.open(adata).normalize_total(target_sum=1e4).log1p(base=base).to_anndata()


def folds(ds):
    ds.obs["half"] = pd.Categorical(np.resize(["a", "b"], len(ds)))
    return ds.rank_genes_groups("half").rank_genes_groups_df("a").set_index("names")


def test_the_base_of_the_logarithm_holds_for_joined_samples(cpu, small):
    whole = logged(small, 2)
    joined = folds(gk.open([whole[:80], whole[80:]]))["logfoldchanges"]
    one, other = (np.exp2(whole[at::2].X.toarray().mean(axis=0, dtype="f8")) - 1 for at in (0, 1))
    expected = np.log2((one + 1e-9) / (other + 1e-9))
    assert_allclose(joined[whole.var_names], expected, rtol=1e-4, atol=1e-5)


def test_mixed_bases_are_refused_but_for_counts(cpu, small):
    samples = {"a": logged(small, 2), "b": logged(small, None)}
    with pytest.raises(gk.InputError, match="'a' is logged to base 2.*'b' has base e"):
        gk.open(samples)
    with pytest.warns(gk.GpukitWarning, match=r"left out.*uns\['log1p'\]"):
        assert "log1p" not in gk.open(samples, layer="counts").uns
    with pytest.raises(gk.InputError, match="'b' does not say"):
        gk.open({"a": samples["a"], "b": small})
    with pytest.warns(gk.GpukitWarning) as caught:
        gk.open({"a": small, "b": samples["b"]})
    assert "'b' is logged, but 'a' seems to hold counts" in str(caught[0].message)


def test_what_all_samples_have_is_kept_and_the_rest_is_named():
    a, b = annotated(counts()), annotated(counts(seed=2))
    for adata, proteins in ((a, ["CD3", "CD4"]), (b, ["CD4", "CD3", "CD8"])):
        values = {name: int(name[2:]) for name in proteins}
        adata.obsm["protein"] = pd.DataFrame(values, adata.obs_names)
        adata.obsm["peaks"], adata.obsm["pcs"] = (
            sparse.csr_matrix(adata.X),
            np.eye(61, len(proteins)),
        )
        adata.varm["load"], adata.varm["own"] = np.arange(37)[:, None], adata.X.T
        adata.var["mean"], adata.uns["day"] = adata.X.mean(axis=0), len(proteins)
        adata.uns["spatial"], adata.uns["kind_colors"] = {proteins[0]: 1}, ["red", "blue"]
    a.layers["spliced"] = a.X
    with pytest.warns(gk.GpukitWarning) as caught:
        source = open_source({"a": a, "b": b[:, ::-1]})
    (message,) = (str(it.message) for it in caught)
    lost = "layers['spliced'] obsm['pcs'] obsp['graph'] var['mean'] varm['own'] varp['links']"
    assert all(name in message for name in [*lost.split(), "uns['day']", "raw"])
    assert not any(name in message for name in ("protein", "doubled", "load", "notes"))
    assert source.obsm["protein"].index.equals(source.obs.index)
    assert_array_equal(source.obsm["protein"].iloc[[0, -1]], [[3, 4, np.nan], [3, 4, 8]])
    assert_array_equal(source.obsm["peaks"].toarray(), np.vstack([a.X, b.X]))
    assert_array_equal(source.varm["load"], a.varm["load"])
    assert source.uns.keys() == {"notes", "spatial", "kind_colors"}
    assert source.uns["spatial"] == {"CD3": 1, "CD4": 1}


def test_colours_of_other_categories_go(small):
    a, b = small[:9].copy(), small[:9].copy()
    for adata, label in ((a, "T"), (b, "B")):
        adata.obs["kind"], adata.uns["kind_colors"] = pd.Categorical([label] * 9), ["red"]
    with pytest.warns(gk.GpukitWarning, match="kind_colors"):
        assert "kind_colors" not in gk.open([a, b]).uns


@pytest.mark.parametrize("kind", [list, pd.Categorical])
def test_a_column_of_text_and_numbers_becomes_text(cpu, small, tmp_path, kind, caplog):
    a, b = small[:3].copy(), small[3:5].copy()
    a.obs["donor"], b.obs["donor"] = kind([1, 2, np.nan]), kind(["1", "x"])
    gk.open([a, b]).write(tmp_path / "out.h5ad")
    assert "obs['donor'] is text in some samples" in caplog.text
    donors = gk.open(tmp_path / "out.h5ad").obs["donor"]
    assert donors.isna().tolist() == [False, False, True, False, False]
    assert donors.dropna().tolist() == ["1", "2", "1", "x"]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("shuffled", [False, True])
def test_selected_rows(kind, shuffled, tmp_path, monkeypatch):
    monkeypatch.setattr(selected, "USUAL_READ", 200)
    rows = np.random.default_rng(0).permutation(61)[:40]
    rows = rows if shuffled else np.sort(rows)
    whole = open_source(write(annotated(kind(counts())), tmp_path / "a.h5ad")).matrix
    whole.grain = 0
    matrix = selected.SelectedRows(whole, rows)
    assert_reads(matrix, counts()[rows])
    assert_reads(matrix.opener(5, 30)(2**30), counts()[rows[5:30]])


def test_datasets_as_samples(backend, small, tmp_path):
    adata = small.copy()
    adata.layers["spliced"] = 2 * adata.X
    a = to_clusters(write(adata, tmp_path / "a.h5ad")).filter_cells(min_counts=700).pca(5)
    b = gk.open(adata)[::-3, 50:]
    a.obs["mine"], a.obsm["place"], b.obsm["place"] = "x", np.ones((len(a), 2)), np.eye(len(b), 2)
    before = a.copy()
    with pytest.warns(gk.GpukitWarning) as caught:
        ds = gk.open({"a": a, "b": b})
    said = " ".join(str(it.message) for it in caught)
    assert all(it in said for it in ("normalize_total, log1p, scale", "X_pca", "uns['pca']"))
    assert (ds.history, dict(ds.uns), list(ds.obsm)) == ((), {}, ["place"])
    assert ds.obs["mine"].notna().tolist() == [True] * len(a) + [False] * len(b)
    genes = a.var_names.intersection(b.var_names)
    expected = sparse.vstack([adata[it.obs_names, genes].X for it in (a, b)]).toarray()
    copy = ds.to_anndata()
    assert_array_equal(copy.var_names, genes)
    assert_array_equal(copy.X.toarray(), expected)
    assert_array_equal(copy.layers["spliced"].toarray(), 2 * expected)
    ds.obsm["place"][:], ds.obs["mine"] = 5, "y"
    assert_same_dataset(a, before)
    with pytest.raises(gk.InputError, match="an open dataset"):
        ds.write(tmp_path / "a.h5ad", overwrite=True)


def test_datasets_share_their_counts(small):
    ds = gk.open(small)
    values = gk.open([ds, small])._store.source.matrix.read(0, len(ds))[1]
    assert np.shares_memory(values, small.X.data)


def test_one_dataset_twice_from_a_file(cpu, small, tmp_path):
    ds = gk.open(write(small.copy(), tmp_path / "a.h5ad"))
    joined = gk.open({"a": ds, "b": ds})._store.source.matrix
    assert_reads(joined, np.vstack([small.X.toarray()] * 2))


def test_subsets_of_one_analysis_keep_its_pcs(cpu, small):
    ds = to_logged(small).pca(3)
    with warnings.catch_warnings(action="ignore"):
        joined = gk.open([ds[:50], ds[50:]])
    assert_array_equal(joined.obsm["X_pca"], ds.obsm["X_pca"])
    assert "log1p" not in joined.uns


def test_clusters_of_separate_runs_do_not_pass_for_the_same(cpu, small):
    a, b = to_clusters(small), to_clusters(small[::-1].copy())
    for samples, is_told in (({"a": a, "b": b}, True), ({"a": a[:50], "b": a[50:]}, False)):
        with pytest.warns(gk.GpukitWarning) as caught:
            gk.open(samples)
        assert any("In obs['leiden'], one number" in str(it.message) for it in caught) == is_told


def test_a_folder_s_counts_beside_logged_values(cpu, small, tmp_path):
    for name in ("a.gpukit", "b.h5ad"):
        to_logged(small).write(tmp_path / name)
    with pytest.warns(gk.GpukitWarning) as caught:
        gk.open([tmp_path / "a.gpukit", tmp_path / "b.h5ad"])
    said = " ".join(str(it.message) for it in caught)
    assert "'b' is logged, but 'a' seems to hold counts" in said
    assert "uns['gpukit'] (the steps that were saved with a sample)" in said


def test_each_loss_has_its_own_cause(small):
    a, b = small.copy(), small.copy()
    a.var["mine"], a.var["both"], b.var["both"] = 1, 1, 2
    causes = r"var\['mine'\] \(not in every sample\); var\['both'\] \(not the same"
    with pytest.warns(gk.GpukitWarning, match=causes):
        open_source([a, b])


def test_separate_pcas_of_files_are_said_not_to_compare(cpu, small):
    def said(samples):
        with pytest.warns(gk.GpukitWarning, match="left out") as caught:
            gk.open(samples)
        return str(caught[-1].message)

    apart = [to_logged(it.copy()).pca(3).to_anndata() for it in (small[:80], small[80:])]
    assert "separate PCAs" in said(apart)
    together = to_logged(small).pca(3).to_anndata()
    together.obsp["graph"] = sparse.eye(len(together), format="csr")
    assert "separate PCAs" not in said([together[:80], together[80:]])
