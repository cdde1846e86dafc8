"""The counts as a BPCells matrix, encoded on the backend and written where the blocks are."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.cpu.backend import CpuBackend
from gpukit.bitpacking import RUN
from gpukit.blocks import split_rows
from gpukit.engine.extraction import count_dtype
from gpukit.engine.passes import CLUSTER
from gpukit.engine.pipeline import visit
from gpukit.engine.selection import selected_rows
from gpukit.engine.sums import cell_totals
from gpukit.errors import GpukitError
from gpukit.io.bpcells.writing import BpcellsWriter, Stretch
from gpukit.io.writing.atomic import flush
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from pathlib import Path

    from numpy.typing import NDArray

    from gpukit.backends.protocol import Array, Backend
    from gpukit.engine.passes import Passes
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.selection import Selection
    from gpukit.io.bpcells.checksums import Summary

#: For each entry of a batch, on the backend: a gene, a value of up to 8 bytes, and their packing.
BACKEND_BYTES = 17
#: And on the host: the batch that is being written, the next, and the CPU's copies of that.
HOST_BYTES = 29
_HOST = CpuBackend()


class RunPacker:
    """Packs a matrix's entries from some place on.

    Runs go across cells, and so across shares. The entries before its first whole run stay in
    `head`, and those after its last in `tail`, each as genes and values.
    """

    def __init__(self, dtype: np.dtype[Any], entry: int = 0, words: dict[str, int] | None = None):
        self.first_entry = self.entry = entry
        #: The words before its next run.
        self.words = dict(words or {"index": 0, "val": 0})
        self.head = self.tail = np.empty(0, np.uint32), np.empty(0, dtype)

    def add(self, genes: Array, values: Array, backend: Backend = _HOST) -> list[Stretch]:
        """Take the next entries, and return the runs that they complete."""
        start, first = self.entry, min(-self.entry % RUN, len(genes))
        end, stretches = len(genes) - (len(genes) - first) % RUN, []

        def extended(older: tuple[Any, Any], part: slice) -> tuple[Any, Any]:
            if part.start == part.stop:
                return older
            new = backend.to_host(genes[part]), backend.to_host(values[part])
            return np.concatenate([older[0], new[0]]), np.concatenate([older[1], new[1]])

        if start < self.first_entry + -self.first_entry % RUN:
            self.head = extended(self.head, slice(0, first))
        else:
            self.tail = extended(self.tail, slice(0, first))
        if len(self.tail[0]) == RUN:
            stretches += self._pack_tail(start + first)
        stretches += self._pack(start + first, genes[first:end], values[first:end], backend)
        self.tail, self.entry = extended(self.tail, slice(end, len(genes))), start + len(genes)
        return stretches

    def finish(self) -> list[Stretch]:
        """Return the matrix's last run, if that is not whole."""
        return self._pack_tail(self.entry)

    def skip(self, other: RunPacker) -> None:
        """Pass over the whole runs of another, which counted its words from 0."""
        self.entry += other.entry - other.first_entry - len(other.head[0]) - len(other.tail[0])
        self.words = {stem: it + other.words[stem] for stem, it in self.words.items()}

    def _pack_tail(self, end: int) -> list[Stretch]:
        (genes, values), self.tail = self.tail, (self.tail[0][:0], self.tail[1][:0])
        return self._pack(end - len(genes), genes, values, _HOST)

    def _pack(self, entry: int, genes: Array, values: Array, backend: Backend) -> list[Stretch]:
        stretches = []
        for stem, array in (("index", genes), ("val", values)) if len(genes) else ():
            if array.dtype == np.uint32:
                runs = backend.pack_runs(array, differences=stem == "index")
                stretches.append(Stretch(stem, entry, self.words[stem], runs))
                self.words[stem] += len(runs.words)
            else:
                copy = backend.to_host(array, np.empty(len(array), array.dtype))
                stretches.append(Stretch(stem, entry, 0, copy))
        return stretches


def float_dtype(counts: Passes) -> np.dtype[Any]:
    """Return the float type that holds every count exactly."""
    return np.result_type(*counts.each(_float_dtype))


