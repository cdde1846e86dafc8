import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier
from vector_support import embedding

import gpukit as gk


@pytest.fixture
def pair():
    """A dataset and a labelled reference in one embedding."""
    points = embedding(500, 6)
    labels = np.random.default_rng(0).choice(["a", "b", "c"], 300)
    query, reference = (
        anndata.AnnData(sparse.csr_matrix(np.ones((len(it), 3), np.float32)), obsm={"emb": it})
        for it in (points[:200], points[200:])
    )
    reference.obs["kind"] = labels
    return gk.open(query), reference


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_votes_are_scikit_learns(backend, pair, metric):
    ds, reference = pair
    reference.obs.loc[reference.obs_names[:40], "kind"] = None
    ds.transfer_labels(reference, "kind", use_rep="emb", n_neighbors=6, metric=metric)
    peer = KNeighborsClassifier(6, metric=metric)
    peer.fit(reference.obsm["emb"][40:], list(reference.obs["kind"][40:]))
    assert_array_equal(list(ds.obs["predicted_kind"]), peer.predict(ds.obsm["emb"]))
    expected = peer.predict_proba(ds.obsm["emb"]).max(axis=1)
    assert_allclose(ds.obs["predicted_kind_confidence"], expected, rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_index_gives_nearly_the_same_votes(backend, pair, metric):
    ds, reference = pair
    for algorithm in ("exact", "ivf"):
        options = {"metric": metric, "algorithm": algorithm, "key_added": algorithm}
        ds.transfer_labels(reference, "kind", use_rep="emb", n_neighbors=6, **options)
        assert ds.uns[algorithm]["algorithm"] == algorithm
    assert ds.uns["ivf"]["recall"] >= 0.98
    assert (ds.obs["ivf"] == ds.obs["exact"]).mean() >= 0.95
    assert (ds.obs["ivf_confidence"] == ds.obs["exact_confidence"]).mean() >= 0.95


@pytest.mark.filterwarnings("ignore")
def test_sorted_blood_cells_are_labelled_as_well_as_by_scikit_learn(backend, data_file):
    ds = gk.open(data_file("pbmc_facs.h5ad")).normalize_total(target_sum=1e4).log1p()
    ds.highly_variable_genes(n_top_genes=500).pca(n_comps=30)
    order = np.random.default_rng(0).permutation(ds.shape[0])
    reference, query = ds[np.sort(order[::2])], ds[np.sort(order[1::2])]
    pcs = ds.obsm["X_pca"]
    reference.obsm["pcs"], query.obsm["pcs"] = pcs[np.sort(order[::2])], pcs[np.sort(order[1::2])]
    query.transfer_labels(reference, "cell_type", use_rep="pcs")
    truth = list(query.obs["cell_type"])
    peer = KNeighborsClassifier(15).fit(reference.obsm["pcs"], list(reference.obs["cell_type"]))
    accuracy = np.mean(np.array(list(query.obs["predicted_cell_type"])) == truth)
    assert accuracy == pytest.approx(peer.score(query.obsm["pcs"], truth), abs=0.01)
    assert accuracy > 0.6


def test_it_is_a_step_like_any_other(cpu, pair, tmp_path):
    ds, reference = pair
    ds.transfer_labels(reference, "kind", use_rep="emb", key_added="guess")
    assert "# Cannot be recreated: set `reference`" in ds.code()
    names = {"adata": ds.to_anndata(), "reference": reference}
    names["adata"].obs = names["adata"].obs[[]]
    exec(ds.code(), names)
    pd.testing.assert_frame_equal(names["ds"].obs, ds.obs)
    ds.write(tmp_path / "a.h5ad")
    assert gk.open(tmp_path / "a.h5ad").history[-1].params == ds.history[-1].params
    assert list(ds.rewind().obs) == []


def test_bad_arguments_are_refused(cpu, pair):
    ds, reference = pair
    narrow, broken = reference.copy(), reference.copy()
    narrow.obsm["emb"] = narrow.obsm["emb"][:, :3]
    broken.obsm["emb"][7, 0] = np.nan
    for given, key, n_neighbors, reason in [
        ("atlas.h5ad", "kind", 5, "Dataset or an AnnData"),
        (reference, "absent", 5, "which has 'kind'"),
        (reference, "kind", 301, "only 300 cells"),
        (narrow, "kind", 5, "6 columns here and 3"),
        (broken, "kind", 5, "reference's .* first in row 7"),
    ]:
        with pytest.raises(gk.InputError, match=reason):
            ds.transfer_labels(given, key, use_rep="emb", n_neighbors=n_neighbors)
    assert not ds.history
