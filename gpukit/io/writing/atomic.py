"""Writing beside a path, and taking its place in one move."""

from __future__ import annotations

import ctypes
import glob
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpukit.io.writing.target import require_replaceable
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Iterator

_SUFFIX = ".gpukit-partial"
_PAUSE_SECONDS, _LEAST_FLUSHED_BYTES = 0.1, 2**18
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staged(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield where to write. That becomes `path` if the block ends well, and otherwise goes."""
    prefix = f".{path.name[:48]}."
    _remove_abandoned(path.parent, prefix)
    folder = Path(tempfile.mkdtemp(_SUFFIX, prefix, path.parent))
    try:
        with (folder / "lock").open("wb") as lock:
            _try_locking(lock.fileno())
            draft = folder / "draft"
            try:
                with _flushing(folder):
                    yield draft
            finally:
                # If the folder was removed, zarr has made it again and written on.
                (folder / "lock").stat()
            map_threads(flush, [*draft.rglob("*"), draft], "flush")
            require_replaceable(path, overwrite=overwrite)
            _move(draft, path)
            flush(path.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _flushing(folder: Path) -> Iterator[None]:
    """Keep the disk busy meanwhile: left alone, the system begins only after gigabytes."""

    def is_new(path: str) -> bool:
        with suppress(FileNotFoundError):
            status = os.stat(path)  # noqa: PTH116  Paths are slow to make, and these are many.
            stamp = status.st_size, status.st_mtime_ns
            if status.st_size >= _LEAST_FLUSHED_BYTES and stamps.get(path) != stamp:
                stamps[path] = stamp
                return True
        return False

    def flush_if_there(path: str) -> None:
        with suppress(FileNotFoundError):
            flush(Path(path))

    def keep_flushing() -> None:
        # Windows cannot rename or remove a file that is open.
        while os.name == "posix" and not done.wait(_PAUSE_SECONDS):
            files = (f"{at}/{name}" for at, _, names in os.walk(folder) for name in names)
            map_threads(flush_if_there, filter(is_new, files), "flush")

    stamps: dict[str, tuple[int, int]] = {}
    done = threading.Event()
    with ThreadPoolExecutor(1, "gpukit-flush") as thread:
        flushed = thread.submit(keep_flushing)
        try:
            yield
        finally:
            done.set()
    flushed.result()  # The system reports a failure only once.


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Clear up after writers that were killed: one that is alive holds its lock."""
    for folder in parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with suppress(OSError), (folder / "lock").open("r+b") as lock:
            if (folder / "draft").exists() and _try_locking(lock.fileno()):
                shutil.rmtree(folder)


def _try_locking(descriptor: int) -> bool:
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True


def flush(path: Path) -> None:
    """Reach the disk, which is also when a network file system first reports that it is full."""
    if path.is_dir():
        with suppress(OSError):  # Not every system can flush a folder.
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(draft: Path, path: Path) -> None:
    if path.exists() and path.is_dir() == draft.is_dir():
        with suppress(OSError):
            shutil.copymode(path, draft)
    if not path.exists() or not (path.is_dir() or draft.is_dir()):
        draft.replace(path)
    elif not _exchange(draft, path):
        # In plain sight and out of the staging folder, in case of a kill between the two moves.
        older = Path(tempfile.mkdtemp(".older", f"{path.name[:48]}.", path.parent))
        try:
            path.rename(older / path.name)
            draft.rename(path)
        finally:
            if not path.exists():
                (older / path.name).rename(path)
            shutil.rmtree(older, ignore_errors=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two paths at once, where the system can: a rename cannot replace a folder."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap is None:
        return False
    return bool(swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
