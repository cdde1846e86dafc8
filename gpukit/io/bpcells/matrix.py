"""The matrix of a BPCells folder, and the names along its axes."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from gpukit.errors import InputError, warn
from gpukit.io import limits
from gpukit.io.bpcells.arrays import Indices, NumberFile, PackedArray, StoredEntries
from gpukit.io.bpcells.checksums import damaged, file_size
from gpukit.io.faults import reading
from gpukit.io.matrices.base import check_shape
from gpukit.io.matrices.csc import csc_matrix
from gpukit.io.matrices.csr import CsrMatrix
from gpukit.io.matrices.sorting import ConversionBudget
from gpukit.io.text import open_text
from gpukit.io.watch import FileWatch

if TYPE_CHECKING:
    from pathlib import Path

    from gpukit.io.bpcells.checksums import Checksums
    from gpukit.io.request import Request
    from gpukit.io.source import Matrix

VALUE_TYPES = {"uint": "<u4", "float": "<f4", "double": "<f8"}
#: The files that hold the entries, in any of the forms.
ENTRY_FILES = (
    "idxptr",
    "index_starts",
    *(stem + part for stem in ("index", "val") for part in ("", "_data", "_idx", "_idx_offsets")),
)
_VERSION = re.compile(r"(packed|unpacked)-(uint|float|double)-matrix-v([12])")
_LONGEST_NAME = 10_000


class PackedMatrix(CsrMatrix):
    """Cell after cell with packed genes, which a GPU decodes by itself."""

    def __init__(
        self,
        label: str,
        shape: tuple[int, int],
        arrays: tuple[NumberFile, Indices, NumberFile | PackedArray],
        watch: FileWatch,
    ) -> None:
        super().__init__(label, shape, *arrays, watch)
        self._files = arrays[1].stored, arrays[2]
        # Every pass asks for the same blocks, and a GPU would wait for these small reads.
        self._found: dict[tuple[int, int], list[StoredEntries]] = {}
        sizes = (
            it.nbytes if isinstance(it, PackedArray) else it.size * it.dtype.itemsize
            for it in self._files
        )
        self.stored_entry_bytes = sum(sizes) / max(arrays[2].size, 1)

    def stored(self, start: int, stop: int) -> list[StoredEntries]:
        low, high = (int(self.offsets()[at]) for at in (start, stop))
        if low < high and (low, high) not in self._found:
            with reading(self._label, self._watch):
                ranges = (it.ranges(low, high) for it in self._files)
                self._found[low, high] = [StoredEntries(range(low, high), *ranges)]
        return self._found.get((low, high), [])


def read_shape(folder: Path, checksums: Checksums | None = None) -> list[int]:
    """Return the numbers of rows and columns."""
    _read_version(folder)
    shape = NumberFile(folder / "shape", checksums, "<u4").require_size(2, "a shape has")
    return [int(it) for it in shape.read(0, 2)]


def stored_matrix(
    folder: Path, checksums: Checksums | None, request: Request, *, genes_in_rows: bool = True
) -> Matrix:
    """Check that the files fit each other, without reading the entries."""
    label, watch = str(folder), _watch(folder)
    with reading(label):
        packing, kind, version = _read_version(folder)
        shape = read_shape(folder, checksums)
        n_vars, n_obs = shape if genes_in_rows else shape[::-1]
        check_shape(str(folder / "shape"), (n_obs, n_vars))
        if (order := _read_word(folder / "storage_order")) not in ("row", "col"):
            raise damaged(folder / "storage_order", "it says neither row nor col")
        by_cell = (order == "col") == genes_in_rows
        outer, inner = (n_obs, n_vars) if by_cell else (n_vars, n_obs)
        idxptr = NumberFile(folder / "idxptr", checksums, "<u8", "<u4")
        entries = _count_entries(idxptr.require_size(outer + 1, "the shape needs"))

        def array(name: str, dtype: str) -> NumberFile | PackedArray:
            if packing == "packed" and dtype == "<u4":
                wraps = version != "1" or (folder / f"{name}_idx_offsets").exists()
                return PackedArray(folder / name, entries, checksums, wraps=wraps)
            return NumberFile(folder / name, checksums, dtype).require_size(entries, "idxptr says")

        arrays = idxptr, Indices(array("index", "<u4"), inner), array("val", VALUE_TYPES[kind])
    if by_cell and packing == "packed":
        return PackedMatrix(label, (n_obs, n_vars), arrays, watch)
    if by_cell:
        return CsrMatrix(label, (n_obs, n_vars), *arrays, watch)
    return csc_matrix(label, (n_obs, n_vars), arrays, watch, ConversionBudget(request.host_bytes))


def read_names(path: Path, count: int) -> list[str]:
    """Return a name for each row or column, or none."""
    if not path.exists():
        return []
    limits.check_limit(str(path), path.stat().st_size, _LONGEST_NAME * (count + 1), "bytes")
    with open_text(path) as file:
        *names, unfinished = file.read().split("\n")
    if unfinished:
        names.append(unfinished)
    while names and not names[-1] and len(names) != count:
        names.pop()
    if names and len(names) != count:
        raise damaged(path, f"it has {len(names):,} names, and the shape needs {count:,}")
    if unfinished:
        warn(f"{path} does not end its last line, so the name {unfinished!r} may be cut short.")
    return names if any(names) else []


def stamps(folder: Path) -> dict[str, tuple[int, int]]:
    """Return the size and time of each file of entries. A folder that is saved over keeps them."""
    found = {name: (folder / name).stat() for name in ENTRY_FILES if (folder / name).is_file()}
    return {name: (it.st_size, it.st_mtime_ns) for name, it in found.items()}


def _watch(folder: Path) -> FileWatch:
    first = stamps(folder)
    return FileWatch(tuple(folder / it for it in first), partial(_require_stamps, folder, first))


def _require_stamps(folder: Path, first: dict[str, tuple[int, int]]) -> None:
    with reading(str(folder)):
        now = stamps(folder)
    if changed := [name for name in ENTRY_FILES if now.get(name) != first.get(name)]:
        raise InputError(
            f"{folder / changed[0]} was changed, replaced or removed after it was opened. "
            "Open it again."
        )


def _read_version(folder: Path) -> tuple[str, ...]:
    if found := _VERSION.fullmatch(word := _read_word(folder / "version")):
        return found.groups()
    raise InputError(
        f"{folder / 'version'} says {word!r}. gpukit reads BPCells' matrices, of versions 1 and 2."
    )


def _read_word(path: Path) -> str:
    file_size(path, None)
    with open_text(path) as file:
        return file.read(64).strip()


def _count_entries(idxptr: NumberFile) -> int:
    offsets = idxptr.read(0, idxptr.size)
    idxptr.release_buffers()
    if offsets[0] or (offsets[1:] < offsets[:-1]).any():
        raise damaged(idxptr.path, "its offsets do not rise from 0")
    return int(offsets[-1])
