"""Puts annotations into forms that anndata can write, with notes for `io/originals.py`."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukit.errors import warn
from gpukit.io import originals, strings
from gpukit.io.originals import objects, spell

#: What is written, and the note on it.
Stored = tuple[Any, dict[str, Any]]

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_RESERVED = {"", ".", "..", "__categories", originals.KEY}
_ZARR_FILES = {"zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"}
_LONGEST_FILE_NAME = 255
# HDF5 has 64 KB for the fields of a record.
_HDF5_FIELD_BYTES = 80
_ARRAY_LIBRARIES = {"anndata", "awkward", "cupy", "cupyx", "dask", "h5py", "zarr"}


@dataclass
class Encoder:
    """Each method takes a value and what to call it."""

    is_zarr: bool
    #: Whether record arrays become mappings. One release of zarr cannot read another's records.
    splits_records: bool = False
    #: How the stand-ins look to other programs.
    changes: list[str] = field(default_factory=list)

    def any(self, value: Any, label: str) -> Stored:
        """Raise `TypeError` for an object that is no data."""
        import pandas as pd
        from scipy import sparse

        if isinstance(value, Mapping):
            return self._mapping(value, label)
        if isinstance(value, pd.DataFrame):
            return self._frame(value, label)
        if isinstance(value, pd.Series | pd.Index):
            is_series = isinstance(value, pd.Series)
            frame = value.to_frame(value.name) if is_series else pd.DataFrame(index=value)
            plain, note = self._frame(frame, label)
            return plain, note | {"type": "series" if is_series else "index"}
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return self._column(pd.Series(value), label)
        if sparse.issparse(value):
            return value if value.format in ("csr", "csc") else value.tocsr(), {}
        if isinstance(value, np.ndarray):
            return self._array(np.asarray(value) if type(value) is np.matrix else value, label)
        if type(value).__module__.partition(".")[0] in _ARRAY_LIBRARIES:
            return value, {}
        if _is_plain(value) or _is_plain_list(value):
            return list(value) if isinstance(value, tuple) else value, {}
        try:
            text = json.dumps(spell(value))
        except TypeError:
            if not isinstance(value, list | tuple):
                raise
            plain, note = self._mapping(dict(enumerate(value)), label)
            return plain, note | {"type": "list" if isinstance(value, list) else "tuple"}
        self.changes.append(f"{label} as text")
        return text, {"type": "json"}

    def _mapping(self, mapping: Mapping[Any, Any], label: str) -> Stored:
        plain, notes = {}, {}
        for (name, item), stored in zip(mapping.items(), self._names(mapping), strict=True):
            try:
                plain[stored], note = self.any(item, f"{label}[{name!r}]")
            except TypeError as error:
                warn(f"{label}[{name!r}] is not part of the file, as {error}.")
            else:
                notes[stored] = note | self._renamed(name, stored, label)
        return plain, _of_entries(notes)

    def _frame(self, table: Any, label: str) -> Stored:
        import pandas as pd

        # `write_any` writes these as they are, which is far sooner than from Python's strings.
        as_it_is = table.index.name is None and strings.plain_in_arrow(table.index) is not None
        index, about_index = (table.index, {}) if as_it_is else self._index(table.index, label)
        names, notes = self._names(table.columns, "_index"), {}
        columns = {}
        for (name, column), stored in zip(table.items(), names, strict=True):
            values, note = self._column(column, f"{label}[{name!r}]")
            columns[stored] = pd.Series(values, dtype=values.dtype, copy=False)
            notes[stored] = note | self._renamed(name, stored, label)
        frame = pd.DataFrame(columns, pd.RangeIndex(len(index)), copy=False)
        name = index.name
        # anndata takes an index and a column of one name for the same thing.
        is_twin = name in columns and columns[name].equals(pd.Series(index))
        if name is not None and not is_twin and self._names([name], *names) != [name]:
            index = index.rename(None)
        frame.index = index
        if about_index or list(index.names) != list(table.index.names):
            about_index["names"] = spell(list(table.index.names))
        return frame, _of_entries(notes) | ({"index": about_index} if about_index else {})

    def _index(self, index: Any, label: str) -> Stored:
        import pandas as pd

        if index.dtype.kind in "biuf" and isinstance(index.dtype, np.dtype):
            return index, {}
        values = index.to_numpy(object)
        if _is_text(values):
            return pd.Index(values, object, name=index.name), {}
        codes, texts, note = self._texts(values, f"the index of {label}", missing=False)
        return pd.Index(texts[codes], object, name=index.name), note

    def _column(self, column: Any, label: str) -> Stored:
        import pandas as pd

        dtype = column.dtype
        note: dict[str, Any] = {}
        if isinstance(dtype, pd.CategoricalDtype):
            names = dtype.categories
            if names.dtype.kind in "biuf":
                names = pd.Index(names.to_numpy())
            elif not _is_text(names := names.to_numpy(object)):
                codes, texts, note = self._texts(names, label, missing=False)
                names, note = texts[codes], note | {"categorical": bool(dtype.ordered)}
            kind = pd.CategoricalDtype(pd.Index(names, names.dtype), dtype.ordered)
            return pd.Categorical.from_codes(column.array.codes, dtype=kind), note
        if isinstance(dtype, pd.SparseDtype):
            return self._column(column.sparse.to_dense(), label)
        if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
            return column.to_numpy(), {}
        if isinstance(column.array, pd.arrays.IntegerArray | pd.arrays.BooleanArray):
            return column.array, {}
        if dtype.kind == "f":
            return column.to_numpy(dtype.numpy_dtype, na_value=np.nan), {"dtype": str(dtype)}
        values, gaps = column.to_numpy(object), column.isna().to_numpy()
        if _is_text(values[~gaps]):  # Plain text cannot have gaps.
            return self._column(column.astype("category"), label) if gaps.any() else (values, {})
        kinds = {"boolean": "boolean", "integer": "Int64", "floating": "float64"}
        kinds["mixed-integer-float"] = "float64"
        if kind := kinds.get(pd.api.types.infer_dtype(values[~gaps])):
            with contextlib.suppress(OverflowError, TypeError):
                return self._column(pd.Series(np.where(gaps, None, values), dtype=kind), label)
        codes, texts, note = self._texts(values, label, missing=True)
        note |= {} if dtype == np.dtype(object) else {"dtype": str(dtype)}
        return pd.Categorical.from_codes(codes, pd.Index(texts, object)), note

    def _array(self, array: Any, label: str) -> Stored:
        if array.dtype.names:
            return self._records(array, label)
        if array.dtype.kind not in "OMm" or (array.dtype == object and _is_text(array.ravel())):
            return array, {}
        codes, texts, note = self._texts(objects(list(array.ravel())), label, missing=False)
        note |= {} if array.dtype == object else {"dtype": str(array.dtype)}
        return texts[codes].reshape(array.shape), note

    def _records(self, array: Any, label: str) -> Stored:
        import pandas as pd

        fields = {name: np.asarray(array[name]) for name in array.dtype.names}
        for name in (it for it in fields if fields[it].dtype == object):
            # Text in records cannot be missing, as filtered markers are, nor in zarr of width 0.
            texts = np.where(pd.isna(fields[name]), "", fields[name])
            fields[name] = texts.astype("U1") if self.is_zarr and (texts == "").all() else texts
        size = sum(len(name.encode()) + _HDF5_FIELD_BYTES for name in fields)
        is_odd = any(it.dtype == object and not _is_text(it.ravel()) for it in fields.values())
        if is_odd or self.splits_records or (size > 2**16 and not self.is_zarr):
            plain, note = self._mapping(fields, label)
            return plain, note | {"type": "records", "order": list(fields)}
        return (originals.records(fields) if array.dtype.hasobject else array), {}

    def _texts(self, values: Any, label: str, *, missing: bool) -> tuple[Any, Any, dict[str, Any]]:
        """Return codes, distinct texts and the note. With `missing`, a gap has the code -1."""
        import pandas as pd

        # Not by value: 1, 1.0 and True are equal, and lists have no hash.
        keys = objects([_key(it) for it in values])
        if missing:
            keys[pd.isna(values)] = None
        codes = pd.factorize(keys)[0]
        distinct = values[codes >= 0][np.unique(codes[codes >= 0], return_index=True)[1]]
        texts = _distinct(distinct, lambda it: _NOT_TEXT.sub("_", str(it)), set())
        labels: dict[str, Any] = {}
        unknown = None
        for text, value in zip(texts, distinct, strict=True):
            try:
                labels |= {} if isinstance(value, str) and value == text else {text: spell(value)}
            except TypeError as error:
                unknown = error
        if unknown:
            warn(f"{label} is written as text, as {unknown}.")
        else:
            self.changes.append(f"{label} as text")
        return codes, objects(texts), {"labels": labels}

    def _names(self, names: Iterable[Any], *taken: str) -> list[str]:
        # Both formats take a slash for a path. In zarr, names are those of files.
        def plain(name: Any) -> str:
            text = _NOT_TEXT.sub("_", str(name)).replace("/", "_")
            if not self.is_zarr:
                return text
            whole = text.replace("\\", "_").encode()
            longest = _LONGEST_FILE_NAME if len(whole) <= _LONGEST_FILE_NAME else 200
            return whole[:longest].decode(errors="ignore")

        return _distinct(names, plain, {*taken, *_RESERVED, *(_ZARR_FILES if self.is_zarr else ())})

    def _renamed(self, name: Any, stored: str, label: str) -> dict[str, Any]:
        if isinstance(name, str) and name == stored:
            return {}
        if str(name) != stored:
            self.changes.append(f"{label}[{name!r}] as {stored!r}")
        try:
            return {"name": spell(name)}
        except TypeError:
            return {}


def _distinct(values: Iterable[Any], as_text: Callable[[Any], str], taken: set[str]) -> list[str]:
    """Give each value a text of its own. Values that are such a text already keep it."""
    pairs = [(it, as_text(it)) for it in values]
    free = {text for it, text in pairs if isinstance(it, str) and it == text} - taken
    taken, texts = taken | free, []
    for value, wanted in pairs:
        text = wanted
        if isinstance(value, str) and value == text and text in free:
            free.remove(text)
        else:
            others = (f"{wanted}_{number}" for number in itertools.count(1))
            text = next(it for it in itertools.chain([wanted], others) if it not in taken)
        taken.add(text)
        texts.append(text)
    return texts


def _key(value: Any) -> str:
    if type(value) in (str, int, float):
        return repr(value)
    try:
        return json.dumps(spell(value))
    except TypeError:
        return repr(value)


def _of_entries(notes: Mapping[str, Any]) -> dict[str, Any]:
    return {"entries": entries} if (entries := {k: it for k, it in notes.items() if it}) else {}


def _is_text(values: Any) -> bool:
    """Say whether these are all strings that both formats can hold."""
    try:
        return b"\0" not in "".join(values).encode()
    except (TypeError, UnicodeError):
        return False


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return _is_text([value])
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return value is None or (
        isinstance(value, float | np.bool_ | np.integer | np.floating)
        and not isinstance(value, np.timedelta64)
    )


def _is_plain_list(value: Any) -> bool:
    """Say whether anndata would make an array with the same values of it."""
    if not isinstance(value, list | tuple) or any(hasattr(type(it), "iloc") for it in value):
        return False
    try:
        array = np.array(value)
    except (TypeError, ValueError):
        return False
    return array.dtype.kind in "biuf" or (
        array.dtype.kind == "U" and _is_text(np.array(value, object).ravel())
    )