def write_counts(
    counts: Passes, cells: Selection, genes: Selection, writer: BpcellsWriter, batch: int
) -> dict[str, Summary]:
    """Write cells and genes that are in the source's order, `batch` entries at a time.

    Where a share's words go depends on all before it, so several shares first count theirs. The
    runs and pages that lie across two shares are written here.
    """
    writer.create()
    first_rows = counts.each(_first_row, folder=writer.folder)
    lengths = cell_totals(counts, genes).detected.astype(np.int32)
    offsets = _offsets(cells.view(lengths))
    starts = offsets[cells.positions.searchsorted(first_rows)].tolist()
    places: dict[int, Any] = {row: (it, None) for row, it in zip(first_rows, starts, strict=True)}

    def encode(folder: Path | None) -> list[tuple[RunPacker, BpcellsWriter | None]]:
        common = {"genes": genes, "dtype": writer.dtype, "batch": batch, "places": places}
        flushes = counts.place == CLUSTER
        return counts.each(_encode_share, cells, lengths, folder=folder, flushes=flushes, **common)

    shares, whole = encode(writer.folder if len(places) == 1 else None), RunPacker(writer.dtype)
    for row, (share, _) in zip(first_rows, shares, strict=True):
        writer.write(whole.add(*share.head))
        places[row] = share.first_entry, dict(whole.words)
        whole.skip(share)
        writer.write(whole.add(*share.tail))
    for _, written in shares if len(places) == 1 else encode(writer.folder):
        assert written is not None
        writer.merge(written)
    writer.write(whole.finish())
    return writer.finish(offsets, len(genes), whole.words)


def write_pieces(
    pieces: Iterable[Any], lengths: NDArray[Any], n_vars: int, writer: BpcellsWriter
) -> dict[str, Summary]:
    """Write SciPy's CSR matrices one under another. `lengths` are those of all their rows."""
    writer.create()
    whole = RunPacker(writer.dtype)

    def write(piece: Any) -> None:
        writer.write(whole.add(piece.indices.astype(np.uint32), piece.data.astype(writer.dtype)))

    _write_behind(write, pieces)
    writer.write(whole.finish())
    return writer.finish(_offsets(lengths), n_vars, whole.words)


def _float_dtype(counts: Counts) -> np.dtype[Any]:
    if len(counts.store.receipts) < len(counts.store.spans()):
        visit(counts)
    return count_dtype(counts)


def _first_row(counts: Counts, folder: Path) -> int:
    _require_access(folder)
    return counts.store.first_row


def _require_access(folder: Path) -> None:
    if not os.access(folder / "idxptr", os.W_OK):
        raise GpukitError("The folder cannot be seen or written to from where the counts are.")


def _offsets(lengths: NDArray[Any]) -> NDArray[np.int64]:
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


def _encode_share(
    counts: Counts,
    cells: Selection,
    lengths: NDArray[np.int32],
    *,
    genes: Selection,
    dtype: np.dtype[Any],
    batch: int,
    places: dict[int, tuple[int, dict[str, int] | None]],
    folder: Path | None,
    flushes: bool,
) -> tuple[RunPacker, BpcellsWriter | None]:
    """Without a folder, only count. Run again, it writes the same bytes to the same places."""
    packer = RunPacker(dtype, *places[counts.store.first_row])
    encoded = _encoded(counts, cells, genes, _offsets(cells.view(lengths)), packer, batch)
    if folder is None:
        for _ in encoded:
            pass
        return packer, None
    _require_access(folder)  # This worker may have taken over from a lost one.
    writer = BpcellsWriter(folder, dtype)
    _write_behind(writer.write, encoded)
    if flushes:  # The driver cannot flush what another machine holds.
        map_threads(flush, folder.iterdir(), "flush")
    return packer, writer


def _encoded(
    counts: Counts,
    cells: Selection,
    genes: Selection,
    offsets: NDArray[np.int64],
    packer: RunPacker,
    batch: int,
) -> Iterator[list[Stretch]]:
    backend, done = counts.backend, 0
    size, of_gene = min(max(batch, len(genes)), int(offsets[-1])), backend.asarray(genes.ranks())
    columns, values = (backend.xp.empty(RUN + size, it.dtype) for it in packer.tail)
    for block, rows in selected_rows(counts, cells):
        for span in split_rows(offsets, done, done + len(rows), batch):
            # Whole runs then begin at aligned addresses.
            part = slice(packer.entry % RUN, packer.entry % RUN + span.entries)
            starts = offsets[span.start : span.stop] - offsets[span.start] + part.start
            own, starts = rows[span.start - done : span.stop - done], starts.astype(np.int32)
            backend.kept_entries(block, own, of_gene, backend.asarray(starts), (columns, values))
            yield packer.add(columns[part], values[part], backend)
        done += len(rows)


def _write_behind(write: Callable[[Any], None], batches: Iterable[Any]) -> None:
    """Write each batch while the next is made."""
    with ThreadPoolExecutor(1, "gpukit-write") as thread:
        pending = thread.submit(lambda: None)
        for batch in batches:
            pending.result()
            pending = thread.submit(write, batch)
        pending.result()
