"""Opening a BPCells matrix folder or a `.gpukit` folder."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gpukit.errors import InputError, warn
from gpukit.io.bpcells import checksums as sums
from gpukit.io.bpcells.matrix import ENTRY_FILES, read_names, read_shape, stored_matrix
from gpukit.io.elements import handle_matrix
from gpukit.io.faults import reading
from gpukit.io.names import BARCODE, GENE_ID, mostly
from gpukit.io.source import Source
from gpukit.io.stored import open_stored

if TYPE_CHECKING:
    from collections.abc import AsyncIterator
    from pathlib import Path

    from gpukit.io.request import Request
    from gpukit.io.source import Matrix

#: The folder of the counts in a study, and the layer that they go by.
COUNTS = "counts"
SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns", "layers")
_ABOUT_COUNTS = [f"{COUNTS}/{it}" for it in ("version", "storage_order", "row_names", "col_names")]


def is_matrix(path: Path) -> bool:
    """Accept a folder even if it lacks one of its files, so that the error can name that."""
    return (path / "storage_order").is_file() or (path / "idxptr").is_file()


def is_study(path: Path) -> bool:
    """Accept a `.gpukit` folder under any name. An ordinary store may have a checksums.json too."""
    if is_matrix(path / COUNTS):
        return any((path / it).is_file() for it in (sums.NAME, "zarr.json"))
    return path.suffix.lower() == ".gpukit" and (path / sums.NAME).is_file()


def open_matrix(path: Path, request: Request) -> Source:
    """Read the names. Genes are the rows, as in Seurat, unless the names show otherwise."""
    import pandas as pd

    if checksums := _checksums_beside(path):
        _verify(checksums, [it for it in checksums.files if it in _ABOUT_COUNTS])
    shape = read_shape(path)
    rows, columns = map(read_names, (path / "row_names", path / "col_names"), shape)
    is_turned = (mostly(BARCODE, rows) or mostly(GENE_ID, columns)) and not (
        mostly(BARCODE, columns) or mostly(GENE_ID, rows)
    )
    is_turned = is_turned and not _is_of_study(path)
    genes_in_rows = request.genes_in == "rows" if request.genes_in else not is_turned
    matrix = stored_matrix(path, checksums, request, genes_in_rows=genes_in_rows)
    matrix.reopen = request.opener(partial(_reopened, path, genes_in_rows))
    obs, var = (
        pd.DataFrame(index=pd.Index(names or list(map(str, range(count)))))
        for names, count in zip(
            (columns, rows) if genes_in_rows else (rows, columns), matrix.shape, strict=True
        )
    )
    return Source(matrix, obs, var, str(path), paths=(path,))


def open_study(path: Path, request: Request) -> Source:
    """Check and read the annotations. The counts and layers are checked when they are read."""
    import zarr
    from zarr.storage import LocalStore

    checksums = sums.read_checksums(path)
    if checksums is None:
        warn(f"{path} has no {sums.NAME}, so damage to its files may go unnoticed.")
    else:
        later = {f"{COUNTS}/{name}" for name in ENTRY_FILES}
        _verify(checksums, [it for it in checksums.files if it not in later and not _layer_of(it)])
    root = zarr.open_group(LocalStore(path, read_only=True), mode="r", use_consolidated=False)

    def open_place(place: str) -> Matrix:
        if place == "X":
            matrix = stored_matrix(path / COUNTS, checksums, request)
            matrix.reopen = request.opener(partial(_reopened, path / COUNTS, True))
            return matrix
        with reading(str(path)):
            if checksums:
                _verify(checksums, [it for it in checksums.files if _layer_of(it) == place])
            return handle_matrix(root[place], str(path), request)

    strays: set[str] = set()
    shown = _only_listed(checksums, strays) if checksums else root
    # The counts stand where an AnnData has its X.
    slots: dict[str, Any] = {name: shown[name] for name in SLOTS if name in shown} | {"X": root}
    is_named = COUNTS not in list(slots.get("layers", ()))
    choice = replace(request, layer=None) if request.layer == COUNTS and is_named else request
    source = open_stored(slots, path, choice, open_place, lambda: None)
    if strays:
        warn(
            f"{path} holds {', '.join(sorted(strays))}, which gpukit did not write with the rest, "
            "as happens when a folder is copied over an older one. They are left out. If you added "
            f"them on purpose, delete {sums.NAME} from the folder and open it again."
        )
    others = {COUNTS if it == "X" and is_named else it: how for it, how in source.matrices.items()}
    return replace(source, matrices=others)


def _only_listed(checksums: sums.Checksums, strays: set[str]) -> Any:
    """Open the annotations without the entries that are not listed, and note those in `strays`.

    Copying a folder over an older one leaves its results there, which may be of other cells.
    """
    import zarr
    from zarr.storage import LocalStore

    listed = {name.removesuffix("/zarr.json") for name in checksums.files}

    class ListedStore(LocalStore):
        async def list_dir(self, prefix: str) -> AsyncIterator[str]:
            async for name in super().list_dir(prefix):
                if (place := f"{prefix.strip('/')}/{name}") in listed:
                    yield name
                elif (self.root / place / "zarr.json").is_file():
                    strays.add(place)

    store = ListedStore(checksums.folder, read_only=True)
    return zarr.open_group(store, mode="r", use_consolidated=False)


def _is_of_study(folder: Path) -> bool:
    return folder.name == COUNTS and (folder.parent / "zarr.json").is_file()


def _checksums_beside(folder: Path) -> sums.Checksums | None:
    """The counts of a `.gpukit` folder are checked also when they are opened by themselves."""
    return sums.read_checksums(folder.parent) if _is_of_study(folder) else None


def _reopened(folder: Path, genes_in_rows: bool, request: Request) -> Matrix:
    with reading(str(folder)):
        checksums = _checksums_beside(folder)
        return stored_matrix(folder, checksums, request, genes_in_rows=genes_in_rows)


def _layer_of(name: str) -> str | None:
    """Return the place of the layer whose entries a file holds."""
    parts = name.split("/")
    return "/".join(parts[:2]) if parts[0] == "layers" and len(parts) > 3 else None


def _verify(checksums: sums.Checksums, names: list[str]) -> None:
    try:
        checksums.verify(names)
    except InputError as error:
        raise InputError(
            f"{error} If you changed it with another program, delete {sums.NAME} from the folder."
        ) from None
