"""Doublet scores: scanpy's, for samples of any size and order, and through filters and files."""

import tracemalloc
import warnings

import anndata
import numpy as np
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import gpukit as gk
from gpukit.backends.selection import own_backend
from gpukit.dataset.running import workload
from gpukit.engine.pipeline import Counts
from gpukit.steps.scrublet import Scrublet, components, scores

KEEP = "predicted_doublet == False"


@pytest.fixture(scope="module")
def study():
    return gk.simulate(900, 600, doublet_rate=0.08)


def by_scanpy(adata, **arguments):
    pytest.importorskip("skimage")
    adata = adata.copy()
    sc.pp.scrublet(adata, use_approx_neighbors=False, **arguments)
    return adata


def score(it):
    return it.obs["doublet_score"].to_numpy()


def agreement(one, other):
    return spearmanr(score(one), score(other))[0]


@pytest.mark.parametrize("data", ["hashing", "simulated"])
def test_scores_are_as_good_as_scanpys(backend, data, study, data_file):
    adata, truth = study, study.obs["doublet"]
    if data == "hashing":
        adata = anndata.read_h5ad(data_file("hashing.h5ad"))
        truth = adata.obs["hto_class"] == "Doublet"
    ds, same, other = gk.open(adata).scrublet(), by_scanpy(adata), by_scanpy(adata, random_state=1)
    assert agreement(ds, other) > agreement(same, other) - 0.02
    assert agreement(ds, same) > 0.999
    assert roc_auc_score(truth, score(ds)) > roc_auc_score(truth, score(same)) - 0.002
    assert (
        np.not_equal(*(it.obs["predicted_doublet"].to_numpy() for it in (ds, same))).mean() < 0.005
    )
    ours, theirs = ds.uns["scrublet"], same.uns["scrublet"]
    assert_array_equal(ours["doublet_parents"], theirs["doublet_parents"])
    assert np.isclose(ours["doublet_scores_sim"], theirs["doublet_scores_sim"]).mean() > 0.98
    assert ours["threshold"] == pytest.approx(theirs["threshold"], abs=0.01)
    assert ours["parameters"] == theirs["parameters"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_key": "sample"},
        {"mean_center": False, "n_prin_comps": 10, "threshold": 0.2},
        {"normalize_variance": False, "n_neighbors": 25, "random_state": 5},
        {"sim_doublet_ratio": 0.7, "expected_doublet_rate": 0.1},
    ],
    ids=lambda it: next(iter(it)),
)
def test_arguments_mean_what_scanpys_do(backend, study, arguments):
    ds, expected = gk.open(study).scrublet(**arguments), by_scanpy(study, **arguments)
    assert np.isclose(score(ds), score(expected)).mean() > 0.97
    assert ds.uns["scrublet"].keys() >= expected.uns["scrublet"].keys()


