"""What differs between HDF5 and zarr."""

from __future__ import annotations

import threading
import warnings
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from gpukit.io.writing.guarded import GuardedFile

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from pathlib import Path

    #: A root group, and a function that raises the write error which it has not raised itself.
    Opened = tuple[Any, Callable[[], None]]


@contextmanager
def new_anndata(path: Path, kind: str) -> Iterator[Opened]:
    """Open an empty "h5ad" file, "zarr" store, or the store that a "gpukit" folder is."""
    with new_hdf5(path) if kind == "h5ad" else _zarr(path, kind == "gpukit") as (root, check):
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        yield root, check


@contextmanager
def new_hdf5(path: Path) -> Iterator[Opened]:
    """Create an empty HDF5 file."""
    import h5py

    with GuardedFile(path) as file:
        try:
            with h5py.File(file, "w", rdcc_nbytes=0) as root:
                yield root, file.check
        finally:
            file.check()


@contextmanager
def _zarr(path: Path, always_format_3: bool) -> Iterator[Opened]:
    import anndata
    import zarr

    with ExitStack() as stack, warnings.catch_warnings():
        # A reader cannot tell a chunk of zeros that was left out from one that was lost.
        stack.enter_context(zarr.config.set({"array.write_empty_chunks": True}))
        # About parts of anndata's layout that format 3 has yet to specify.
        warnings.filterwarnings("ignore", module="zarr|anndata")
        warnings.filterwarnings("ignore", ".*Zarr (format 3|V3)")
        # From 0.14 on, anndata has no such setting and always writes format 3.
        zarr_format = getattr(anndata.settings, "zarr_write_format", 3)
        if always_format_3 and zarr_format != 3:
            stack.enter_context(anndata.settings.override(zarr_write_format=(zarr_format := 3)))
        store = stack.enter_context(_local_store(path))
        root = zarr.open_group(store, mode="w", zarr_format=zarr_format)
        yield root, lambda: None
        zarr.consolidate_metadata(root.store)


@contextmanager
def _local_store(path: Path) -> Iterator[Any]:
    """Let no write outlive the block. After one fails, zarr's others would make the folder anew."""
    from zarr.storage import LocalStore

    over, begun = threading.Event(), []

    async def write(method: Any, *arguments: Any) -> None:
        begun.append(done := threading.Event())
        try:
            if not over.is_set():
                await method(*arguments)
        finally:
            done.set()

    class DraftStore(LocalStore):
        async def set(self, key: str, value: Any) -> None:
            await write(super().set, key, value)

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            await write(super().set_if_not_exists, key, value)

    try:
        yield DraftStore(path)
    finally:
        over.set()
        for done in begun:
            done.wait()
