"""Whether a path may be written to."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpukit.errors import GpukitError, InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_ZARR_MARKS = ("zarr.json", ".zgroup")
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write elsewhere.",
    errno.EDQUOT: "Free some space, or write elsewhere.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.ENOENT: "Its folder is gone: write elsewhere.",
    errno.EACCES: "Change the folder's permissions, or write elsewhere.",
}


class _WriteError(GpukitError, OSError):
    """The file system would not take the file."""


@contextmanager
def explaining_failure(path: object) -> Iterator[None]:
    """Say why the system refused a staged write, or a look at its place."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        raise _WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Nothing there was changed. "
            + _REMEDIES.get(error.errno, "Write elsewhere.")
        ) from error


def resolved_target(given: Any) -> Path:
    """Return the path with links followed, if the system knows its folder and takes its name."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give a path to write to, not a {type(given).__name__}.")
    if "://" in str(given):
        raise InputError(f"Cannot write to {given}: give a path on this machine, and copy it.")
    try:
        with explaining_failure(given):
            path = Path(os.path.realpath(Path(given).expanduser()))
            with suppress(FileNotFoundError, NotADirectoryError):
                path.stat()
            has_folder = path.parent.is_dir()
    except (RuntimeError, ValueError) as error:  # An unknown ~user, or a character of no path.
        raise InputError(f"Cannot write {str(given)!r}: {error}") from error
    if not has_folder:
        raise InputError(f"Cannot write {given}: the folder {path.parent} does not exist.")
    return path


def named_target(given: Any) -> tuple[Path, str]:
    """Return the resolved path, and the format that its name asks for."""
    path, kind = resolved_target(given), Path(given).suffix.lower().removeprefix(".")
    if kind not in ("h5ad", "zarr", "gpukit"):
        raise InputError(f"Cannot write {given}: its name must end in .h5ad, .zarr or .gpukit.")
    return path, kind


def disturbs(path: Path, sources: Iterable[Path]) -> bool:
    """Tell whether writing here would replace a source, or change a store that is one."""
    for given in sources:
        with suppress(OSError):  # A source that is gone or closed must not stop a save elsewhere.
            source = given.resolve(strict=True)
            if path.exists() and any(map(path.samefile, (source, *source.parents))):
                return True
            if _is_zarr(source) and any(map(source.samefile, path.parents)):
                return True
    return False


def require_replaceable(path: Path, *, overwrite: bool) -> None:
    """Refuse to replace anything unasked, and ever a folder that holds other things."""
    with explaining_failure(path):
        if not path.exists():
            return
        if not overwrite:
            raise InputError(f"{path} exists. Choose another name, or give overwrite=True.")
        is_packed = (path / "checksums.json").is_file() and (path / "counts/idxptr").is_file()
        if path.is_dir() and not (_is_zarr(path) or is_packed) and any(path.iterdir()):
            raise InputError(f"{path} is a folder but no zarr store, so it is not overwritten.")


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_MARKS)
