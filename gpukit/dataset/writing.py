"""`Dataset.write`."""

from __future__ import annotations

import gc
import logging
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from gpukit.config import settings
from gpukit.dataset import saved, written_x
from gpukit.dataset.matrices import write_matrices
from gpukit.dataset.packed import PackedFolder, require_nothing_added
from gpukit.engine.session import engine_lock
from gpukit.engine.store import stores
from gpukit.errors import DeviceError, InputError, warn
from gpukit.io.writing.chunks import COMPRESSIONS
from gpukit.io.writing.containers import new_anndata
from gpukit.io.writing.elements import write_element, write_slot
from gpukit.io.writing.output import open_output
from gpukit.io.writing.target import disturbs, named_target, require_replaceable
from gpukit.steps import checks

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import HistoryEntry, Record
    from gpukit.engine.store import Store

_Result = TypeVar("_Result")
_WITHOUT_COUNTS = 'To keep your results, first save them with ds.write("NAME.h5ad", counts=False).'
_log = logging.getLogger("gpukit")


def write(
    store: Store,
    now: Annotations,
    history: Sequence[Record],
    entries: Sequence[HistoryEntry],
    given: Any,
    counts: bool,
    overwrite: bool,
    compression: str | None,
) -> None:
    """Write the annotations first, so that one that cannot be written is refused at once."""
    counts, overwrite = checks.flag("counts", counts), checks.flag("overwrite", overwrite)
    path, kind = named_target(given)
    if checks.choice("compression", compression, COMPRESSIONS) and kind != "h5ad":
        raise InputError(f"compression= is for .h5ad. A .{kind} folder is always compressed.")
    if kind == "gpukit" and not counts:
        raise InputError("A .gpukit folder always holds the counts. Write to .h5ad or .zarr.")
    packed = PackedFolder(path, store, now) if kind == "gpukit" else None
    _require_unused(path, packed)
    require_replaceable(path, overwrite=overwrite)
    require_nothing_added(path)
    create = packed.create if packed else partial(new_anndata, kind=kind)
    uns = {name: it for name, it in now["uns"].items() if name != saved.KEY}
    with open_output(path, create, overwrite=overwrite) as output:
        slots = {**now.slots, "uns": uns, "layers": {}}
        # The largest go first, so that the disk takes them while the names are encoded.
        for slot in sorted(slots, key=lambda it: it not in ("obsm", "obsp")):
            output.do(write_slot, output.root, slot, slots[slot], packed is not None)
        about = saved.describe_history(history)
        if counts:
            matrices = partial(write_matrices, store, now, output, compression, packed)
            try:
                stored = _on_any_backend(matrices)
            except InputError as error:
                if not history:
                    raise
                raise InputError(f"{error} {_WITHOUT_COUNTS}") from error
            about |= saved.describe_state(now, entries, *stored)
        output.do(lambda: write_element(output.root["uns"], saved.KEY, about, "The history"))
    if packed:
        packed.remember()
    elif counts:
        written_x.mark_untouched(path, about["resume"])
    if counts and store.source.raw is not None:
        _log.warning("The raw of %s is not part of %s.", store.source.label, path)


def _require_unused(path: Path, packed: PackedFolder | None) -> None:
    def at_risk(store: Store) -> list[Path]:
        reads_counts = store.source.options.get("layer") in (None, "counts")
        is_safe = packed is not None and packed.keeps_counts and reads_counts
        return [it for it in store.source.paths if not (is_safe and it.resolve() == path)]

    def is_used() -> bool:
        with engine_lock:
            return disturbs(path, [it for store in stores for it in at_risk(store)])

    if is_used():
        gc.collect()  # A dataset that nothing names any more may still be waiting to go.
        if is_used():
            why = ", and these are others, as after a filter, a join or layer=" if packed else ""
            raise InputError(
                f"Cannot write {path}: an open dataset reads its counts from there{why}. "
                "Choose another name."
            )


def _on_any_backend(write: Callable[[], _Result]) -> _Result:
    """Save the results even if the GPU is gone: the file is the same from either backend."""
    try:
        return write()
    except DeviceError as error:
        warn(f"The file is written without the GPU. {error}")
    with settings.override(backend="cpu"):
        return write()
