"""The ways that long lists of names take give what anndata and pandas give."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from anndata.utils import make_index_unique
from numcodecs import zstd
from scipy import sparse

import gpukit as gk
from gpukit.dataset import columns
from gpukit.io import strings
from gpukit.io.arrays import stored_strings

pytestmark = pytest.mark.filterwarnings("ignore:Observation names are not unique")
NAMES = ["", "é細胞🧬", "a\nb", "x" * 70_000, *(f"cell{it}" * (1 + it % 3) for it in range(5000))]


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(strings, "MANY", 4)


@pytest.fixture(autouse=True, params=["python", "pyarrow"])
def storage(request):
    if request.param == "pyarrow":
        pytest.importorskip("pyarrow")
        pytest.importorskip("pandas", "3")
    with pd.option_context("mode.string_storage", request.param):
        yield request.param


def cells(names, **obs):
    matrix = sparse.csr_matrix(np.ones((len(names), 2), np.float32))
    adata = ad.AnnData(matrix, pd.DataFrame(obs, pd.RangeIndex(len(names)).astype(str)))
    adata.obs.index = pd.Index(names)
    return adata


def as_list(parts):
    return None if parts is None else strings.decoded(parts, arrow=False).tolist()


def text_in_zarr(path, names, **layout):
    stored = zarr.create_array(path, shape=(len(names),), dtype=str, **layout)
    stored[:] = np.array(names, "T")
    return stored


@pytest.mark.parametrize("suffix", ["h5ad", "zarr", "gpukit"])
def test_text_opens_as_it_does_through_the_libraries(tmp_path, monkeypatch, suffix):
    adata = cells(NAMES, note=NAMES[::-1], kind=pd.Categorical(NAMES[5:10] * 1000 + NAMES[:4]))
    adata.uns["words"] = np.array(NAMES, object)
    gk.open(adata).write(path := tmp_path / f"a.{suffix}")
    opened = gk.open(path)
    monkeypatch.setattr(strings, "MANY", 10**9)
    expected = gk.open(path)
    assert list(opened.obs_names) == list(opened.uns["words"]) == NAMES
    pd.testing.assert_frame_equal(opened.obs, expected.obs)
    assert opened.uns["words"].dtype == expected.uns["words"].dtype


PLAIN = ["", "é細胞🧬", " a ", *NAMES[4:]]


@pytest.mark.parametrize("suffix", ["h5ad", "zarr", "gpukit"])
@pytest.mark.parametrize(
    "names", [PLAIN, [*PLAIN, "x" * 70_000], [*PLAIN, "a\nb"], [*PLAIN, "a\0b"], [""] * 9]
)
@pytest.mark.parametrize("storage", ["pyarrow"], indirect=True)
def test_names_in_arrow_are_written_as_pythons_are(cpu, tmp_path, monkeypatch, suffix, names):
    monkeypatch.setattr("gpukit.io.writing.large.CHUNK", 16 * 700)
    whole = pd.Series(["before", *names], dtype="str")
    in_pieces = pd.Index(pd.concat([whole[1:4], whole[4:]]))
    ours, plain = (tmp_path / f"{it}.{suffix}" for it in ("arrow", "objects"))
    for path, index in (ours, in_pieces), (plain, pd.Index(names, object)):
        adata = cells(names)
        adata.obs.index = index
        ds = gk.open(adata)
        assert strings.is_arrow(ds.obs_names.dtype) == (path == ours)
        ds.write(path)
    assert list(gk.open(ours).obs_names) == names
    read = ad.read_h5ad if suffix == "h5ad" else ad.read_zarr
    pd.testing.assert_frame_equal(read(ours).obs, read(plain).obs)
    if suffix == "gpukit":
        assert len({(it / "counts/col_names").read_bytes() for it in (ours, plain)}) == 1


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="the type came with pandas 3")
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("dtype", ["str", "string"])
def test_missing_text_stays_missing(tmp_path, suffix, dtype):
    adata = cells(NAMES, note=pd.array([None, *NAMES[1:]], dtype))
    with ad.settings.override(allow_write_nullable_strings=True):
        write = getattr(adata, f"write_{suffix}")
        write(path := tmp_path / f"a.{suffix}", convert_strings_to_categoricals=False)
    pd.testing.assert_frame_equal(gk.open(path).obs, getattr(ad, f"read_{suffix}")(path).obs)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_hdf5_strings_are_found_after_rewrites_in_any_order(tmp_path, libver):
    names = NAMES.copy()
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        stored = file.create_dataset("names", data=names, dtype=h5py.string_dtype())
        for at in np.random.default_rng(0).integers(len(names), size=300).tolist():
            stored[at] = names[at] = f"new{at}"
        file.create_dataset("chunked", data=names, dtype=h5py.string_dtype(), chunks=True)
        file.create_dataset("unwritten", (9,), h5py.string_dtype())[3] = "a"
    with h5py.File(tmp_path / "a.h5") as file:
        assert as_list(stored_strings.in_hdf5(file["names"])) == names
        assert stored_strings.in_hdf5(file["chunked"]) is None
        assert stored_strings.in_hdf5(file["unwritten"]) is None


def test_damaged_hdf5_strings_never_lie_outside_what_was_read(tmp_path):
    path, rng, refused = tmp_path / "a.h5", np.random.default_rng(0), 0
    with h5py.File(path, "w") as file:
        first = file.create_dataset(
            "a", data=NAMES[4:40], dtype=h5py.string_dtype()
        ).id.get_offset()
    clean = path.read_bytes()
    places = np.r_[first : first + 36 * 16, clean.index(b"GCOL") + np.arange(900)]
    for at in rng.choice(places, 300).tolist():
        path.write_bytes(clean[:at] + bytes([clean[at] ^ 1 << rng.integers(8)]) + clean[at + 1 :])
        with h5py.File(path) as file:
            parts = stored_strings.in_hdf5(file["a"])
        refused += parts is None
        for data, starts, lengths in parts or ():
            assert starts.min() >= 0
            assert (starts + lengths).max() <= len(data)
    assert refused > 100


@pytest.mark.parametrize("layout", [{"chunks": (999,)}, {"chunks": (700,), "shards": (2100,)}])
def test_zarr_strings_are_found_in_chunks_and_shards(tmp_path, layout):
    assert as_list(stored_strings.in_zarr(text_in_zarr(tmp_path, NAMES, **layout))) == NAMES


def test_names_that_gpukit_wrote_are_found_unless_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("gpukit.io.writing.large.LEAST", 4)
    gk.open(cells(NAMES)).write(tmp_path / "a.gpukit")
    stored, chunk = (
        zarr.open_array(tmp_path / "a.gpukit/obs/_index"),
        tmp_path / "a.gpukit/obs/_index/c/0",
    )
    assert as_list(stored_strings.in_zarr(stored)) == NAMES
    for size in (-1, 20, 3):
        chunk.write_bytes(chunk.read_bytes()[:size])
        assert stored_strings.in_zarr(stored) is None


def test_subsets_and_writing_make_no_hash_table_of_the_names(tmp_path, monkeypatch):
    ds = gk.open(gk.simulate(300, 200)).run(min_genes=1, umap=False)
    looked_in, contains = [], pd.Index.__contains__
    monkeypatch.setattr(
        pd.Index,
        "__contains__",
        lambda self, key: looked_in.append(len(self)) or contains(self, key),
    )
    ds[ds.obs["leiden"] != "0"]
    ds.write(tmp_path / "a.gpukit")
    assert len(ds) not in looked_in


def test_unwritten_short_and_damaged_zarr_chunks_are_left_to_zarr(tmp_path):
    stored = text_in_zarr(tmp_path, NAMES[4:24], chunks=(10,))
    chunk = tmp_path / "c/1"
    clean = zstd.decompress(chunk.read_bytes())
    for data in (clean[:-1], clean[:50], b"\x09" + clean[1:], clean[:7] + b"\xff" + clean[8:]):
        chunk.write_bytes(zstd.compress(data))
        assert stored_strings.in_zarr(stored) is None
    chunk.write_bytes(b"no zstd")
    assert stored_strings.in_zarr(stored) is None
    chunk.unlink()
    assert stored_strings.in_zarr(stored) is None


@pytest.mark.parametrize("arrow", [False, True])
@pytest.mark.parametrize("data", [b"a\0bc", b"a\xffbc", "aéc".encode()])
def test_zeros_and_broken_characters_are_not_decoded(arrow, data):
    if arrow:
        pytest.importorskip("pyarrow")
    halves = np.frombuffer(data, np.uint8), np.array([0, 2]), np.array([2, 2], np.uint32)
    assert strings.decoded([strings.Located(*halves)], arrow=arrow) is None


def test_repeats_are_found_wherever_they_lie(monkeypatch):
    names = pd.Index(NAMES)
    assert not strings.has_repeats([names[:90], names[90:91], names[91:]])
    assert strings.has_repeats([names[:90], names[80:]])
    assert strings.has_repeats([names[:90].astype(object), names[:88:-1]])
    monkeypatch.setattr(strings, "_hashes", lambda parts: np.arange(sum(map(len, parts))) // 2)
    assert not strings.has_repeats([names[:90], names[90:]])
    assert strings.has_repeats([names[:90], names[80:]])


@pytest.mark.parametrize(
    "names",
    [
        {"a": ["p", "q", "r"], "b": ["s", "t", "p"]},
        {"a": ["p", "q", "p"], "b": ["s", "t", "u"]},
        {"a": ["p", "q", "x-b"], "b-a": ["p", "t", "x"]},
        {"a": [1, 2, 3], "b": ["4", "5", "3"]},
        {"a": ["p", None, "r"], "b": ["s", "t", "p"]},
    ],
)
def test_samples_with_a_repeated_name_get_their_own_as_an_ending(names):
    samples = {sample: cells(it) for sample, it in names.items()}
    ended = [f"{it}-{sample}" for sample, adata in samples.items() for it in adata.obs_names]
    pd.testing.assert_index_equal(gk.open(samples).obs_names, make_index_unique(pd.Index(ended)))


@pytest.mark.parametrize("rows", [np.r_[3:900, 2000:5004:3], np.r_[4000:10:-2]])
def test_rows_taken_side_by_side_are_those_that_pandas_takes(monkeypatch, rows):
    monkeypatch.setattr(columns, "_LEAST_THREADED_ROWS", 100)
    monkeypatch.setattr(columns, "thread_count", lambda: 5)
    numbers = np.arange(len(NAMES))
    kinds = {"text": NAMES, "number": numbers, "kind": pd.Categorical(numbers % 7)}
    frame = pd.DataFrame(kinds, pd.Index(NAMES, name="barcode"))
    pd.testing.assert_frame_equal(columns.take_rows(frame, rows), frame.take(rows))


@pytest.mark.filterwarnings("error::gpukit.GpukitWarning")
def test_samples_that_were_only_packed_join_without_a_warning(tmp_path):
    gk.open(cells(["p", "q", "r"])).write(path := tmp_path / "a.gpukit")
    assert list(gk.open({"a": path, "b": path}).obs_names[2:4]) == ["r-a", "p-b"]
