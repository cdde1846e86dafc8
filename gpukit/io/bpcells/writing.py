"""A matrix written as BPCells writes it, from stretches of its entries in any order."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukit.bitpacking import RUN, Runs
from gpukit.io import strings
from gpukit.io.bpcells import arrays
from gpukit.io.bpcells.matrix import VALUE_TYPES
from gpukit.io.bpcells.pages import PagedFile
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path

    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.io.bpcells.checksums import Summary

_LINE_ENDS = str.maketrans("\r\n", "  ")


class Stretch(NamedTuple):
    """Part of the array "index" or "val", from the start of a run. Floats are not packed."""

    stem: str
    first_entry: int
    first_word: int
    data: Runs | NDArray[np.floating]


class BpcellsWriter:
    """Writes genes as rows and cells as columns, packed. `dtype` is uint32, float32 or float64.

    One writer calls `create`, and in the end `finish`, once it has merged any others.
    """

    def __init__(self, folder: Path, dtype: np.dtype[Any]) -> None:
        self.folder, self.dtype = folder, dtype
        self._kind = next(name for name, it in VALUE_TYPES.items() if it == dtype)
        packed = ("index", "val") if self._kind == "uint" else ("index",)
        #: For each packed array, the first offset after each time that they wrap.
        self._wraps: dict[str, list[int]] = {stem: [] for stem in packed}
        self._types = {"shape": "<u4", "idxptr": "<u8", "index_starts": "<u4"}
        self._types |= {} if "val" in packed else {"val": dtype.str}
        for stem in packed:
            self._types |= {f"{stem}_data": "<u4", f"{stem}_idx": "<u4"}
            self._types[f"{stem}_idx_offsets"] = "<u8"
        self._files = {name: PagedFile(folder / name) for name in self._types}

    def create(self) -> None:
        """Begin the folder, or begin it again."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        (self.folder / "version").write_bytes(f"packed-{self._kind}-matrix-v2\n".encode())
        (self.folder / "storage_order").write_bytes(b"col\n")
        for name, file in self._files.items():
            file.path.touch()
            file.take(0, np.frombuffer(arrays.HEADERS[self._types[name]], np.uint8))

    def write(self, stretches: Iterable[Stretch]) -> None:
        """Write each to its place."""
        numbers: list[tuple[str, int, NDArray[Any]]] = []
        for stem, entry, word, data in stretches:
            if not isinstance(data, Runs):
                numbers.append((stem, entry, data))
                continue
            run, ends = entry // RUN, word + data.bounds[1:].astype(np.int64)
            turns = np.arange(word // arrays.WRAP, ends[-1] // arrays.WRAP) + 1
            self._wraps[stem] += (run + 1 + ends.searchsorted(turns * arrays.WRAP)).tolist()
            numbers.append((f"{stem}_data", word, data.words))
            numbers.append((f"{stem}_idx", run + 1, ends % arrays.WRAP))
            numbers += [("index_starts", run, data.firsts)] if stem == "index" else []
        self._write(numbers)

    def merge(self, other: BpcellsWriter) -> None:
        """Take over the work of another process."""
        for name, file in self._files.items():
            file.merge(other._files[name])
        for stem, wraps in self._wraps.items():
            wraps.extend(other._wraps[stem])

    def finish(
        self, offsets: NDArray[np.int64], n_vars: int, words: Mapping[str, int]
    ) -> dict[str, Summary]:
        """Write what is left, given the words of each packed array. Return the files' sums."""
        entries = int(offsets[-1])
        runs = -(-entries // RUN)
        rest = {"shape": np.array([n_vars, len(offsets) - 1]), "idxptr": offsets}
        sizes = {"index_starts": runs, "val": entries}
        for stem, wraps in self._wraps.items():
            rest[f"{stem}_idx"] = np.zeros(1)
            rest[f"{stem}_idx_offsets"] = np.array([0, *sorted(wraps), runs + 1])
            sizes |= {f"{stem}_data": words[stem], f"{stem}_idx": runs + 1}
        self._write([(name, 0, it) for name, it in rest.items()])
        sizes = {name: len(it) for name, it in rest.items()} | sizes
        return {name: it.finish(self._byte(name, sizes[name])) for name, it in self._files.items()}

    def _byte(self, name: str, number: int) -> int:
        return arrays.HEADER_BYTES + number * np.dtype(self._types[name]).itemsize

    def _write(self, numbers: Iterable[tuple[str, int, NDArray[Any]]]) -> None:
        pages = []
        for name, first, array in numbers:
            file, data = self._files[name], np.ascontiguousarray(array, self._types[name])
            pages += [(file, it) for it in file.take(self._byte(name, first), data.view(np.uint8))]
        map_threads(lambda it: it[0].write(*it[1]), pages, "write")


def write_names(folder: Path, cells: pd.Index, genes: pd.Index) -> None:
    """Write a name a line."""
    for file, index in (("col_names", cells), ("row_names", genes)):
        if (plain := strings.plain_in_arrow(index)) is not None:
            (folder / file).write_bytes(strings.as_lines(plain).data)
            continue
        names = index.tolist()
        try:
            text = "\n".join(names)
        except TypeError:
            text = "\n".join(map(str, names))
        if "\r" in text or text.count("\n") >= len(names):
            text = "\n".join(str(name).translate(_LINE_ENDS) for name in names)
        (folder / file).write_bytes(f"{text}\n".encode(errors="replace"))
