import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from vector_support import embedding, saved

import gpukit as gk


def _hdf5(folder, array, **options):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("deep/x", data=array, **options)
    return folder / "a.h5"


def _zarr(folder, array, **options):
    zarr.create_array(folder / "a.zarr", data=array, **options)
    return folder / "a.zarr"


def _zarr_group(folder, array):
    zarr.open_group(folder / "a.zarr").create_array("x", data=array)
    return folder / "a.zarr"


def _glob(folder, array):
    for number, part in enumerate(np.array_split(array, 12)):
        saved(folder / f"part{number}.npy", part)
    return folder / "part*.npy"


FORMS = {
    "array": lambda _, a: a,
    "strided": lambda _, a: np.repeat(a, 2, axis=1)[:, ::2],
    "npy": lambda d, a: saved(d / "a.npy", a),
    "npy by columns": lambda d, a: saved(d / "a.npy", np.asfortranarray(a)),
    "npy big-endian": lambda d, a: saved(d / "a.npy", a.astype(a.dtype.newbyteorder(">"))),
    "memmap": lambda d, a: np.load(saved(d / "a.npy", a), mmap_mode="r"),
    "hdf5": _hdf5,
    "hdf5 gzip": lambda d, a: _hdf5(d, a, chunks=(17, 3), compression="gzip"),
    "hdf5 lzf": lambda d, a: _hdf5(d, a, compression="lzf"),
    "hdf5 dataset": lambda d, a: h5py.File(_hdf5(d, a))["deep/x"],
    "zarr": lambda d, a: _zarr(d, a, chunks=(64, 4)),
    "zarr array": lambda d, a: zarr.open(_zarr(d, a, zarr_format=2)),
    "zarr group": _zarr_group,
    "glob": _glob,
    "list": lambda d, a: [a[:5], saved(d / "a.npy", a[:0]), _hdf5(d, a[5:])],
}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_rows(backend, tmp_path, form, dtype):
    array = embedding(151, 7, dtype)
    vectors = gk.open_vectors(FORMS[form](tmp_path, array))
    assert (vectors.shape, vectors.dtype) == (array.shape, array.dtype)
    with gk.settings.override(chunk_size=37):
        assert_array_equal(vectors.to_numpy(), array, strict=True)


@pytest.mark.parametrize("chunks", [None, (150_001, 15)], ids=["plain", "larger than a piece"])
def test_blocks_of_several_pieces(backend, tmp_path, chunks):
    array = np.tile(embedding(1001, 15, np.float16), (401, 1))
    with gk.settings.override(chunk_size=len(array)):
        read = gk.open_vectors(_hdf5(tmp_path, array, chunks=chunks, compression=chunks and 1))
        assert np.array_equal(read.to_numpy(), array)


def test_parts_take_the_widest_type(cpu):
    parts = [embedding(9, 3, np.float16), embedding(9, 3, np.float64)]
    assert_array_equal(gk.open_vectors(parts).to_numpy(), np.vstack(parts), strict=True)


def test_key_chooses_among_arrays(cpu, tmp_path):
    path = _hdf5(tmp_path, embedding())
    with h5py.File(path, "a") as file:
        file["y"] = np.eye(3)
    assert_array_equal(gk.open_vectors(path, key="y").to_numpy(), np.eye(3))
    for key in (None, "z", "deep"):
        with pytest.raises(gk.InputError, match="one of 'deep/x', 'y'"):
            gk.open_vectors(path, key=key)
    with pytest.raises(gk.InputError, match="does not apply"):
        gk.open_vectors(np.eye(3), key="y")


@pytest.mark.parametrize("form", ["npy", "hdf5"])
def test_short_file_gives_both_sizes(tmp_path, form):
    path = FORMS[form](tmp_path, embedding())
    whole = path.read_bytes()
    path.write_bytes(whole[:20_000])
    with pytest.raises(gk.InputError) as caught:
        gk.open_vectors(path)
    message = str(caught.value).replace(",", "")
    assert "20000" in message
    assert str(len(whole)) in message


def test_objects_are_refused(tmp_path):
    with pytest.raises(gk.InputError, match="never unpickled"):
        gk.open_vectors(saved(tmp_path / "a.npy", np.array([[{}]])))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (np.ones(3), "shape"),
        (np.ones((3, 0)), "shape"),
        (np.ones((0, 3)), "no rows"),
        ([], "no rows"),
        (np.ones((3, 3), int), "int64"),
        ([np.eye(2), np.eye(3)], "equally wide"),
        ([[1.0, 2.0]], "Cannot open a list"),
        ("absent*.npy", "matches nothing"),
        (__file__, "not a .npy file"),
    ],
)
def test_what_is_not_vectors_is_refused(source, reason):
    with pytest.raises(gk.InputError, match=reason):
        gk.open_vectors(source)


@pytest.mark.parametrize("form", ["npy", "memmap"])
def test_file_cut_after_opening_is_an_error(cpu, tmp_path, form):
    vectors = gk.open_vectors(FORMS[form](tmp_path, embedding()))
    (tmp_path / "a.npy").write_bytes(b"")
    with pytest.raises(gk.InputError, match="changed"):
        vectors.audit()


def test_array_changed_in_place_is_an_error(cpu):
    array = embedding()
    vectors = gk.open_vectors(array)
    array += 1
    with pytest.raises(gk.InputError, match="changed"):
        vectors.audit()
