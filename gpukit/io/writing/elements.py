"""Annotations, in encodings that every version of anndata writes and reads.

What has no such encoding is written as a stand-in, with a note from which `io/originals.py`
restores it.
"""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpukit.errors import InputError
from gpukit.io import originals
from gpukit.io.writing.large import write_any
from gpukit.io.writing.stand_ins import Encoder

# HDF5 has 64 KB for the names of a table's columns.
_MOST_HDF5_COLUMNS = 4000
_MOST_NAMED = 5
_log = logging.getLogger("gpukit")


def write_slot(root: Any, slot: str, value: Any, split_records: bool = False) -> None:
    """Write a frame or a mapping of an AnnData."""
    encoder = Encoder(hasattr(root, "create_array"), split_records)
    plain, note = encoder.any(value, f"ds.{slot}")
    if not isinstance(plain, Mapping):
        _write(root, slot, plain, f"ds.{slot}")
    else:
        group = _mapping(root, slot)
        for name, item in plain.items():
            _write(group, name, item, f"ds.{slot}[{name!r}]")
    _write_note(root, slot, note, encoder)


def write_element(group: Any, name: str, value: Any, label: str) -> None:
    """Write gpukit's own data, which needs no stand-ins."""
    _write(group, name, Encoder(hasattr(group, "create_array")).any(value, label)[0], label)


def name_layers(root: Any, names: Iterable[str]) -> dict[str, str]:
    """Return the name that each layer is to be written under."""
    encoder, names = Encoder(is_zarr=hasattr(root, "create_array")), list(names)
    stored, note = encoder.any(dict.fromkeys(names, 0), "layers")
    _write_note(root, "layers", note, encoder)
    return dict(zip(names, stored, strict=True))


def _write_note(root: Any, slot: str, note: dict[str, Any], encoder: Encoder) -> None:
    if note:
        notes = _mapping(_mapping(root, "uns"), originals.KEY)
        _write(notes, slot, json.dumps(note), f"ds.{slot}")
    if changes := encoder.changes:
        _log.warning(
            "The file cannot hold these as they are, so other programs will see %s%s. gk.open "
            "restores them.",
            ", ".join(changes[:_MOST_NAMED]),
            " and others" * (len(changes) > _MOST_NAMED),
        )


def _mapping(parent: Any, name: str) -> Any:
    if name not in parent:
        _write(parent, name, {}, name)
    return parent[name]


def _write(group: Any, name: str, value: Any, label: str) -> None:
    from anndata.experimental import write_dispatched

    try:
        with _room_for_columns(value):
            write_dispatched(group, name, value, write_any)
    except Exception as error:  # Each encoder has its own way of refusing.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        reason = " ".join([str(error).rstrip(".") + ".", *getattr(error, "__notes__", ())[:1]])
        raise InputError(
            f"{label} cannot be written: {reason.rstrip('.')}. Convert, rename or remove it."
        ) from error


@contextlib.contextmanager
def _room_for_columns(value: Any) -> Iterator[None]:
    """An HDF5 group that tracks its order has no limit on the size of an attribute."""
    import h5py

    config = h5py.get_config()
    before = config.track_order
    if is_wide := _most_columns(value) > _MOST_HDF5_COLUMNS:
        config.track_order = True
    try:
        yield
    finally:
        if is_wide:
            config.track_order = before


def _most_columns(value: Any) -> int:
    import pandas as pd

    if isinstance(value, Mapping):
        return max(map(_most_columns, value.values()), default=0)
    return value.shape[1] if isinstance(value, pd.DataFrame) else 0