@pytest.mark.parametrize(("size", "count"), [(40, 40), (300, 1), (2500, 90), (7000, 1000)])
def test_marked_neighbors_are_counted_exactly(backend, size, count):
    # Whole coordinates have exact distances, and many ties.
    points = np.random.default_rng(size).integers(-4, 5, (size, 5)).astype(np.float32)
    kernels, steps = own_backend()[0], []
    with kernels.session(2**31):
        found = kernels.marked_neighbors(kernels.asarray(points), size // 3, count, steps.append)
    nearest = cdist(points[::23], points).argsort(axis=1, kind="stable")[:, :count]
    assert_array_equal(found[::23], (nearest >= size // 3).sum(axis=1))
    assert sum(steps) == size


def test_thresholds_are_scikit_images():
    minimum = pytest.importorskip("skimage.filters").threshold_minimum
    rng = np.random.default_rng(0)
    drawn = [rng.beta(*rng.uniform(0.2, 3, 2), 400).round(2) for _ in range(12)]
    expected = []
    for values in drawn:
        try:
            expected.append(minimum(values))
        except RuntimeError:
            expected.append(np.nan)
    assert_allclose(scores.thresholds(drawn), expected)


def test_more_neighbors_than_a_search_can_count(backend, study, monkeypatch):
    ds = gk.open(study).scrublet(n_neighbors=400)
    assert agreement(ds, by_scanpy(study, n_neighbors=400)) > 0.9
    whole = gk.open(study).scrublet(n_neighbors=40)
    monkeypatch.setattr(scores, "MOST_COUNTED", 60)
    halved = gk.open(study).scrublet(n_neighbors=40)
    assert np.median(score(halved)) == pytest.approx(np.median(score(whole)), rel=0.15)
    truth = study.obs["doublet"]
    assert roc_auc_score(truth, score(halved)) > roc_auc_score(truth, score(whole)) - 0.03


def test_order_chunks_passes_and_normalising_change_nothing(backend, study, monkeypatch):
    monkeypatch.setattr(components, "TILE_ROWS", 128)
    passes, blocks = [], Counts.blocks
    monkeypatch.setattr(Counts, "blocks", lambda self: passes.append(1) or blocks(self))

    def run(adata):
        passes.clear()
        return gk.open(adata).scrublet("sample").obs["doublet_score"][study.obs_names], len(passes)

    contiguous = study[np.argsort(study.obs["sample"].cat.codes.to_numpy(), kind="stable")].copy()
    expected, fewest = run(study)
    assert fewest == 6
    logged = gk.open(study).normalize_total().log1p().scale()
    assert_array_equal(score(logged.scrublet("sample")), expected)
    backwards = gk.open(study)[::-1].scrublet("sample")
    assert_array_equal(score(backwards)[::-1], expected)
    monkeypatch.setitem(components.PASS_BYTES, backend, 1)
    with gk.settings.override(chunk_size=77):
        (in_turn, few), (apart, many) = run(contiguous), run(study)
    assert_array_equal(in_turn, expected)
    assert_array_equal(apart, expected)
    assert few == fewest < many


def test_tiny_samples_and_empty_cells_get_nan_and_a_notice(backend, study):
    adata = study[:400].copy()
    adata.obs["sample"] = ["one"] + ["few"] * 30 + ["just"] * 31 + ["large"] * 338
    adata.X.data[adata.X.indptr[-2] + 2 :] = 0
    with pytest.warns(gk.GpukitWarning) as told:
        ds = gk.open(adata).scrublet("sample")
    said = " ".join(str(it.message) for it in told)
    assert "samples 'few', 'one': too few cells" in said
    assert "1 cells have under 3 genes" in said
    assert np.flatnonzero(np.isnan(score(ds))).tolist() == [*range(31), 399]
    assert not ds.obs["predicted_doublet"][np.isnan(score(ds))].any()
    with pytest.warns(gk.GpukitWarning, match="too few cells or genes"):
        assert np.isnan(score(gk.open(adata[:5].copy()).scrublet())).all()
    with pytest.warns(gk.GpukitWarning, match="too few cells or genes"):
        assert np.isnan(score(gk.open(anndata.AnnData(np.ones((50, 20), "f4"))).scrublet())).all()


@pytest.mark.parametrize(
    ("threshold", "notice", "called"),
    [
        (np.nan, "not bimodal", False),
        (0.9, "not clearly bimodal", False),
        (1e-3, "implausible", True),
    ],
)
def test_doubtful_thresholds_are_told(cpu, small, monkeypatch, threshold, notice, called):
    monkeypatch.setattr(scores, "thresholds", lambda _: np.array([threshold]))
    with pytest.warns(gk.GpukitWarning, match=notice):
        ds = gk.open(small).scrublet()
    assert (ds.obs["predicted_doublet"] == called).all()


def test_a_good_sample_gets_no_notice(cpu, study):
    with warnings.catch_warnings(action="error", category=gk.GpukitWarning):
        called = gk.open(study).scrublet().obs["predicted_doublet"]
    assert study.obs["doublet"][called].mean() > 0.7


@pytest.mark.parametrize(
    "cell",
    [
        lambda ds: ds.scrublet("sample").filter_cells(query=KEEP),
        lambda ds: ds.scrublet("sample").filter_cells(query=KEEP).filter_genes(min_cells=300),
        lambda ds: ds.scrublet().filter_cells(min_counts=1200).filter_cells(query=KEEP),
        lambda ds: ds.scrublet().filter_cells(query="doublet_score < 0.1 and n_genes > 250"),
    ],
)
def test_running_the_notebook_cell_again_removes_no_more(cpu, study, cell):
    ds = cell(gk.open(study).filter_cells(min_genes=150))
    first = ds.obs[["doublet_score", "predicted_doublet"]].copy()
    assert len(first) < 880
    assert first["doublet_score"].notna().all()
    for _ in range(2):
        assert cell(ds).obs[list(first)].equals(first)


def test_scoring_again_after_resuming_removes_no_more(cpu, study, tmp_path):
    ds = gk.open(study).scrublet("sample", threshold=0.1).filter_cells(query=KEEP)
    first = ds.obs.copy()
    for name in ("a.h5ad", "b.gpukit"):
        ds.write(tmp_path / name)
        ds = gk.open(tmp_path / name).scrublet("sample", threshold=0.1).filter_cells(query=KEEP)
        assert ds.obs.equals(first)
    with pytest.warns(gk.GpukitWarning, match="filtered out before the file was written"):
        assert not np.array_equal(
            score(ds.scrublet("sample", threshold=0.2)), first["doublet_score"]
        )


def test_other_batches_are_scored_after_resuming_but_not_renamed_ones(cpu, study, tmp_path):
    ds = gk.open(study).scrublet("sample", threshold=0.1).filter_cells(query=KEEP)
    ds.write(tmp_path / "a.h5ad")
    first, ds = score(ds), gk.open(tmp_path / "a.h5ad")
    ds.obs["sample"] = "renamed " + ds.obs["sample"].astype(str)
    assert np.array_equal(score(ds.scrublet("sample", threshold=0.1)), first)
    ds.obs["sample"] = np.where(np.arange(len(ds)) % 2, "x", "y")
    alone = gk.open(study)[ds.obs_names]
    alone.obs["sample"] = ds.obs["sample"]
    with pytest.warns(gk.GpukitWarning, match="filtered out before the file was written"):
        ds.scrublet("sample", threshold=0.1)
    assert np.array_equal(score(ds), score(alone.scrublet("sample", threshold=0.1)))


def test_a_new_threshold_brings_cells_back(cpu, study):
    ds = gk.open(study)
    everyone = score(ds.scrublet("sample", threshold=0.1))
    assert len(ds.filter_cells(query=KEEP).obs) == (everyone <= 0.1).sum()
    ds.scrublet("sample", threshold=0.25).filter_cells(query=KEEP)
    assert_array_equal(score(ds), everyone[everyone <= 0.25])
    replayed = {"adata": study}
    exec(ds.code(), replayed)
    assert replayed["ds"].obs.equals(ds.obs)
    assert len(ds.rewind().obs) == (everyone <= 0.1).sum()


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_any_sample_name_can_be_written(cpu, study, tmp_path, suffix):
    names = ["a/b", "", "..", "zarr.json", ".zattrs", "__x", "A", "a", "é" * 300, "_0", "day 1"]
    adata = study[:440].copy()
    adata.obs["sample"] = names * 40
    ds = gk.open(adata).scrublet("sample")
    ds.write(tmp_path / f"scored.{suffix}")
    again = gk.open(tmp_path / f"scored.{suffix}")
    batches = again.uns["scrublet"]["batches"]
    assert sorted(it["name"] for it in batches.values()) == sorted(names)
    assert len(batches["day 1"]["doublet_scores_sim"]) == 80
    assert_array_equal(score(again), score(ds))


@pytest.mark.parametrize("batch_key", [None, "sample"])
def test_the_footprint_covers_the_peak(backend, study, batch_key):
    ds = gk.open(study).scrublet(batch_key)
    need = Scrublet(batch_key=batch_key).footprint(workload(ds._store, ds._live.read(), backend))
    tracemalloc.start()
    try:
        ds.scrublet(batch_key)
        assert tracemalloc.get_traced_memory()[1] < need.host
    finally:
        tracemalloc.stop()
    assert ds.history[-1].peak_device_bytes <= need.device + ds.residency.device_bytes


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_key": "missing"},
        {"log_transform": True},
        {"synthetic_doublet_umi_subsampling": 0.5},
        {"knn_dist_metric": "cosine"},
        {"expected_doublet_rate": 1},
        {"threshold": 25},
        {"n_neighbors": 0},
    ],
    ids=lambda it: next(iter(it)),
)
def test_bad_arguments_are_named(cpu, small, arguments):
    with pytest.raises(gk.InputError, match=next(iter(arguments))):
        gk.open(small).scrublet(**arguments)
