"""An AnnData on its way to disk."""

from __future__ import annotations

import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpukit.errors import GpukitError
from gpukit.io.writing.atomic import staged
from gpukit.io.writing.containers import new_anndata

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from concurrent.futures import Future
    from pathlib import Path


class _WriteError(GpukitError, OSError):
    """The file system would not take the file."""


class Output:
    """Writes in a thread of its own, beside the next read and out of reach of an interrupt."""

    def __init__(self, root: Any, thread: ThreadPoolExecutor) -> None:
        self.root, self._thread = root, thread
        self._pending: Future[Any] | None = None

    def start(self, write: Callable[..., Any], *arguments: Any) -> None:
        """Begin a write, once the one before has succeeded."""
        self.wait()
        self._pending = self._thread.submit(write, *arguments)

    def wait(self) -> Any:
        """Return the result of the latest write."""
        result = None if self._pending is None else self._pending.result()
        self._pending = None
        return result

    def do(self, write: Callable[..., Any], *arguments: Any) -> Any:
        """Write, and return the result."""
        self.start(write, *arguments)
        return self.wait()


@contextmanager
def open_output(path: Path, kind: str, *, overwrite: bool) -> Iterator[Output]:
    """Yield an empty AnnData, which appears at `path` only if the block ends well."""
    try:
        with (
            staged(path, overwrite=overwrite) as draft,
            new_anndata(draft, kind) as root,
            ThreadPoolExecutor(1, "gpukit-write") as thread,
        ):
            output = Output(root, thread)
            yield output
            output.wait()
    except (OSError, RuntimeError, ValueError) as error:
        if (number := system_error(error)) is None:
            raise
        full = number in (errno.ENOSPC, errno.EDQUOT)
        raise _WriteError(
            f"Cannot write {path}: {os.strerror(number)}. Nothing there was changed. "
            + ("Free some space, or write elsewhere." if full else "Write elsewhere.")
        ) from error


def system_error(error: Exception) -> int | None:
    """Return the number of the system's error behind this one. HDF5 may give it only as text."""
    if isinstance(error, GpukitError):
        return None
    if isinstance(error, OSError) and error.errno:
        return error.errno
    found = re.search(r"errno = (\d+)", str(error))
    return int(found[1]) if found else None
