"""Any BPCells matrix opens, a damaged one is refused, and gpukit writes the same bytes."""

import itertools
import shutil

import numpy as np
import pytest
from bpcells_reference import files_in, files_of, numbers, packed_run, write_folder
from builders import annotate, from_rows, to_pca
from comparisons import assert_identical, contents
from writing_support import assert_same, save

import gpukit as gk
from gpukit import bitpacking
from gpukit.backends.cpu.backend import CpuBackend
from gpukit.io.bpcells import arrays

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture(scope="module")
def counts(small):
    return annotate(small.X[:40, :150])


def read_counts(source, **options):
    return gk.open(source, **options).to_anndata().layers["counts"]


@pytest.mark.parametrize("differences", [False, True])
def test_every_bit_width_is_packed_as_specified(differences):
    rng = np.random.default_rng(0)
    runs = [1 + rng.integers(2**width, size=128) for width in range(33)]
    values = np.concatenate([*runs, [0, 2**32 - 1, 7]]).astype(np.uint32)
    packed = bitpacking.pack(values, differences=differences)
    expected = [packed_run(values[at : at + 128], differences) for at in range(0, len(values), 128)]
    assert packed.words.tolist() == [word for run in expected for word in run]
    found = bitpacking.unpack(packed, np.empty(35 * 128, np.uint32))
    np.testing.assert_array_equal(found[: len(values)], values)


def test_every_form_opens(counts, tmp_path):
    forms = itertools.product(("col", "row"), (True, False), ("uint", "float", "double"), (1, 2))
    for number, (order, packed, kind, version) in enumerate(forms):
        matrix = counts.X.astype("f8") * {"uint": 70_001, "float": 0.25, "double": 0.1}[kind]
        files = files_of(annotate(matrix), order=order, packed=packed, kind=kind, version=version)
        assert_same(read_counts(write_folder(tmp_path / str(number), files)), matrix)


def test_results_are_those_from_an_h5ad(backend, small, tmp_path):
    plain = annotate(small.X)
    expected = contents(to_pca(save(plain, tmp_path / "counts.h5ad")).adata)
    for order in ("col", "row"):
        folder = write_folder(tmp_path / order, files_of(plain, order=order))
        assert_identical(contents(to_pca(folder).adata), expected)


@pytest.mark.parametrize("name", ["chr21_by_cell", "chr21_by_gene"])
def test_folders_from_bpcells_agree_with_their_origin(data_file, tmp_path, name):
    ds = gk.open(data_file(f"formats/bpcells/{name}"))
    origin = gk.open(data_file("formats/10x_h5/v3_chr21.h5"))
    assert_same(ds.to_anndata().X, origin.to_anndata().X)
    assert list(ds.obs_names) == list(origin.obs_names)
    ds.write(tmp_path / "out.gpukit")
    expected = files_in(data_file("formats/bpcells/chr21_by_cell"))
    assert files_in(tmp_path / "out.gpukit" / "counts") == expected


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([[0, 0], [0, 0]], "uint"),
        (np.ones((2, 128)), "uint"),
        ([[2**32 - 1, 0, 5]], "uint"),
        ([[2**32, 0, 5]], "float"),
        ([[0.5, 0], [0, 0], [1, -2]], "float"),
        ([[0.1, 3]], "double"),
    ],
)
def test_unusual_matrices_are_written_as_specified(tmp_path, rows, kind):
    adata = from_rows(rows, np.float64)
    gk.open(adata).write(path := tmp_path / "out.gpukit")
    assert files_in(path / "counts") == files_of(adata, kind=kind)
    assert_same(read_counts(path), adata.X)


def test_offsets_that_wrap_are_written_and_read_in_pieces(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "WRAP", 512)
    with gk.settings.override(chunk_size=37, host_budget="12MB"):
        gk.open(simulated).write(path := tmp_path / "out.gpukit")
    assert files_in(path / "counts") == files_of(simulated, wrap=512)
    with gk.settings.override(chunk_size=53):
        assert_same(read_counts(path), simulated.X)


@pytest.mark.parametrize(("scale", "kind"), [(1, "uint"), (0.5, "float"), (0.1, "double")])
def test_any_cells_and_genes_are_written_as_specified(backend, small, tmp_path, scale, kind):
    adata, rng = annotate(small.X.astype("f8") * scale), np.random.default_rng(0)
    adata.X.data[::7] = 0
    cells, genes = (np.flatnonzero(rng.random(it) < 0.7) for it in adata.shape)
    for number, kept in enumerate([(cells, genes), (cells[::-1], genes), (cells, genes[::-1])]):
        with gk.settings.override(chunk_size=23):
            gk.open(adata)[kept].write(path := tmp_path / f"{number}.gpukit")
        expected = adata[kept[0]][:, kept[1]].copy()
        expected.X.eliminate_zeros()
        expected.X.sort_indices()
        assert files_in(path / "counts") == files_of(expected, kind=kind)


