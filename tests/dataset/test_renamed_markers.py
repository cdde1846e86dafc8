"""The table of markers after another column was assigned to `obs`."""

import json
import warnings

import h5py
import pandas as pd
import pytest
from anndata.io import read_elem, write_elem

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("error::gpukit.errors.GpukitWarning")

OLD = ["sample_1", "sample_2", "sample_3"]


@pytest.fixture(params=["session", "resumed", "source"])
def ds(cpu, request, tmp_path):
    ds = gk.open(gk.simulate(150, 200)).normalize_total().log1p()
    ds.rank_genes_groups("sample", pts=True, n_genes=5)
    if request.param == "resumed":
        ds.write(tmp_path / "a.h5ad")
        return gk.open(tmp_path / "a.h5ad")
    return ds if request.param == "session" else gk.open(ds.to_anndata())


def assign(ds, names):
    ds.obs["sample"] = ds.obs["sample"].map(dict(zip(OLD, names, strict=True)))


@pytest.mark.parametrize("kind", ["category", str])
def test_groups_go_by_their_new_names_and_their_old(ds, kind):
    whole, second = ds.rank_genes_groups_df(None), ds.rank_genes_groups_df("sample_2")
    assign(ds, ["T", "B", "NK"])
    ds.obs["sample"] = ds.obs["sample"].astype(kind)
    expected = whole.assign(group=whole["group"].cat.rename_categories(["T", "B", "NK"]))
    assert ds.rank_genes_groups_df(None).equals(expected)
    assert ds.rank_genes_groups_df("B").equals(second)
    assert ds.rank_genes_groups_df("sample_2").equals(second)
    assert ds.rank_genes_groups_df(OLD).equals(whole)
    assert list(ds.uns["rank_genes_groups"]["names"].dtype.names) == OLD
    with pytest.raises(gk.InputError, match=r"among the ranked ones, \['T', 'B', 'NK'\]"):
        ds.rank_genes_groups_df("DC")


def test_markers_are_not_filtered_by_the_cells_that_took_their_name(ds):
    ds.filter_rank_genes_groups()
    assign(ds, ["sample_2", "sample_1", "sample_3"])
    with pytest.raises(gk.InputError, match="ranked as 'sample_1' are no longer that group"):
        ds.filter_rank_genes_groups()
    ds.rank_genes_groups("sample").filter_rank_genes_groups()


def test_swapped_names_mean_what_obs_says(ds):
    second = ds.rank_genes_groups_df("sample_2")
    assign(ds, ["sample_2", "sample_1", "sample_3"])
    with pytest.warns(gk.GpukitWarning, match="was ranked as 'sample_2'"):
        assert ds.rank_genes_groups_df("sample_1").equals(second)


def test_the_method_and_then_an_assignment(ds):
    second = ds.rank_genes_groups_df("sample_2")
    ds.rename_categories("sample", ["sample_2", "sample_1", "sample_3"])
    assert ds.rank_genes_groups_df("sample_1").equals(second)
    assign(ds, ["T", "B", "NK"])
    assert ds.rank_genes_groups_df("T").equals(second)


def test_merged_groups_keep_their_former_names(ds):
    third = ds.rank_genes_groups_df("sample_3")
    assign(ds, ["T", "T", "NK"])
    assert ds.rank_genes_groups_df("NK").equals(third)
    with pytest.warns(gk.GpukitWarning, match=r"no longer has the groups \['sample_1', 'sample_2"):
        assert ds.rank_genes_groups_df(None)["group"].unique().tolist() == [*OLD[:2], "NK"]


def test_a_few_relabelled_cells_change_no_name(ds):
    whole = ds.rank_genes_groups_df(None)
    ds.obs.loc[ds.obs_names[ds.obs["sample"] == "sample_1"][:3], "sample"] = "sample_2"
    assert ds.rank_genes_groups_df(None).equals(whole)


@pytest.mark.parametrize("names", [["T", "B", "NK"], ["sample_2", "sample_3", "sample_1"]])
def test_new_names_outlast_writing(ds, tmp_path, names):
    warnings.filterwarnings("ignore", ".*was ranked as")
    second = ds.rank_genes_groups_df("sample_2")
    assign(ds, names)
    for file in "b.h5ad", "c.gpukit" if "T" in names else "c.h5ad":
        ds.write(tmp_path / file)
        ds = gk.open(tmp_path / file)
        assert ds.rank_genes_groups_df(names[1]).equals(second)
    assert list(ds.uns["rank_genes_groups"]["names"].dtype.names) == OLD
    ds.obs["sample"] = ds.obs["sample"].map(dict(zip(names, "xyz", strict=True)))
    assert ds.rank_genes_groups_df("y").equals(second)


def test_a_merged_group_whose_name_was_taken_stays_gone_in_a_file(ds, tmp_path):
    third = ds.rank_genes_groups_df("sample_3")
    assign(ds, ["T", "T", "sample_1"])
    ds.write(tmp_path / "b.h5ad")
    with pytest.warns(gk.GpukitWarning, match="no longer has|was ranked as"):
        table = gk.open(tmp_path / "b.h5ad").rank_genes_groups_df(None)
    assert table["group"].unique().tolist() == ["formerly sample_1", "sample_2", "sample_1"]
    assert table["names"].tolist()[-5:] == third["names"].tolist()


def test_names_that_another_program_put_back_are_taken_as_they_are(ds, tmp_path):
    whole, column = ds.rank_genes_groups_df(None), ds.obs["sample"].copy()
    assign(ds, ["sample_2", "sample_1", "sample_3"])
    ds.write(tmp_path / "b.h5ad")
    with h5py.File(tmp_path / "b.h5ad", "r+") as file:
        noted = json.loads(read_elem(file["uns/gpukit/resume/group_labels"]))["rank_genes_groups"]
        assert noted["labels"] == {"sample_1": "sample_2", "sample_2": "sample_1"}
        write_elem(file["obs"], "sample", column.array)
    assert gk.open(tmp_path / "b.h5ad").rank_genes_groups_df(None).equals(whole)


@pytest.mark.parametrize("is_written", [False, True])
def test_the_sources_markers_do_not_pass_to_new_clusters(cpu, tmp_path, is_written):
    first = gk.open(gk.simulate(150, 200)).normalize_total().log1p().pca(5).neighbors()
    first.obs["leiden"] = pd.Categorical(list("012") * 50)
    ds = gk.open(first.rank_genes_groups("leiden", n_genes=5).to_anndata()).leiden()
    if is_written:
        ds.write(tmp_path / "a.h5ad")
        ds = gk.open(tmp_path / "a.h5ad")
    for _ in range(2):
        with pytest.warns(gk.GpukitWarning, match=r"no longer has the groups \['0', '1', '2'\]"):
            assert ds.rank_genes_groups_df(None).equals(first.rank_genes_groups_df(None))
        ds.obs["leiden"] = ds.obs["leiden"].cat.rename_categories(lambda it: f"type {it}")
