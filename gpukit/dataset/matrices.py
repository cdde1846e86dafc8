"""The matrices of a written file, streamed within the budget."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpukit.backends.selection import current_backend
from gpukit.dataset.packed_counts import new_writer, write_sorted_counts
from gpukit.dataset.running import run_task
from gpukit.engine import extraction
from gpukit.engine.budget import Footprint
from gpukit.engine.cluster.attach import attached
from gpukit.engine.copying import in_order, stored_pieces, values_of
from gpukit.engine.encoding import write_pieces
from gpukit.engine.session import current_budget
from gpukit.engine.sums import cell_totals
from gpukit.engine.task import Task
from gpukit.engine.values import Values
from gpukit.errors import warn
from gpukit.io.writing.chunks import Chunking
from gpukit.io.writing.csr import CsrWriter
from gpukit.io.writing.digests import written_digest
from gpukit.io.writing.elements import name_layers
from gpukit.steps.base import StepContext
from gpukit.steps.contents import matrix_name, recognise, where_counts_are
from gpukit.steps.footprints import plus, summing
from gpukit.threads import map_threads, thread_count

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.packed import PackedFolder
    from gpukit.engine.budget import Spread
    from gpukit.engine.copying import Piece
    from gpukit.engine.store import Store
    from gpukit.engine.task import Workload
    from gpukit.io.source import Matrix
    from gpukit.io.writing.output import Output

_log = logging.getLogger("gpukit")
# For each entry of a piece: two pieces under way, their transform, and chunks being compressed.
_PIECE_BYTES = 96
# For each entry of a batch of reordered cells: twice an index and a float64.
_BATCH_BYTES = 24
# For each entry read of a layer: its copies by cell and by gene, and the one being written.
_CUTTING_BYTES = 40


def write_matrices(
    store: Store,
    now: Annotations,
    output: Output,
    compression: str | None,
    packed: PackedFolder | None,
) -> tuple[str, dict[str, str]]:
    """Write `X`, the counts and the source's other layers. A packed folder's `X` is its counts.

    Return the place of the matrix that was opened, and the digests of that and of `X`.
    """
    if packed and packed.keeps_counts:
        output.do(packed.link_counts)
        _stored_names(output, _layers(store))
        return "X", {"X": output.do(packed.finish_counts)}
    held = now.nbytes()
    spare = max(current_budget(None, held).host - held, 0)
    entries = spare // 8 // _PIECE_BYTES
    piece = 2 ** min(max(entries.bit_length() - 1, 12), 19)
    chunking = Chunking(piece, min(max(entries // piece, 1), 2 * thread_count()), compression)
    batch = min(spare // 4 // _BATCH_BYTES, store.size.entries, 2**30)
    sizes = output, chunking, 0 if now.state.kept.obs.is_sorted else max(batch, piece)
    if packed and now.state.kept.obs.is_sorted and now.state.kept.var.is_sorted:
        packed.write_counts(partial(write_sorted_counts, store, now))
    else:
        if packed and attached():
            _log.warning("This process writes the counts, as the cells or genes were reordered.")
        run_task(store, now, _WriteOpened(*sizes, store, held, packed))
    place = _place(store, now.state.values)
    if packed and place != "layers/counts":
        _log.warning(
            "The folder's counts will be %s, which does not seem to hold counts. %s",
            *(matrix_name(store.source), where_counts_are(store.source)),
        )
    names = {name: name for name in _layers(store)}
    if (taken := place.removeprefix("layers/")) in names:
        names[taken] = _free_name(store, f"source_{taken}")
        warn(
            f"The source's layer {taken!r} was not the one opened. It is now layers/{names[taken]}."
        )
    stored = _stored_names(output, [taken, *names.values()])
    for name, opener in _layers(store).items():
        target, label = f"layers/{stored[names[name]]}", f"Layer {name!r} of {store.source.label}"
        matrix = opener()
        try:
            run_task(store, now, _CopyLayer(*sizes, matrix, label, target))
        finally:
            matrix.release_buffers()
    if packed:
        return "X", {"X": output.do(packed.finish_counts)}
    return place, output.do(lambda: {it: written_digest(output.root[it]) for it in {"X", place}})


@dataclass
class _WriteMatrix(Task[StepContext, None]):
    name: ClassVar[str] = "write"
    runs_on: ClassVar[Spread] = "driver"
    output: Output
    #: A piece has as many entries as a chunk.
    chunking: Chunking
    #: The entries of a batch of reordered cells.
    batch: int

    def buffer_bytes(self, work: Workload, entries: int) -> int:
        piece = max(self.chunking.length, work.n_vars)  # A row is never cut.
        return (
            _PIECE_BYTES * min(piece * self.chunking.at_once, entries) + _BATCH_BYTES * self.batch
        )

    def writer(
        self, context: StepContext, dtypes: dict[str, np.dtype[Any]], most_entries: int
    ) -> CsrWriter:
        output, shape = self.output, (len(context.cells), len(context.genes))
        writer: CsrWriter = output.do(
            CsrWriter, output.root, dtypes, shape, most_entries, self.chunking
        )
        return writer


@dataclass
class _WriteOpened(_WriteMatrix):
    store: Store
    held: int
    packed: PackedFolder | None

    def footprint(self, work: Workload) -> Footprint:
        need = summing(work, a_cell=60, a_gene=8, host_a_cell=80, kept_a_cell=0)
        fetched = 0
        if work.backend != "cpu":
            budget = current_budget(current_backend()[1], self.held)
            fetched = self.store.size.block_bytes(self.store.next_chunk_size(work.backend, budget))
        return plus(need, work, host=fetched + self.buffer_bytes(work, work.entries))

    def run(self, context: StepContext) -> None:
        counts, output = context.local_counts, self.output
        cells, genes, values = context.cells, context.genes, context.values
        lengths = cell_totals(counts, genes).detected
        piece, at_once, _ = self.chunking
        read = partial(
            extraction.count_pieces, counts, genes=genes, most_entries=piece, at_once=at_once
        )
        pieces = in_order(read, cells, lengths, piece, self.batch)
        if self.packed:
            rows = (part for _, part in pieces), cells.take(lengths), len(genes)
            self.packed.write_counts(lambda it: write_pieces(*rows, new_writer(context, it)))
            return
        dtypes = {_place(self.store, values): extraction.count_dtype(counts)}
        dtypes.setdefault("X", np.dtype(np.float32))
        writer = self.writer(context, dtypes, int(cells.take(lengths).sum()))

        def append(pieces: list[Piece]) -> None:
            parts = [part for _, part in pieces]
            if len(dtypes) == 1:
                writer.append(parts)
            else:
                writer.append(
                    parts, map_threads(lambda it: values_of(*it, values), pieces, "write")
                )

        while some := list(islice(pieces, at_once)):
            output.start(append, some)
        output.do(writer.finish)


@dataclass
class _CopyLayer(_WriteMatrix):
    matrix: Matrix
    label: str
    place: str

    def footprint(self, work: Workload) -> Footprint:
        matrix, entries = self.matrix, self.matrix.estimate_entries()
        piece = min(max(self.chunking.length, matrix.grain), entries)
        reading = int(piece * (matrix.read_bytes_per_entry + _CUTTING_BYTES))
        host = matrix.held_bytes + reading + self.buffer_bytes(work, entries) + 48 * work.n_obs
        return Footprint(host=host, reads_counts=False)

    def run(self, context: StepContext) -> None:
        cells, piece = context.cells, max(self.chunking.length, self.matrix.grain)
        lengths, writer = np.diff(self.matrix.offsets()), None
        entries = int(cells.take(lengths).sum())
        read = partial(stored_pieces, self.matrix, self.label, context.genes, piece)
        for _rows, part in in_order(read, cells, lengths, piece, self.batch):
            writer = writer or self.writer(context, {self.place: part.dtype}, entries)
            self.output.start(writer.append, [part])
        assert writer is not None
        self.output.do(writer.finish)


def _place(store: Store, values: Values) -> str:
    """Keep the name "counts" from values that plainly are none. A pass must have seen them."""
    assert store.values is not None
    if recognise(store.source, store.values) in ("counts", "fractional"):
        return "layers/counts"
    return "X" if values == Values() else f"layers/{_free_name(store, 'source_X')}"


def _layers(store: Store) -> dict[str, Callable[[], Matrix]]:
    return {name: it for name, it in store.source.matrices.items() if name != "X"}


def _stored_names(output: Output, names: Iterable[str]) -> dict[str, str]:
    """Sorted, so that layers which are kept from an older folder get the same names again."""
    stored: dict[str, str] = output.do(name_layers, output.root, sorted(names, key=str))
    return stored


def _free_name(store: Store, name: str) -> str:
    while name in _layers(store):
        name += "_"
    return name