@pytest.mark.parametrize("differences", [False, True])
def test_threads_pack_as_one_does(monkeypatch, differences):
    monkeypatch.setattr("gpukit.backends.cpu.backend.thread_count", lambda: 3)
    values = np.random.default_rng(0).geometric(0.01, 700_001).astype(np.uint32)
    found = CpuBackend().pack_runs(values, differences=differences)
    for one, other in zip(found, bitpacking.pack(values, differences=differences), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def test_a_run_across_two_to_the_32_words_is_read(tmp_path):
    values = np.arange(1, 129)
    words = packed_run(values, differences=False)
    files = {"val_idx": numbers([0, 2**32 - 8, 20]), "val_idx_offsets": numbers([0, 2, 3], "u8")}
    with (write_folder(tmp_path, files) / "val_data").open("wb") as file:
        file.write(numbers([]))
        file.seek(8 + 4 * (2**32 - 8))  # A hole, which takes no room.
        file.write(numbers(words)[8:])
    try:
        stored = arrays.PackedArray(tmp_path / "val", 256, None, wraps=True)
        assert stored.runs(128, 256).words.tolist() == words
        assert stored.read(130, 256).tolist() == values[2:].tolist()
    finally:
        (tmp_path / "val_data").unlink()


def test_names_may_be_empty_absent_or_saved_on_windows(counts, tmp_path):
    path = write_folder(tmp_path, files_of(counts, names=False))
    (path / "row_names").unlink()
    assert list(gk.open(path).obs_names[:2]) == list(gk.open(path).var_names[:2]) == ["0", "1"]
    (path / "row_names").write_bytes("\r\n".join([*counts.var_names, "", ""]).encode("utf-8-sig"))
    assert list(gk.open(path).var_names) == list(counts.var_names)


def test_cells_in_rows_are_told_by_their_names(counts, tmp_path):
    turned = counts.T.copy()
    turned.var_names = [f"AAACCCAAGGAGAGTA-{number}" for number in range(counts.n_obs)]
    assert_same(read_counts(write_folder(tmp_path, files_of(turned, order="row"))), counts.X)
    write_folder(tmp_path, files_of(turned, order="row", names=False))
    assert_same(read_counts(tmp_path, genes_in="columns"), counts.X)


@pytest.mark.parametrize("form", [{}, {"order": "row"}, {"packed": False, "kind": "float"}])
def test_a_missing_or_short_file_is_named(counts, tmp_path, form):
    files = files_of(counts, **form)
    for name, data in files.items():
        for length in (None, 0, 2, len(data) // 2, len(data) - 8):
            if (name.endswith("names") and not length) or not (length or 0) < len(data) - 1:
                continue
            write_folder(tmp_path, files | {name: data[: max(length or 0, 0)]})
            if length is None:
                (tmp_path / name).unlink()
            with pytest.raises(gk.InputError, match=name):
                read_counts(tmp_path)


def test_a_file_that_changes_while_it_is_open_is_named(counts, tmp_path):
    ds = gk.open(write_folder(tmp_path, files_of(counts)))
    (tmp_path / "val_data").write_bytes(b"")
    with pytest.raises(gk.InputError, match="val_data was changed"):
        ds.calculate_qc_metrics()


def test_fragments_are_refused(counts, tmp_path):
    write_folder(tmp_path, files_of(counts) | {"version": b"packed-fragments-v2\n"})
    with pytest.raises(gk.InputError, match="packed-fragments-v2.*matrices"):
        gk.open(tmp_path)


def test_random_damage_is_refused_or_read_within_bounds(counts, tmp_path):
    rng, refused = np.random.default_rng(0), 0
    forms = [files_of(counts, **it) for it in ({}, {"order": "row"}, {"packed": False})]
    for trial in range(240):
        files = forms[trial % 3]
        name = rng.choice([it for it in files if not it.endswith("names")])
        data = bytearray(files[name])
        for at in rng.integers(len(data), size=rng.choice([1, 1, 8])):
            data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.integers(8)])
        path = write_folder(tmp_path / "damaged", files | {name: data})
        try:
            matrix = read_counts(path)
        except gk.InputError as error:
            refused += str(path) in str(error) or pytest.fail(str(error))
        else:  # The format has no checksums, so other counts may be sound ones.
            matrix.check_format(full_check=True)
            assert matrix.shape == counts.shape
        shutil.rmtree(path)
    assert refused > 120
