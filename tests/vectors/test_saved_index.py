import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from vector_support import embedding, saved

import gpukit as gk

#: An "ivfpq" index of `FORMAT_1_ROWS`. Never write it again: add a file for each version.
FORMAT_1 = Path(__file__).parent / "format_1.index"
FORMAT_1_ROWS = (np.arange(300 * 4).reshape(300, 4) ** 2 % 1009).astype(np.float32)
ROWS, QUERIES = np.split(embedding(1050, 6), [1000])


def as_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("obsm/emb", data=ROWS, chunks=(64, 4), compression="gzip")
        file["other"] = ROWS[::-1]
    return gk.open_vectors(folder / "a.h5", key="obsm/emb")


def as_zarr(folder):
    zarr.open_group(folder / "a.zarr").create_array("emb", data=ROWS, chunks=(300, 6))
    return gk.open_vectors(folder / "a.zarr")


def as_parts(folder):
    for number, part in enumerate(np.array_split(ROWS, 11)):
        saved(folder / f"part{number}.npy", part)
    return gk.open_vectors(folder / "part*.npy")


def as_memmap(folder):
    return gk.open_vectors(np.load(saved(folder / "a.npy", ROWS), mmap_mode="r"))


@pytest.fixture
def stored(tmp_path, cpu):
    """The paths of a source and of its index."""
    gk.open_vectors(saved(tmp_path / "a.npy", ROWS)).build_index().save(tmp_path / "a.index")
    return tmp_path / "a.npy", tmp_path / "a.index"


@pytest.mark.parametrize(
    ("store", "kind", "metric"),
    [
        (as_hdf5, "ivfpq", "euclidean"),
        (as_zarr, "ivfflat", "cosine"),
        (as_parts, "ivfpq", "inner_product"),
        (as_memmap, "ivfflat", "inner_product"),
    ],
)
def test_a_loaded_index_answers_as_before(backend, tmp_path, store, kind, metric):
    index = store(tmp_path).build_index(kind, metric=metric)
    index.save(tmp_path / "a.index")
    loaded = gk.load_index(tmp_path / "a.index")
    assert (loaded.kind, loaded.metric, loaded.recall) == (kind, metric, index.recall)
    assert_array_equal(loaded.list_sizes, index.list_sizes)
    expected = gk.open_vectors(ROWS).build_index(kind, metric=metric).search(QUERIES, 7)
    assert_array_equal(index.search(QUERIES, 7), expected)
    assert_array_equal(loaded.search(QUERIES, 7), expected)


def test_a_moved_source_is_named_and_can_be_given(stored, tmp_path):
    source, path = stored
    expected = gk.load_index(path).search(QUERIES, 5)
    moved = source.rename(tmp_path / "b.npy")
    with pytest.raises(gk.InputError, match="has moved.*a.npy.*source="):
        gk.load_index(path)
    for given in (ROWS.astype(np.float64), as_parts(tmp_path), moved):
        index = gk.load_index(path, source=given)
        assert_array_equal(index.search(QUERIES, 5), expected)
    index.save(path, overwrite=True)
    assert_array_equal(gk.load_index(path).search(QUERIES, 5), expected)


def test_one_changed_value_is_noticed_though_the_time_was_set_back(stored):
    source, path = stored
    index, before = gk.load_index(path), source.stat()
    edited = np.load(source, mmap_mode="r+")
    edited[333, 2] += 1
    edited.flush()
    with pytest.raises(gk.InputError, match="changed"):
        index.search(QUERIES, 5)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(gk.InputError, match="values differ"):
        gk.load_index(path)


def test_another_source_is_refused(stored):
    swapped = ROWS.copy()
    swapped[[1, 2]] = ROWS[[2, 1]]
    for given, reason in ((ROWS[:-1], "999 × 6, not 1,000 × 6"), (swapped, "values differ")):
        with pytest.raises(gk.InputError, match=reason):
            gk.load_index(stored[1], source=given)


def test_an_index_of_an_array_asks_for_it(cpu, tmp_path):
    gk.open_vectors(ROWS).build_index().save(tmp_path / "a.index")
    with pytest.raises(gk.InputError, match="not a whole .npy file.*source="):
        gk.load_index(tmp_path / "a.index")


@pytest.mark.parametrize("name", ["ids", "codes", "offsets", "centroids", "codebooks", "centre"])
def test_a_damaged_file_is_refused(stored, name):
    with h5py.File(stored[1], "r+") as file:
        file[name][1] += 1
    with pytest.raises(gk.InputError, match="damaged"):
        gk.load_index(stored[1])


def test_other_files_are_refused(stored, tmp_path):
    source, path = stored
    as_hdf5(tmp_path)
    cut = shutil.copy(path, tmp_path / "cut")
    os.truncate(cut, path.stat().st_size // 2)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    for given, reason in [
        (source, "no index"),
        (tmp_path / "a.h5", "no index"),
        (tmp_path / "absent", "does not exist"),
        (cut, "truncated"),
        (path, "Upgrade gpukit"),
    ]:
        with pytest.raises(gk.InputError, match=reason):
            gk.load_index(given)


def test_saving_replaces_nothing_unasked_and_never_the_source(stored):
    source, path = stored
    index = gk.load_index(path)
    with pytest.raises(gk.InputError, match="overwrite=True"):
        index.save(path)
    with pytest.raises(gk.InputError, match="open data"):
        index.save(source, overwrite=True)


def test_format_1_opens(cpu):
    index = gk.load_index(FORMAT_1, source=FORMAT_1_ROWS)
    assert (index.kind, index.list_sizes.sum()) == ("ivfpq", 300)
    assert_array_equal(index.search(FORMAT_1_ROWS, 1, candidates=3)[1][:, 0], np.arange(300))


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_an_edit_through_a_map_is_noticed(stored, mode):
    source, path = stored
    mapped = np.load(source, mmap_mode=mode)
    mapped[333, 2] += 1
    gk.open_vectors(mapped).build_index().save(path, overwrite=True)
    mapped[333, 2] += 1
    with pytest.raises(gk.InputError, match="values differ"):
        gk.load_index(path)


def test_an_index_of_a_slice_asks_for_it(stored):
    source, path = stored
    gk.open_vectors(np.load(source, mmap_mode="r")[:500]).build_index().save(path, overwrite=True)
    with pytest.raises(gk.InputError, match="not a whole .npy file.*source="):
        gk.load_index(path)


def test_a_moved_container_keeps_its_key(cpu, tmp_path):
    as_hdf5(tmp_path).build_index().save(tmp_path / "a.index")
    moved = (tmp_path / "a.h5").rename(tmp_path / "b.h5")
    assert gk.load_index(tmp_path / "a.index", source=moved).search(ROWS[3], 1)[1] == 3


def test_the_same_bytes_under_another_type_are_refused(stored):
    with h5py.File(stored[1], "r+") as file:
        file["centroids"] = file.pop("centroids")[:].view(">f4")
    with pytest.raises(gk.InputError, match="damaged"):
        gk.load_index(stored[1])
