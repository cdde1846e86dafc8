"""A `.gpukit` folder resumes, loses nothing, notices damage, and keeps counts that are the same."""

import os
import pickle
import shutil
import warnings
from pathlib import Path
from unittest import mock

import anndata
import numpy as np
import pytest
from builders import to_clusters, to_logged, to_pca
from comparisons import assert_identical, contents, step_names
from writing_support import assert_same, assert_same_annotations, snapshot

import gpukit as gk
from gpukit import progress
from gpukit.engine import packing_notice
from gpukit.io.bpcells import checksums
from gpukit.io.bpcells.writing import BpcellsWriter

pytestmark = pytest.mark.usefixtures("cpu")
FORMAT_1 = Path(__file__).with_name("format_1.gpukit.zip")


@pytest.fixture(scope="module")
def layered(small):
    adata = small.copy()
    adata.layers["spliced"] = adata.X * 0.5
    return adata


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.gpukit"


@pytest.fixture(scope="module")
def original(layered, tmp_path_factory):
    gk.open(layered).write(path := tmp_path_factory.mktemp("original") / "study.gpukit")
    return path


@pytest.fixture
def packed(original, path):
    return shutil.copytree(original, path)


def flip(file, at):
    """Flip a bit as a disk would, leaving the file's time."""
    data, status = bytearray(file.read_bytes()), file.stat()
    data[at // 8] ^= 1 << at % 8
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_analysis_resumes_as_from_an_h5ad(backend, layered, path):
    ds = to_clusters(layered)[::-1]
    ds.write(path)
    ds.write(standard := path.with_suffix(".h5ad"))
    resumed, expected = gk.open(path), gk.open(standard)
    assert step_names(resumed) == step_names(ds)
    assert_same(resumed.to_anndata().X, ds.to_anndata().X)
    assert_identical(*(contents(it.pca(4).adata) for it in (resumed, expected)))
    for layer in ("counts", "spliced"):
        afresh = gk.open(path, layer=layer)
        assert afresh.history == ()
        assert_same(afresh.to_anndata().X, gk.open(standard, layer=layer).to_anndata().X)


def test_anndata_reads_all_but_the_counts(small, path):
    (ds := to_pca(small)).write(path)
    with warnings.catch_warnings(action="ignore"):
        assert_same_annotations(anndata.read_zarr(path), ds.adata)


def test_markers_come_back_and_are_stored_in_types_that_zarr_specifies(small, path):
    ds = to_logged(small).rank_genes_groups("sample", n_genes=20).filter_rank_genes_groups()
    ds.write(path)
    assert '"fields"' not in (path / "zarr.json").read_text()
    resumed = gk.open(path)
    for key in ("rank_genes_groups", "rank_genes_groups_filtered"):
        assert_same(*(it.rank_genes_groups_df(None, key=key) for it in (resumed, ds)))
    assert "rank_genes_groups" not in resumed.normalize_total(target_sum=10).uns


def test_a_layer_named_counts_that_was_not_opened_is_kept(small, path):
    adata = small.copy()
    adata.layers["counts"] = adata.X * 2
    with pytest.warns(gk.GpukitWarning, match="source_counts"):
        gk.open(adata).write(path)
    for layer, expected in (("counts", adata.X), ("source_counts", adata.X * 2)):
        assert_same(next(gk.open(path, layer=layer).chunked_X(200))[0], expected)


@pytest.mark.parametrize("kind", ["h5ad", "gpukit"])
def test_layers_with_awkward_names_come_back(small, path, kind):
    adata, path = small[:20].copy(), path.with_suffix(f".{kind}")
    adata.layers.update({"a\\b": adata.X * 2, "a/b": adata.X * 3, "a_b": adata.X * 4})
    gk.open(adata).write(path)
    if kind == "gpukit":
        gk.open(path).write(path, overwrite=True)
    layers = gk.open(path).to_anndata().layers
    for name in ("a\\b", "a/b", "a_b"):
        assert_same(layers[name], adata.layers[name])


@pytest.mark.filterwarnings("ignore:Joining the samples")
def test_it_is_a_sample_among_others_and_reopens_in_another_process(packed, layered):
    joined = gk.open({"a": packed, "b": layered, "c": packed / "counts"})
    assert_same(joined.to_anndata().X[200:400], layered.X)
    for sample, start in ((packed, 0), (packed / "counts", 400)):
        opener = gk.open(sample)._store.source.matrix.opener(5, 9)
        rows = pickle.loads(pickle.dumps(opener))(10**9)
        assert_same(rows.read(0, 4)[1], joined.to_anndata().X[start + 5 : start + 9].data)


def test_names_with_line_ends_stay_whole(small, path):
    ds = gk.open(small)
    ds.adata.obs_names = ["a\nb", "ü\r", *ds.obs_names[2:]]
    ds.write(path)
    assert list(gk.open(path).obs_names) == list(ds.obs_names)
    assert list(gk.open(path / "counts").obs_names[:2]) == ["a b", "ü "]


def test_a_flipped_bit_or_a_lost_file_is_named(packed):
    rng = np.random.default_rng(0)
    files = sorted(it for it in packed.rglob("*") if it.is_file() and it.name != "checksums.json")

    def read(file):
        with pytest.raises(gk.InputError, match=file.name):
            gk.open(packed, layer="spliced" if "spliced" in file.parts else None).log1p()[
                :1
            ].to_anndata()

    for file in files:
        flip(file, at := int(rng.integers(8 * file.stat().st_size)))
        read(file)
        flip(file, at)
        file.rename(packed / "aside")
        read(file)
        (packed / "aside").rename(file)


def test_a_folder_opens_unchecked_once_its_checksums_are_deleted(packed, layered):
    (packed / "checksums.json").write_text('{"format_version": 2}')
    with pytest.raises(gk.InputError, match="newer gpukit"):
        gk.open(packed)
    (packed / "checksums.json").write_text('{"format_version": 1, "files": {"../a": [0, ""]}}')
    with pytest.raises(gk.InputError, match="outside its folder"):
        gk.open(packed)
    (packed / "checksums.json").unlink()
    with pytest.warns(gk.GpukitWarning, match="no checksums.json"):
        ds = gk.open(packed)
    ds.write(packed, overwrite=True)
    assert_same(gk.open(packed).to_anndata().X, layered.X)


@pytest.mark.parametrize("has_links", [True, False])
def test_new_results_are_saved_over_the_open_folder(packed, layered, monkeypatch, has_links):
    def refuse(source, target, *, link=os.link):
        if packed in Path(source).parents:
            raise PermissionError
        link(source, target)

    ds, other = gk.open(packed).normalize_total().log1p().pca(5), gk.open(packed)
    ds.adata.obs_names = [f"renamed{number}" for number in range(ds.n_obs)]
    monkeypatch.setattr(BpcellsWriter, "write", None)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    ds.write(packed, overwrite=True)
    ds.release().pca(6).write(packed, overwrite=True)
    assert_same_annotations(gk.open(packed).adata, ds.adata)
    assert_same(gk.open(packed).to_anndata().X, ds.to_anndata().X)
    assert_same(other.to_anndata().X, layered.X)
    assert_same(gk.open(packed, layer="spliced").to_anndata().X, layered.layers["spliced"])
    assert gk.open(packed / "counts").obs_names[0] == "renamed0"


def test_other_counts_never_replace_those_that_are_open(packed, small):
    ds, before = gk.open(packed), snapshot(packed)
    for other in (ds[::-1], ds[:, 1:], gk.open(small)):
        with pytest.raises(gk.InputError, match="an open dataset reads"):
            other.write(packed, overwrite=True)
    assert snapshot(packed) == before


def test_a_folder_without_its_zarr_json_can_be_written_over(cpu, small, path):
    gk.open(small).write(path)
    (path / "zarr.json").unlink()
    gk.open(small).write(path, overwrite=True)
    assert (gk.open(path).to_anndata().X != small.X).nnz == 0


def test_counts_are_written_again_only_if_they_differ_or_are_damaged(layered, small, path):
    def is_written(ds):
        with (path / "counts" / "val_data").open() as older:
            ds.write(path, overwrite=True)
            assert_same(gk.open(path).to_anndata().X, ds.to_anndata().X)
            return not os.path.samestat(os.stat(older.fileno()), Path(older.name).stat())  # noqa: PTH116

    (ds := to_logged(layered)).write(path)
    assert not is_written(ds.pca(5))
    flip(path / "counts" / "index_data", 1000)
    assert is_written(ds)
    assert is_written(ds[::-1])
    assert is_written(gk.open(small[::-1].copy()))


def test_untouched_counts_are_read_again_only_once_damage_was_found(small, path, monkeypatch):
    (ds := to_logged(small)).write(path)
    monkeypatch.setattr(checksums.Checksums, "verify", verify := mock.Mock())
    ds.write(path, overwrite=True)
    ds.pca(5).write(path, overwrite=True)
    assert not verify.called
    checksums.damaged(path / "counts" / "val_data", "the disk flipped a bit")
    ds.write(path, overwrite=True)
    assert "counts/val_data" in verify.call_args.args[0]


def test_an_interrupt_leaves_the_older_folder(packed, small):
    def interrupt(activity, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    before = snapshot(packed.parent)
    with gk.settings.override(chunk_size=20):
        ds = to_logged(small)
        with progress.watched_by(interrupt), pytest.raises(KeyboardInterrupt):
            ds.write(packed, overwrite=True)
    assert snapshot(packed.parent) == before


def test_a_folder_without_counts_is_refused(small, path):
    with pytest.raises(gk.InputError, match="always holds the counts"):
        gk.open(small).write(path, counts=False)


def test_a_zipped_folder_is_refused_with_the_remedy():
    with pytest.raises(gk.InputError, match="Unpack it"):
        gk.open(FORMAT_1)


def test_format_1_keeps_opening(path):
    """It is `gk.simulate(40, 60)`, with half its counts as a layer, normalised to 100."""
    shutil.unpack_archive(FORMAT_1, path)
    ds = gk.open(path)
    assert step_names(ds)[1:] == [
        "normalize_total",
        "log1p",
        "pca",
        "neighbors",
        "rank_genes_groups",
    ]
    assert list(ds.rank_genes_groups_df("a")["names"][:2]) == ["GENE0", "GENE29"]
    assert (ds.obsp["distances"].nnz, ds.uns["CD4/CD8"]) == (160, 2)
    adata = ds.to_anndata()
    assert_same(adata.layers["counts"].sum(axis=1).A1, ds.obs["total_counts"].to_numpy())
    np.testing.assert_allclose(adata.X.expm1().sum(axis=1), 100, rtol=1e-5)
    assert_same(gk.open(path, layer="half").to_anndata().X * 2, adata.layers["counts"])
    assert "X_pca" not in ds.normalize_total(target_sum=10).obsm
    assert "rank_genes_groups" not in ds.uns


def test_a_first_pass_that_is_mostly_decoding_suggests_packing(small, packed, caplog, monkeypatch):
    def notices(ds):
        caplog.clear()
        ds.calculate_qc_metrics().release().calculate_qc_metrics()
        return [it for it in caplog.messages if "gpukit pack" in it]

    gk.open(small).write(zarr := packed.with_suffix(".zarr"))
    assert notices(gk.open(zarr)) == []
    monkeypatch.setattr(packing_notice, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(packing_notice, "_LEAST_SHARE", 0)
    (notice,) = notices(gk.open(zarr))
    assert f"decoding {zarr}" in notice
    assert notices(gk.open(packed)) == notices(gk.open(small)) == []
    gk.open(zarr).write(packed.with_name("other.gpukit"))
    assert not caplog.messages


def test_what_a_copy_leaves_of_an_older_folder_is_left_out(layered, small, path):
    older = to_pca(layered)
    older.uns["notes"] = {"older": 1, "both": 2}
    older.write(path)
    newer = gk.open(small)[::-1]
    newer.uns["notes"] = {"both": 3}
    newer.write(other := path.with_name("newer.gpukit"))
    shutil.copytree(other, path, dirs_exist_ok=True)
    with pytest.warns(gk.GpukitWarning, match="layers/spliced, obsm/X_pca, .*uns/notes/older"):
        ds = gk.open(path)
    assert_same_annotations(ds.adata, newer.adata)
    assert "spliced" not in ds.to_anndata().layers
    ds.write(path, overwrite=True)
    assert not (path / "layers" / "spliced").exists()


def test_a_file_managers_files_go_unnoticed(packed, layered):
    for folder in (packed, *filter(Path.is_dir, list(packed.rglob("*")))):
        for name in (".DS_Store", "._zarr.json", "Thumbs.db"):
            (folder / name).write_bytes(b"\0")
    with warnings.catch_warnings(action="error"):
        gk.open(packed).write(packed, overwrite=True)
    assert_same(gk.open(packed).to_anndata().layers["spliced"], layered.layers["spliced"])
    assert "Thumbs.db" not in (packed / "checksums.json").read_text()


@pytest.mark.parametrize("name", ["val_data", "storage_order", "row_names"])
def test_the_counts_are_checked_when_opened_by_themselves(packed, name):
    flip(packed / "counts" / name, 1000 if name == "val_data" else 1)
    with pytest.raises(gk.InputError, match=f"{name} is damaged: bytes"):
        gk.open(packed / "counts").to_anndata()


def test_the_users_files_in_the_folder_are_never_deleted(packed, small):
    (packed / "umap.pdf").write_text("a figure")
    before = snapshot(packed)
    with pytest.raises(gk.InputError, match="would delete umap.pdf"):
        gk.open(small).write(packed, overwrite=True)
    with pytest.raises(gk.InputError, match="would delete umap.pdf"):
        gk.open(packed).write(packed, overwrite=True)
    assert snapshot(packed) == before


def test_saving_over_a_folder_does_not_hide_a_lost_layer(packed):
    ds = gk.open(packed)
    shutil.rmtree(packed / "layers" / "spliced")
    with pytest.raises(gk.InputError, match="spliced.* is missing"):
        ds.write(packed, overwrite=True)


def test_results_can_be_saved_after_the_folder_was_moved(packed):
    ds = gk.open(packed).normalize_total().log1p().pca(5).release()
    moved = packed.rename(packed.with_name("moved.gpukit"))
    with pytest.raises(gk.InputError, match="removed after it was opened.*counts=False"):
        ds.write(moved, overwrite=True)
    ds.write(results := packed.with_suffix(".h5ad"), counts=False)
    assert_same(anndata.read_h5ad(results).obsm["X_pca"], ds.obsm["X_pca"])


def test_counts_are_kept_though_a_subset_was_saved_in_between(small, path, monkeypatch):
    (ds := to_logged(small)).write(path)
    ds[:50].write(path.with_name("subset.gpukit"))
    monkeypatch.setattr(BpcellsWriter, "write", None)
    ds.pca(5).write(path, overwrite=True)
    assert_same(gk.open(path).to_anndata().X, ds.to_anndata().X)


def test_packing_logged_values_says_where_the_counts_are(small, path, caplog):
    published = to_logged(small).to_anndata()
    gk.open(published, layer="counts").write(path)
    assert not caplog.messages
    gk.open(published).write(path, overwrite=True)
    (notice,) = caplog.messages
    assert "does not seem to hold counts. For its counts, open it with layer='counts'" in notice


def test_features_named_by_sequence_are_not_taken_for_cells(small, path):
    ds = gk.open(small)
    ds.adata.obs_names = [f"cell{number}" for number in range(ds.n_obs)]
    ds.adata.var_names = [f"GACCTGATTACAGGCATCAA-{number}" for number in range(ds.n_vars)]
    ds.write(path)
    assert_same(gk.open(path / "counts").to_anndata().X, small.X)


def test_a_system_without_positioned_reads_opens_the_folder(cpu, small, tmp_path, monkeypatch):
    gk.open(small).write(path := tmp_path / "a.gpukit")
    monkeypatch.delattr(os, "preadv", raising=False)
    assert (gk.open(path).to_anndata().X != small.X).nnz == 0
