"""The files that a report writes. All are checked first, so that a mistake costs no time."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpukit.errors import InputError
from gpukit.io.writing.target import disturbs, named_target, require_replaceable


@dataclass(frozen=True)
class Outputs:
    """The HTML page, the executed notebook and the analysed data. `overwrite` is for the last."""

    page: Path
    notebook: Path | None = None
    results: Path | None = None
    overwrite: bool = False

    def check(self, data: str | None) -> None:
        """Refuse what cannot be written, or would cost the user a file."""
        paths = [_resolved(it) for it in (self.page, self.notebook, self.results) if it]
        if len(set(paths)) < len(paths):
            raise InputError("The report, the notebook and the results each need their own name.")
        for path in paths[: 2 if self.notebook else 1]:
            if path.exists() and not path.is_file():
                raise InputError(f"Cannot write {path}: it is not a file. Give the name of one.")
        for path in paths:
            if data is not None and path.parent.is_dir() and disturbs(path, [_resolved(data)]):
                raise InputError(
                    f"The report would overwrite its own data, {data}. Choose another output."
                )
        if self.results is not None:
            path, _ = named_target(self.results)
            if path.exists() and not self.overwrite:
                raise InputError(f"{path} exists. Choose another name, or give --overwrite.")
            require_replaceable(path, overwrite=self.overwrite)
            if not os.access(path.parent, os.W_OK):
                raise InputError(f"Cannot write {path}: its folder is read-only.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give an empty file, which takes the place of `path` if all goes well."""
    path = _resolved(path)
    partial = path.with_name(f".gpukit-{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _resolved(path: Path | str) -> Path:
    return Path(path).expanduser().resolve()
