"""The matrices of a written file, streamed within the budget."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.backends.selection import current_backend
from gpukit.dataset.transition import workload
from gpukit.engine import extraction
from gpukit.engine.budget import Footprint
from gpukit.engine.copying import in_order, stored_pieces
from gpukit.engine.session import current_budget, execute
from gpukit.engine.sums import cell_totals
from gpukit.engine.values import Values
from gpukit.errors import warn
from gpukit.io.writing.csr import CsrWriter
from gpukit.io.writing.digests import written_digest
from gpukit.steps.contents import recognise
from gpukit.steps.scratch import summing

if TYPE_CHECKING:
    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.pipeline import Counts
    from gpukit.engine.store import Store
    from gpukit.io.source import Matrix
    from gpukit.io.writing.output import Output

# For each entry of a piece: two pieces under way, their transform, and chunks being compressed.
_PIECE_BYTES = 96
# For each entry of a batch of reordered cells: twice an index and a float64.
_BATCH_BYTES = 24
# For each entry read of a layer: its copies by cell and by gene, and the one being written.
_CUTTING_BYTES = 40


class MatrixWriting:
    """Writes `X`, the counts and the source's other layers."""

    def __init__(self, store: Store, now: Annotations, output: Output) -> None:
        self._store, self._now, self._output = store, now, output
        self._cells, self._genes = now.state.kept.obs, now.state.kept.var
        self._held = now.nbytes()
        self._layers = {name: it for name, it in store.source.matrices.items() if name != "X"}
        spare = max(current_budget(None, self._held).host - self._held, 0)
        self._piece = 2 ** min(max((spare // 8 // _PIECE_BYTES).bit_length() - 1, 12), 20)
        batch = min(spare // 4 // _BATCH_BYTES, store.size.entries, 2**30)
        self._batch = 0 if self._cells.is_sorted else max(batch, self._piece)

    def run(self) -> tuple[str, dict[str, str]]:
        """Return the place of the matrix that was opened, and the digests of that and of `X`."""
        store, output = self._store, self._output
        place, _ = execute("write", store, self._footprint, self._held, self._write_opened)
        for name, opener in self._layers.items():
            target = f"layers/{name}"
            if target == place:
                target = self._free_place(f"source_{name}")
                warn(f"The source's layer {name!r} was not the one opened. It is now {target}.")
            self._copy_layer(opener(), f"Layer {name!r} of {store.source.label}", target)
        return place, output.do(
            lambda: {it: written_digest(output.root[it]) for it in {"X", place}}
        )

    def _footprint(self, backend: str) -> Footprint:
        store = self._store
        work = workload(store, self._now, backend)
        need = summing(work, a_cell=60, a_gene=8, host_a_cell=80, kept_a_cell=0)
        fetched = 0
        if backend != "cpu":
            budget = current_budget(current_backend()[1], self._held)
            fetched = store.size.block_bytes(store.next_chunk_size(backend, budget))
        return replace(need, host=need.host + fetched + self._buffers(work.entries))

    def _buffers(self, entries: int) -> int:
        piece = max(self._piece, self._genes.extent)  # A row is never cut.
        return _PIECE_BYTES * min(piece, entries) + _BATCH_BYTES * self._batch

    def _write_opened(self, counts: Counts) -> str:
        cells, genes, values = self._cells, self._genes, self._now.state.values
        lengths = cell_totals(counts, genes).detected
        place, entries = self._place_of_opened(), int(cells.take(lengths).sum())
        stored = self._writer(place, extraction.count_dtype(counts), entries)
        x = None if place == "X" else self._writer("X", np.dtype(np.float32), entries)

        def append(part: Any, transformed: Any) -> None:
            stored.append(part)
            if x is not None:
                x.append(transformed)

        read = partial(extraction.count_pieces, counts, genes=genes, most_entries=self._piece)
        for rows, part in in_order(read, cells, lengths, self._piece, self._batch):
            transformed = part if values == Values() else extraction.transformed(part, rows, values)
            self._output.start(append, part, transformed)
        for writer in filter(None, (stored, x)):
            self._output.do(writer.finish)
        return place

    def _place_of_opened(self) -> str:
        """Keep the name "counts" from values that plainly are none."""
        assert self._store.values is not None
        if recognise(self._store.source, self._store.values) in ("counts", "fractional"):
            return "layers/counts"
        return "X" if self._now.state.values == Values() else self._free_place("source_X")

    def _free_place(self, name: str) -> str:
        while name in self._layers:
            name += "_"
        return f"layers/{name}"

    def _copy_layer(self, matrix: Matrix, label: str, place: str) -> None:
        cells, piece = self._cells, max(self._piece, matrix.grain)
        entries = matrix.estimate_entries()
        reading = int(min(piece, entries) * (matrix.read_bytes_per_entry + _CUTTING_BYTES))
        host = matrix.held_bytes + reading + self._buffers(entries) + 48 * cells.extent

        def copy(_: Counts) -> None:
            lengths, writer = np.diff(matrix.offsets()), None
            read = partial(stored_pieces, matrix, label, self._genes, piece)
            for _rows, part in in_order(read, cells, lengths, piece, self._batch):
                writer = writer or self._writer(place, part.dtype, int(cells.take(lengths).sum()))
                self._output.start(writer.append, part)
            assert writer is not None
            self._output.do(writer.finish)

        try:
            need = Footprint(host=host, reads_counts=False)
            execute("write", self._store, lambda _: need, self._held, copy)
        finally:
            matrix.release_buffers()

    def _writer(self, place: str, dtype: np.dtype[Any], most_entries: int) -> CsrWriter:
        output, shape = self._output, (len(self._cells), len(self._genes))
        writer: CsrWriter = output.do(
            CsrWriter, output.root, place, shape, dtype, most_entries, self._piece
        )
        return writer
