"""`checksums.json` of a `.gpukit` folder: each file's size, and a sum for each of its pages."""

from __future__ import annotations

import json
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.bitpacking import PAGE_WORDS, page_checksums
from gpukit.errors import InputError
from gpukit.io.arrays.files import FileReader, can_read_directly
from gpukit.threads import map_threads

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path

    from numpy.typing import NDArray

    #: A file's size, and its sums.
    Summary = tuple[int, NDArray[np.uint64]]

NAME, FORMAT_VERSION = "checksums.json", 1
PAGE_BYTES = 4 * PAGE_WORDS
_READ_BYTES = 2**22
#: The files that this process has found fault with, once for each time.
found_damaged: list[Path] = []


class Checksums:
    """What the files of a folder should be, by their names within it."""

    def __init__(self, folder: Path) -> None:
        self.folder, path = folder, folder / NAME
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by a newer gpukit. Upgrade gpukit to open it."
                )
            self.files: dict[str, Summary] = {
                name: (int(size), np.frombuffer(bytes.fromhex(sums), ">u8").astype(np.uint64))
                for name, (size, sums) in stored["files"].items()
            }
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise damaged(path, "it is no list of checksums") from error
        if any(PurePath(it).anchor or ".." in PurePath(it).parts for it in self.files):
            raise damaged(path, "it lists a file outside its folder")

    def summary(self, path: Path) -> Summary:
        """Return a file's size and sums."""
        if (name := path.relative_to(self.folder).as_posix()) not in self.files:
            raise damaged(self.folder / NAME, f"it does not list {name}")
        return self.files[name]

    def of(self, path: Path) -> NDArray[np.uint64]:
        """Return a file's sums."""
        return self.summary(path)[1]

    def verify(self, names: Iterable[str]) -> None:
        """Read these files, and raise `InputError` unless each is as it was written."""

        def check(part: tuple[Path, int, int]) -> None:
            path, start, size = part
            read_pages(path, start, np.empty(size, np.uint8), self.of(path))

        sizes = {path: file_size(path, self) for path in (self.folder / it for it in names)}
        map_threads(check, [part for it in sizes.items() for part in _parts(*it)], "transfer")


def read_checksums(folder: Path) -> Checksums | None:
    """Return a folder's list, if it has one."""
    return Checksums(folder) if (folder / NAME).exists() else None


def write_checksums(folder: Path, known: Mapping[str, Summary]) -> None:
    """List every file. Those that are not `known` are read for it."""

    def describe(name: str) -> tuple[int, str]:
        size, sums = known.get(name) or _summarise(folder / name)
        return size, sums.astype(">u8").tobytes().hex()

    names = sorted(it.relative_to(folder).as_posix() for it in folder.rglob("*") if it.is_file())
    files = dict(zip(names, map_threads(describe, names, "write"), strict=True))
    (folder / NAME).write_text(json.dumps({"format_version": FORMAT_VERSION, "files": files}))


def sums_of(data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return the sums of bytes that begin on a page."""
    whole = np.pad(data, (0, -len(data) % 4)) if len(data) % 4 else data
    sums: NDArray[np.uint64] = page_checksums(whole.view("<u4"))
    return sums


def file_size(path: Path, checksums: Checksums | None) -> int:
    """Return the size of a file that must be there."""
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole folder again.")
    size = path.stat().st_size
    if checksums and size != (written := checksums.summary(path)[0]):
        raise damaged(path, f"it has {size:,} bytes, and {NAME} says {written:,}")
    return size


def read_pages(
    path: Path, start: int, out: NDArray[np.uint8], sums: NDArray[np.uint64] | None
) -> NDArray[np.uint8]:
    """Fill `out` from a file. With the file's `sums`, it must be whole pages, and is checked."""
    if _read_at(path, start, out) != len(out):
        raise damaged(path, f"it ends before byte {start + len(out):,}")
    if sums is not None:
        found = sums_of(out)
        if not np.array_equal(found, sums[start // PAGE_BYTES :][: len(found)]):
            raise damaged(path, f"bytes {start:,} to {start + len(out):,} do not agree with {NAME}")
    return out


def damaged(path: Path, fault: str, also: str = "") -> InputError:
    """Return the error that names a file."""
    found_damaged.append(path)
    return InputError(f"{path} is damaged{also}: {fault}. Copy or write the folder again.")


def _read_at(path: Path, start: int, out: NDArray[np.uint8]) -> int:
    """Return the bytes that came. Threads queue for the GIL after each system call, so make few."""
    if not can_read_directly():
        with path.open("rb") as file:
            file.seek(start)
            return file.readinto(out.data)
    with FileReader() as reader:
        return reader.read(out, str(path), start)


def _parts(path: Path, size: int) -> list[tuple[Path, int, int]]:
    return [(path, at, min(_READ_BYTES, size - at)) for at in range(0, size, _READ_BYTES)]


def _summarise(path: Path) -> Summary:
    size = path.stat().st_size
    sums: list[NDArray[Any]] = [np.empty(0, np.uint64)]
    for _, start, length in _parts(path, size):
        sums.append(sums_of(read_pages(path, start, np.empty(length, np.uint8), None)))
    return size, np.concatenate(sums)
