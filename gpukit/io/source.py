"""What every reader gives: annotations, and a matrix that is read a few rows at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence
    from pathlib import Path

    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

    from gpukit.io.arrays.base import Stretches
    from gpukit.io.bpcells.arrays import StoredEntries

    #: Can be pickled, and opens a matrix in another process that has so many bytes of host memory.
    Opener = Callable[[int], "Matrix"]
    #: The arrays of some rows.
    Piece = tuple[NDArray[Any], ...]


class Matrix(ABC):
    """Cells by genes, seen as compressed rows whatever the storage."""

    shape: tuple[int, int]
    #: Whether the values are in this process's memory already, so that reading again is cheap.
    in_memory: bool = False
    #: The least number of entries worth one `read`, where storage decodes in large chunks.
    grain: int = 0
    #: Host bytes that a `read` holds for each entry it returns, decoding included.
    read_bytes_per_entry: float = 0
    #: Host bytes that the reader keeps, such as a converted copy, or needs while it makes one.
    held_bytes: int = 0
    #: What an entry takes in files that a GPU can decode; 0 where it cannot. See `stored`.
    stored_entry_bytes: float = 0
    #: Sentences for the plan, about costs of reading that its numbers do not show.
    notes: tuple[str, ...] = ()
    #: Opens all of it again, if it is in a file.
    reopen: Opener | None = None
    #: The files that stand for it.
    files: tuple[Path, ...] = ()

    @abstractmethod
    def offsets(self) -> NDArray[np.int64]:
        """Return where each row starts, and the last one ends: checked, from 0, never decreasing.

        Storage without row offsets counts them at the first call. The result is kept.
        """

    @abstractmethod
    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the gene indices and values of rows `start:stop`, as many as `offsets` says.

        Both are contiguous and in native byte order. They are as stored: unchecked, maybe
        unsorted, with repeats and zeros. The caller never writes to them, and is done with them
        before its thread reads again, so they may be views of a reused buffer. Many threads call
        this at once.
        """

    def stored(self, start: int, stop: int) -> list[StoredEntries]:
        """Return where these rows' entries lie, in their order, if it has `stored_entry_bytes`."""
        return []

    def stretches(self, start: int, stop: int) -> tuple[Stretches, Stretches] | None:
        """Return where the two arrays that `read` would give lie, if files hold their bytes."""
        return None

    def estimate_entries(self) -> int:
        """Return the number of entries without a pass over the data, erring upward."""
        return int(self.offsets()[-1])

    def sample_values(self) -> NDArray[Any]:
        """Return the values of a few rows spread over the matrix, without a pass over the data."""
        import numpy as np

        rows = np.unique(np.linspace(0, self.shape[0] - 1, 8, dtype=np.int64))
        return np.concatenate([self.read(row, row + 1)[1].copy() for row in rows.tolist()])

    def release_buffers(self) -> None:  # noqa: B027
        """Free what threads keep from one `read` to the next. Reading again is still allowed."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise `InputError` if a quick look shows that the storage changed since it was opened."""

    @cached_property
    def fingerprint(self) -> str:
        """The shape, the files' sizes and times, and a digest of the sample."""
        from gpukit.io.matrices.window import fingerprint

        return fingerprint(self.shape, self.sample_values(), self.files)

    def opener(self, start: int, stop: int) -> Opener | None:
        """Return the way to these rows for another process; None if it must be sent `pieces`."""
        from gpukit.io.matrices.window import reopened_rows

        return self.reopen and partial(reopened_rows, self.reopen, self.fingerprint, start, stop)

    def window(self, start: int, stop: int) -> Matrix:
        """Return these rows as a matrix."""
        from gpukit.io.matrices.window import RowWindow

        return RowWindow(self, start, stop)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[range, Piece]]:
        """Yield these rows in pieces that can be pickled."""
        from gpukit.io.matrices.carried import csr_pieces

        return csr_pieces(self, start, stop)

    def joiner(self, label: str) -> Callable[[Sequence[Piece]], Matrix]:
        """Return what makes a matrix of such pieces in another process."""
        from gpukit.io.matrices.carried import carried_matrix

        return partial(carried_matrix, label, self.shape[1])


@dataclass(frozen=True)
class Source:
    """An opened input. Its annotations are gpukit's own copies."""

    matrix: Matrix
    obs: pd.DataFrame
    var: pd.DataFrame
    #: What to call the input in messages: a file's path, or "the AnnData".
    label: str
    #: The first argument of a `gk.open` call that opens it again, as plain Python values with
    #: absolute paths. None when it has no path.
    location: Any = None
    #: The keyword arguments of that call that differ from their defaults.
    options: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    varm: dict[str, Any] = field(default_factory=dict)
    obsp: dict[str, Any] = field(default_factory=dict)
    varp: dict[str, Any] = field(default_factory=dict)
    uns: dict[str, Any] = field(default_factory=dict)
    #: Openers of the input's other matrices over the same cells and genes: "X", and layers by name.
    matrices: Mapping[str, Callable[[], Matrix]] = field(default_factory=dict)
    #: The opener of the input's `raw`, unless that is `matrix`. Its genes may be others.
    #: Of joined samples it is the first one's, which serves to tell what kind of values they are.
    raw: Callable[[], Matrix] | None = None
    #: Every file or folder that is read from.
    paths: tuple[Path, ...] = ()
