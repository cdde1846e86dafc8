"""A written file opens where it left off, under the same rules of state."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from builders import to_clusters, to_logged
from writing_support import (
    assert_holds,
    assert_same,
    assert_same_annotations,
    both_formats,
    read,
    save,
)

import gpukit as gk
from gpukit.dataset import written_x
from gpukit.engine.sums import Moments

#: 40 simulated cells, from QC to markers. Never write it again: add a file for each version.
FORMAT_1 = Path(__file__).parent / "format_1.h5ad"


@pytest.fixture(scope="module")
def written(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("written") / "clusters.h5ad"
    with gk.settings.override(backend="cpu", chunk_size=23):
        ds = to_clusters(small)
        ds.obs["mine"] = np.arange(ds.shape[0])
        ds.write(path)
    return path


@both_formats
def test_going_on_from_a_file_gives_what_going_on_gives(backend, small, tmp_path, kind):
    ds = to_logged(small).highly_variable_genes(n_top_genes=100).scale(max_value=4)
    ds = ds.filter_cells(min_counts=600).highly_variable_genes(n_top_genes=100)
    ds.write(tmp_path / f"out.{kind}")
    resumed = gk.open(tmp_path / f"out.{kind}")
    assert resumed.residency.state == "disk"
    assert_holds(tmp_path / f"out.{kind}", resumed)
    assert [(it.name, it.seconds) for it in resumed.history] == [
        (it.name, it.seconds) for it in ds.history
    ]
    assert [it.params for it in resumed.history] == [it.params for it in ds.history]
    np.testing.assert_allclose(resumed.pca(5).obsm["X_pca"], ds.pca(5).obsm["X_pca"], atol=1e-3)


def test_repeating_transforms_applies_nothing_twice_and_drops_nothing(backend, written):
    ds = gk.open(written).normalize_total(target_sum=1e4).log1p().scale(max_value=10)
    assert_holds(written, ds)


def test_scaling_again_with_float32_logarithms_drops_nothing(cpu, written, monkeypatch):
    ds = gk.open(written)
    values = read(written).X.toarray().astype(np.float64)
    moments = Moments(len(values), values.sum(axis=0), (values**2).sum(axis=0))
    assert not np.allclose(moments.mean, ds.var["mean"], rtol=1e-9, atol=0)
    monkeypatch.setattr("gpukit.steps.scale.moments_after", lambda *_: moments)
    assert_holds(written, ds.scale(max_value=10))


def test_another_transform_replaces_the_stored_one(cpu, written):
    ds = gk.open(written).normalize_total(target_sum=100).log1p(base=2)
    np.testing.assert_allclose((2 ** ds.to_anndata().X.toarray() - 1).sum(axis=1), 100, rtol=1e-4)
    assert not {"leiden", "highly_variable"} & {*ds.obs, *ds.var}


def test_a_filter_drops_results_and_rewinding_brings_them_back(backend, written):
    ds = gk.open(written)
    ds.filter_cells(query="mine >= 20")
    assert not ds.obsm
    assert not ds.obsp
    assert not ds.varm
    assert set(ds.uns) == {"log1p"}
    assert "leiden" not in ds.obs
    assert {"mine", "cell_type", "total_counts"} <= set(ds.obs)
    assert_same(ds.to_anndata().X, read(written).X[20:])
    assert_same_annotations(ds.rewind().adata, _in_order_of(read(written), ds))


def _in_order_of(adata, ds):
    adata.obs, adata.var = adata.obs[ds.obs.columns], adata.var[ds.var.columns]
    del adata.uns["gpukit"]
    return adata


def test_a_result_drops_only_those_built_on_it(cpu, written):
    ds = gk.open(written).neighbors(n_neighbors=5)
    assert "leiden" not in ds.obs
    assert "X_pca" in ds.obsm
    assert "connectivities" not in ds.pca(n_comps=3).obsp
    assert "highly_variable" in ds.var


@pytest.mark.parametrize("step", [-1, 0, "log1p"])
def test_earlier_history_cannot_be_rewound(written, step):
    with pytest.raises(gk.InputError, match="before the file was written"):
        gk.open(written).rewind(step)


def test_rewinding_counts_the_earlier_history(cpu, written):
    ds = gk.open(written)
    earlier = len(ds.history)
    ds.log1p(base=2).log1p(base=10).rewind(earlier + 1)
    assert ds.uns["log1p"] == {"base": 2}
    assert len(ds.rewind("log1p").history) == earlier
    assert "leiden" in ds.obs


def test_code_replays_from_the_file(cpu, written):
    ds = gk.open(written)
    ds = ds[ds.obs["leiden"] == "0"].highly_variable_genes(n_top_genes=50).pca(n_comps=3)
    assert "ds.log1p" not in ds.code()
    assert "Cannot be recreated" not in ds.code()
    replayed = {}
    exec(ds.code(), replayed)
    assert_same_annotations(replayed["ds"].adata, ds.adata)


def test_a_resumed_dataset_is_written_and_resumed_again(cpu, written, tmp_path):
    ds = gk.open(written).leiden(resolution=2, key_added="fine")
    ds.write(tmp_path / "again.zarr")
    again = gk.open(tmp_path / "again.zarr")
    assert [it.name for it in again.history] == [it.name for it in ds.history]
    assert set(read(tmp_path / "again.zarr").layers) - {None} == {"counts"}
    assert not {"leiden", "fine"} & set(again.neighbors(n_neighbors=5).obs)


def test_naming_the_counts_starts_afresh(cpu, written):
    ds = gk.open(written, layer="counts")
    assert ds.history == ()
    assert_same(ds.to_anndata().X, read(written).layers["counts"])


def test_a_result_that_was_edited_elsewhere_is_the_users(cpu, written, tmp_path):
    adata = read(written)
    adata.obs["leiden"] = adata.obs["leiden"].cat.rename_categories({"0": "T cells"})
    ds = gk.open(save(adata, tmp_path / "edited.h5ad")).filter_cells(query="mine >= 20")
    assert "T cells" in set(ds.obs["leiden"])
    assert "X_pca" not in ds.obsm


def _doubled(adata):
    adata.X = adata.X * 2
    return adata


@pytest.mark.parametrize(
    "change", [lambda it: it[:50], lambda it: it[::-1], lambda it: it[:, ::-1], _doubled]
)
def test_a_matrix_that_was_changed_elsewhere_does_not_resume(cpu, written, tmp_path, change):
    changed = change(read(written)).copy()
    with pytest.warns(gk.GpukitWarning, match="does not resume.*layer='counts'"):
        ds = gk.open(save(changed, tmp_path / "changed.h5ad"))
    assert_same(ds.to_anndata().X, changed.X)


def _edit_one_value(path, place):
    root = h5py.File(path, "r+") if path.suffix == ".h5ad" else zarr.open_group(path, mode="r+")
    at = int(root[f"{place}/indptr"][3])
    root[f"{place}/data"][at] = root[f"{place}/data"][at] * 1.01
    if path.suffix == ".h5ad":
        root.close()


@both_formats
@pytest.mark.parametrize("place", ["X", "layers/counts"])
def test_one_value_that_was_edited_in_place_is_noticed(cpu, small, tmp_path, kind, place):
    to_logged(small).write(path := tmp_path / f"out.{kind}")
    _edit_one_value(path, place)
    for given in (path, read(path)):
        with pytest.warns(gk.GpukitWarning, match="does not resume"):
            ds = gk.open(given)
        assert_same(ds.to_anndata().X, read(path).X)


def test_a_copy_with_genes_in_another_order_within_cells_resumes(cpu, written, tmp_path):
    adata = read(written)
    some = slice(*adata.X.indptr[3:5])
    for array in (adata.X.indices, adata.X.data):
        array[some] = array[some][::-1].copy()
    assert gk.open(save(adata, tmp_path / "copy.h5ad")).history


@both_formats
def test_a_file_with_its_own_time_is_not_compared(cpu, small, tmp_path, kind, monkeypatch):
    to_logged(small).write(path := tmp_path / f"out.{kind}")
    with monkeypatch.context() as patch:
        patch.setattr(written_x, "follows_from", None)
        assert gk.open(path).history
    _edit_one_value(path, "X")
    with pytest.warns(gk.GpukitWarning, match="does not resume"):
        assert not gk.open(path).history


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("format_version", 3, "newer gpukit, in format 3.*Upgrade"),
        ("resume/factors", np.ones(3), "damaged"),
        ("resume/log_base", 1.0, "damaged"),
        ("resume/results", "[{", "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(written, tmp_path, place, value, message):
    from anndata.io import write_elem

    path = shutil.copy(written, tmp_path / "other.h5ad")
    with h5py.File(path, "r+") as file:
        parent, _, name = f"uns/gpukit/{place}".rpartition("/")
        write_elem(file[parent], name, value)
    with pytest.raises(gk.InputError, match=message):
        gk.open(path)
    assert gk.open(path, layer="counts").shape == read(written).shape


def test_text_in_a_stored_history_is_never_run(written, tmp_path):
    adata = read(written)
    adata.uns["gpukit"]["history"].loc["0", "name"] = "two\nlines = 1"
    replayed = {}
    exec(gk.open(save(adata, tmp_path / "other.h5ad")).code(), replayed)
    assert "lines" not in replayed


def test_a_files_queries_on_scores_are_known(cpu):
    ds = gk.open(FORMAT_1.with_name("format_1_queried_scores.h5ad"))
    doublets = ds.obs["doublet_score"].copy()
    ds.scrublet(n_prin_comps=5, threshold=0.1).filter_cells(query="not predicted_doublet")
    ds.score_genes(ds.var_names[20:30], ctrl_size=2, n_bins=3).filter_cells(query="score > 0")
    assert (ds.obs["score"] <= 0).any()
    assert ds.obs["doublet_score"].equals(doublets)


def test_format_1_resumes(backend):
    ds, stored = gk.open(FORMAT_1), read(FORMAT_1)
    assert [it.name for it in ds.history][-3:] == ["neighbors", "leiden", "rank_genes_groups"]
    assert ds.history[3].params["target_sum"] == 1e4
    assert ds.history[7].params["mask_var"] is ...
    np.testing.assert_allclose(ds.to_anndata().X.toarray(), stored.X.toarray(), rtol=1e-6)
    np.testing.assert_allclose(ds.pca(n_comps=3).obsm["X_pca"], stored.obsm["X_pca"], atol=1e-3)

    ds = gk.open(FORMAT_1).filter_cells(query=f"index != {stored.obs_names[0]!r}")
    assert not {*ds.obsm, *ds.obsp, *ds.varm}
    assert set(ds.uns) == {"log1p"}
    assert not {"leiden", "highly_variable", "dispersions_norm"} & {*ds.obs, *ds.var}


def test_a_store_copied_over_an_older_one_resumes_without_its_steps(cpu, small, tmp_path):
    to_logged(small).scale(max_value=1).write(older := tmp_path / "older.zarr")
    (ds := gk.open(small).normalize_total().scale()).write(newer := tmp_path / "newer.zarr")
    resumed = gk.open(shutil.copytree(newer, older, dirs_exist_ok=True))
    assert_same(resumed.to_anndata().X, ds.to_anndata().X)
    assert_same(resumed.pca(3).obsm["X_pca"], ds.pca(3).obsm["X_pca"])
