"""The counts and layers of a `.gpukit` folder: written, or kept from the one it replaces."""

from __future__ import annotations

import os
import shutil
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpukit.errors import InputError
from gpukit.io.bpcells import checksums as sums
from gpukit.io.bpcells.matrix import ENTRY_FILES, stored_matrix
from gpukit.io.bpcells.opening import COUNTS, SLOTS, is_study
from gpukit.io.bpcells.writing import write_names
from gpukit.io.request import Request
from gpukit.io.writing.containers import new_anndata
from gpukit.io.writing.digests import matrix_digest
from gpukit.io.writing.target import explaining_failure

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from gpukit.dataset.annotations import Annotations
    from gpukit.engine.store import Store
    from gpukit.io.writing.containers import Opened
    from gpukit.steps.state import Kept

#: What was written of each store: the files' times, by the cells, the genes and the files' sums.
_written: weakref.WeakKeyDictionary[Store, dict[tuple[int, int, int], int]] = (
    weakref.WeakKeyDictionary()
)
_OWN_FILES = (*SLOTS, COUNTS, sums.NAME, "zarr.json")
_OF_FILE_MANAGERS = ("thumbs.db", "desktop.ini")


class PackedFolder:
    """One write of a `.gpukit` folder."""

    def __init__(self, path: Path, store: Store, now: Annotations) -> None:
        self._path, self._store, self._now = path, store, now
        self._known: dict[str, sums.Summary] = {}
        #: Whether the folder at `path` holds these very counts already.
        self.keeps_counts = self._holds_counts()

    @contextmanager
    def create(self, draft: Path) -> Iterator[Opened]:
        """Open the zarr part, and list the checksums once that is closed."""
        self._draft = draft
        with new_anndata(draft, "gpukit") as opened:
            yield opened
        sums.write_checksums(draft, self._known)
        self._listed = _of_matrices(sums.Checksums(draft))

    def remember(self) -> None:
        """Note what was written, once it is in its place: linking and unlinking change a time."""
        with suppress(OSError):
            key = _key(self._now.state.kept, self._listed)
            _written.setdefault(self._store, {})[key] = self._times(self._listed)

    def write_counts(self, write: Callable[[Path], dict[str, sums.Summary]]) -> None:
        """Have the counts written to their folder, and keep the sums of its files."""
        written = write(self._draft / COUNTS)
        self._known = {f"{COUNTS}/{name}": it for name, it in written.items()}

    def link_counts(self) -> None:
        """Give the older folder's matrices a second name, which a reader of them never notices."""
        for name in self._known or _matrix_files(self._path):
            source, target = self._path / name, self._draft / name
            sums.file_size(source, None)  # Or the new list would hide that a file was lost.
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, target)
            except OSError:  # Not every file system has hard links.
                shutil.copy2(source, target)

    def finish_counts(self) -> str:
        """Write the names, which may have been edited, and return the matrix's digest."""
        write_names(self._draft / COUNTS, *(self._now[it].index for it in ("obs", "var")))
        matrix = stored_matrix(self._draft / COUNTS, None, Request())
        return matrix_digest(matrix.offsets(), matrix.read)

    def _holds_counts(self) -> bool:
        kept, matrix = self._now.state.kept, self._store.source.matrix
        written = _written.get(self._store, {})
        try:
            listed = sums.read_checksums(self._path)
            self._known = {} if listed is None else _of_matrices(listed)
            if {it.parent.resolve() for it in matrix.files} == {self._path / COUNTS}:
                matrix.check_unchanged()
                if kept.obs.is_everything and kept.var.is_everything:
                    return True
            elif listed and (key := _key(kept, self._known)) in written:
                if written[key] != self._times(self._known):
                    listed.verify(self._known)  # Writing again is how a damaged folder is mended.
                return True
        except (InputError, OSError):
            pass
        self._known = {}
        return False

    def _times(self, names: Iterable[str]) -> int:
        """A disk's own faults change no time, so those that reading has found count too."""
        found = ((self._path / name).stat() for name in names)
        stamps = [(it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in found]
        return hash((len(sums.found_damaged), *stamps))


def require_nothing_added(path: Path) -> None:
    """Refuse to replace a folder in which the user keeps files, since they would go with it."""
    with explaining_failure(path):
        names = sorted(it.name for it in path.iterdir()) if is_study(path) else []
    others = (it for it in names if it not in _OWN_FILES and not it.startswith("."))
    if added := [it for it in others if it.lower() not in _OF_FILE_MANAGERS]:
        raise InputError(
            f"Cannot write over {path}: that would delete {', '.join(added[:5])}, which gpukit did "
            "not put there. Move your own files out of the folder, or choose another name."
        )


def _key(kept: Kept, files: dict[str, sums.Summary]) -> tuple[int, int, int]:
    digest = hash(tuple((name, it[0], it[1].tobytes()) for name, it in files.items()))
    return hash(kept.obs), hash(kept.var), digest


def _matrix_files(path: Path) -> Iterator[str]:
    """Find those of a folder that has no list of its files."""
    found = filter(Path.is_file, [*path.glob(f"{COUNTS}/*"), *path.glob("layers/*/**/*")])
    return filter(_is_of_matrix, (it.relative_to(path).as_posix() for it in found))


def _is_of_matrix(name: str) -> bool:
    """Leave out what a file manager adds, and the names, which are written anew."""
    folder, *parts = name.split("/")
    if folder == COUNTS:
        return parts[-1] in (*ENTRY_FILES, "shape", "storage_order", "version")
    return folder == "layers" and len(parts) > 1 and not parts[-1].startswith(".")


def _of_matrices(listed: sums.Checksums) -> dict[str, sums.Summary]:
    return {name: it for name, it in listed.files.items() if _is_of_matrix(name)}
