"""An AnnData on its way to disk."""

from __future__ import annotations

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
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

    def __init__(self, root: Any, check: Callable[[], None], thread: ThreadPoolExecutor) -> None:
        self.root, self._check, self._thread = root, check, thread
        self._pending: Future[Any] | None = None

    def start(self, write: Callable[..., Any], *arguments: Any) -> None:
        """Begin a write, once the one before has succeeded."""
        self.wait()
        self._pending = self._thread.submit(write, *arguments)

    def wait(self) -> Any:
        """Return the result of the latest write."""
        result = None if self._pending is None else self._pending.result()
        self._pending = None
        self._check()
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
            ThreadPoolExecutor(1, "gpukit-write") as thread,
        ):
            container = ExitStack()
            try:
                opening = thread.submit(container.enter_context, new_anndata(draft, kind))
                output = Output(*opening.result(), thread)
                yield output
                output.wait()
            finally:
                thread.submit(container.close).result()
    except OSError as error:
        if not error.errno:
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise _WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Nothing there was changed. "
            + ("Free some space, or write elsewhere." if full else "Write elsewhere.")
        ) from error
