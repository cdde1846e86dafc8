"""Whether a path may be written to."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpukit.errors import GpukitError, InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_ZARR_MARKS = ("zarr.json", ".zgroup")


class _WriteError(GpukitError, OSError):
    """The file system would not take the file."""


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Say why the system refused a staged write."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise _WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Nothing there was changed. "
            + ("Free some space, or write elsewhere." if full else "Write elsewhere.")
        ) from error


def named_target(given: Any) -> tuple[Path, str]:
    """Return the path with links followed, and the format that its name asks for."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give a path to write to, not a {type(given).__name__}.")
    if "://" in str(given):
        raise InputError(f"Cannot write to {given}: give a path on this machine, and copy it.")
    named = Path(given).expanduser()
    kind = named.suffix.lower().removeprefix(".")
    if kind not in ("h5ad", "zarr"):
        raise InputError(f"Cannot write {given}: its name must end in .h5ad or .zarr.")
    path = Path(os.path.realpath(named))
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {given}: the folder {path.parent} does not exist.")
    return path, kind


def disturbs(path: Path, sources: Iterable[Path]) -> bool:
    """Tell whether writing here would replace a source, or change a store that is one."""
    for source in (it.resolve() for it in sources if it.exists()):
        if path.exists() and any(map(path.samefile, (source, *source.parents))):
            return True
        if _is_zarr(source) and any(map(source.samefile, path.parents)):
            return True
    return False


def require_replaceable(path: Path, *, overwrite: bool) -> None:
    """Refuse to replace anything unasked, and ever a folder that holds other things."""
    if not path.exists():
        return
    if not overwrite:
        raise InputError(f"{path} exists. Choose another name, or give overwrite=True.")
    if path.is_dir() and not _is_zarr(path) and any(path.iterdir()):
        raise InputError(f"{path} is a folder but no zarr store, so it is not overwritten.")


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_MARKS)
