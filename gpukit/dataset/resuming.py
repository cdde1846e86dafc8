"""The dataset that an opened source starts as: a new one, or where a written one left off."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpukit.dataset import saved
from gpukit.dataset.annotations import Annotations
from gpukit.dataset.dataset import Dataset
from gpukit.dataset.restoring import restore
from gpukit.engine.store import Store
from gpukit.errors import GpukitError, InputError, warn
from gpukit.io.writing.digests import matrix_digest

if TYPE_CHECKING:
    from gpukit.io import Matrix, Source

_AFRESH = "To start afresh from its counts, open it with layer='counts'."


def dataset_of(source: Source) -> Dataset:
    """Return the dataset of a source that was just opened. Naming a matrix starts afresh."""
    about = source.uns.get(saved.KEY)
    if isinstance(about, Mapping) and "format_version" in about:
        # It speaks of the file, and would be wrong in any copy made after the next step.
        source = replace(
            source, uns={name: it for name, it in source.uns.items() if it is not about}
        )
        if not source.options.keys() & {"layer", "use_raw"}:
            try:
                if resumed := _resume(source, about):
                    return resumed
            except GpukitError:
                raise
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"uns['gpukit'] of {source.label} is damaged ({error!r}). {_AFRESH}"
                ) from error
    return Dataset(Store(source), Annotations.of_source(source), ())


def _resume(source: Source, about: Mapping[str, Any]) -> Dataset | None:
    version = about["format_version"]
    if not isinstance(version, numbers.Integral) or int(version) < 1:
        raise ValueError(f"{version} is no format version")
    if int(version) > saved.FORMAT_VERSION:
        raise InputError(
            f"{source.label} was written by a newer gpukit, in format {version}; this one reads "
            f"up to format {saved.FORMAT_VERSION}. Upgrade gpukit to resume it. {_AFRESH}"
        )
    if (described := about.get("resume")) is None:
        return None
    if (as_written := _as_written(source, described)) is None:
        warn(
            f"The cells, genes or values of {source.label} were changed after gpukit wrote them, "
            "so it does not resume: its X is opened like any other. "
            + (_AFRESH if "counts" in source.matrices else "")
        )
        return None
    annotations = restore(as_written, described)
    return Dataset(Store(annotations.source), annotations, (), saved.read_history(about))


def _as_written(source: Source, described: Mapping[str, Any]) -> Source | None:
    """Return the source with its counts as the matrix, if stored factors still belong to them."""
    if source.matrix.shape != tuple(described["shape"]):
        return None
    if _digest(source.matrix) != described["x_digest"]:
        return None
    if described["matrix"] == "X":
        return source
    others = dict(source.matrices)
    opener = others.pop(described["matrix"].removeprefix("layers/"), None)
    if opener is None or _digest(matrix := opener()) != described["matrix_digest"]:
        return None
    return replace(source, matrix=matrix, matrices=others)


def _digest(matrix: Matrix) -> str:
    try:
        return matrix_digest(matrix.offsets(), matrix.read)
    finally:
        matrix.release_buffers()
