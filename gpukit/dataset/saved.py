"""`uns["gpukit"]`: the history and the state as plain data, as docs/writing.md lays it out.

Every later release must read what this writes. Add keys freely; a change that an older reader
would misread needs a higher `FORMAT_VERSION`, and the code that reads the lower ones stays.
"""

from __future__ import annotations

import json
import numbers
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from gpukit.dataset import columns, ranked_groups, saved_scores, written_x
from gpukit.dataset.annotations import MAPPING_SLOTS, Annotations
from gpukit.dataset.history import Record
from gpukit.errors import GpukitError, InputError, warn
from gpukit.io.writing.digests import matrix_digest, value_digest
from gpukit.steps.base import Step
from gpukit.steps.markers.results import with_missing_names
from gpukit.steps.pearson_residuals import PearsonResiduals
from gpukit.steps.regress_out import Regression
from gpukit.steps.scale import Scaling
from gpukit.steps.state import AXES, Result
from gpukit.steps.transforms import stored_numbers

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from gpukit.dataset.history import HistoryEntry
    from gpukit.engine.task import Workload
    from gpukit.io import Matrix, Source
    from gpukit.steps.base import StepContext
    from gpukit.steps.state import Key, State
    from gpukit.steps.transforms import Transform

KEY = "gpukit"
FORMAT_VERSION = 2
#: The class of each step's transform.
_TRANSFORMS: dict[str, type[Transform]] = {
    "scale": Scaling,
    "regress_out": Regression,
    "normalize_pearson_residuals": PearsonResiduals,
}
_AFRESH = "To start afresh from its counts, open it with layer='counts'."
_MOST_LISTED = 100
_HISTORY: dict[str, type] = {
    "name": object,
    "params": object,
    "seconds": float,
    "backend": object,
    "chunk_size": int,
    "peak_device_bytes": int,
    "peak_host_bytes": int,
}


def describe_history(history: Sequence[Record]) -> dict[str, Any]:
    """Return what every written file holds."""
    import pandas as pd

    rows = [{**vars(it), "params": json.dumps(it.params, default=_plain)} for it in history]
    table = pd.DataFrame(rows, pd.Index(map(str, range(len(rows))), object), list(_HISTORY))
    return {
        "format_version": 1,
        "history": table.astype(_HISTORY),
    }


def _read_history(about: Mapping[str, Any]) -> tuple[Record, ...]:
    """Return the records."""
    records = []
    for row in about["history"][list(_HISTORY)].to_dict("records"):
        params = json.loads(row.pop("params")).items()
        plain = {name: _as_argument(it) for name, it in params}
        row |= {"name": str(row["name"]), "backend": str(row["backend"])}
        records.append(Record(params=plain, **row))
    return tuple(records)


def describe_state(
    now: Annotations, entries: Sequence[HistoryEntry], place: str, digests: Mapping[str, str]
) -> dict[str, Any]:
    """Return what it takes to resume, over the kept cells and genes, and the format of that."""
    state, genes = now.state, now.state.kept.var
    described: dict[str, Any] = {
        "matrix": place,
        "shape": np.array([len(state.kept.obs), len(genes)]),
        "matrix_digest": digests[place],
        "x_digest": digests["X"],
        "modified_ns": time.time_ns(),
        "results": json.dumps(_describe_results(now)),
        "handmade": json.dumps(_describe_handmade(now)),
        **saved_scores.describe_queries(now),
        **ranked_groups.describe_labels(now, entries),
    }
    if state.factors is not None:
        described["factors"] = state.kept.obs.take(state.factors)
    if state.log_base is not None:
        described["log_base"] = float(state.log_base)
    transforms = {
        it.step.name: it.stored(state.kept)
        | ({} if it.was_measured_on(state.kept.obs) else {"of_other_cells": True})
        for it in state.transforms
    }
    if transforms.keys() - {"scale"}:
        described["transforms"] = {"order": json.dumps(list(transforms)), **transforms}
    elif transforms:
        described["scaling"] = transforms["scale"]
    described["keys"] = json.dumps(_keys(described))
    return {"format_version": 2 if "transforms" in described else 1, "resume": described}


def _keys(value: Any) -> dict[str, Any] | None:
    return {name: _keys(it) for name, it in value.items()} if isinstance(value, Mapping) else None


def _with_only(keys: dict[str, Any] | None, value: Any) -> Any:
    """A store that was copied over an older one still has that one's logarithm or scaling."""
    if keys is None:
        return value
    return {name: _with_only(keys[name], it) for name, it in value.items() if name in keys}


def resume(source: Source) -> tuple[Annotations, tuple[Record, ...]]:
    """Return the annotations and history of a source that was just opened.

    No step is run, and nothing is evaluated. Naming a matrix starts afresh.
    """
    about = source.uns.get(KEY)
    if isinstance(about, Mapping) and "format_version" in about:
        # It speaks of the file, and would be wrong in any copy made after the next step.
        uns = {name: with_missing_names(it) for name, it in source.uns.items() if name != KEY}
        source = replace(source, uns=uns)
        try:
            if not source.options.keys() & {"layer", "use_raw"} and (
                now := _resumed(source, about)
            ):
                return now, _read_history(about)
        except GpukitError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"uns['gpukit'] of {source.label} is damaged ({error!r}). {_AFRESH}"
            ) from error
    return Annotations.of_source(source), ()


def _resumed(source: Source, about: Mapping[str, Any]) -> Annotations | None:
    """Return the annotations over the counts, if those and the stored factors still give `X`."""
    version = about["format_version"]
    if not isinstance(version, numbers.Integral) or int(version) < 1:
        raise ValueError(f"{version} is no format version")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{source.label} was written by a newer gpukit, in format {version}; this one reads "
            f"up to format {FORMAT_VERSION}. Upgrade gpukit to resume it. {_AFRESH}"
        )
    if (described := about.get("resume")) is None:
        return None
    described = _with_only(json.loads(described.get("keys", "null")), described)
    same_shape = source.matrix.shape == tuple(described["shape"])
    if same_shape and _digest(source.matrix) == described["x_digest"]:
        if described["matrix"] == "X":
            return _restored(source, described)
        others = dict(source.matrices)
        opener = others.pop(described["matrix"].removeprefix("layers/"), None)
        if opener is not None and _digest(matrix := opener()) == described["matrix_digest"]:
            now = _restored(replace(source, matrix=matrix, matrices=others), described)
            path = source.location
            if isinstance(path, str) and written_x.is_untouched(Path(path), described):
                return now
            if written_x.follows_from(source.matrix, matrix, now.state.values):
                return now
    warn(
        f"The cells, genes or values of {source.label} were changed after gpukit wrote them, "
        "so it does not resume: its X is opened like any other. "
        + (_AFRESH if "counts" in source.matrices else "")
    )
    return None


def _digest(matrix: Matrix) -> str:
    try:
        return matrix_digest(matrix.offsets(), matrix.read)
    finally:
        matrix.release_buffers()


def _restored(source: Source, described: Mapping[str, Any]) -> Annotations:
    """Return the annotations, with the results owned by steps again and no longer by the source."""
    start, listed = Annotations.of_source(source), json.loads(described["results"])
    results = _read_results(source, listed)
    state = replace(
        start.state, results=results, transforms=_read_transforms(described, start.state)
    )
    if "factors" in described:
        shape = source.matrix.shape[:1]
        state = replace(state, factors=stored_numbers(described["factors"], shape, above=0))
    if "log_base" in described:
        if not (base := float(described["log_base"])) > 1:
            raise ValueError(f"{base} is no base of a logarithm")
        state = replace(state, log_base=base)
    state = saved_scores.with_queries(state, source, described)

    rest: dict[str, Any] = {
        axis: getattr(source, axis).drop(columns=[name for slot, name in results if slot == axis])
        for axis in AXES
    }
    for slot in MAPPING_SLOTS:
        rest[slot] = {it: v for it, v in getattr(source, slot).items() if (slot, it) not in results}
    placed = dict(start.placed)
    for key in results.keys() & placed.keys():
        placed[key] = placed[key][0], "step"
    keys = [*json.loads(described.get("handmade", "[]")), *(it["key"] for it in listed)]
    handmade = frozenset((slot, name) for slot, name in keys) - results.keys()
    labels = ranked_groups.read_labels(source, described)
    return Annotations(
        replace(source, **rest), state, start.slots, placed, handmade=handmade, group_labels=labels
    )


def _read_transforms(described: Mapping[str, Any], state: State) -> tuple[Transform, ...]:
    stored = {"scale": described["scaling"]} if "scaling" in described else {}
    if listed := described.get("transforms"):
        stored = {name: listed[name] for name in json.loads(listed["order"])}
    transforms = []
    for name, it in stored.items():
        try:
            transform = _TRANSFORMS[name].restored(it, state.kept)
        except InputError as error:
            raise ValueError(str(error)) from None
        transforms.append(replace(transform, cells=None) if it.get("of_other_cells") else transform)
    return tuple(transforms)


@dataclass(kw_only=True, eq=False)
class _EarlierStep(Step):
    """Stands for a step from before the file. Its results hold their arrays, so it never runs."""

    name: str  # type: ignore[misc]

    def footprint(self, work: Workload) -> NoReturn:
        raise InputError(f"{self.name} ran before the file was written.")

    def run(self, context: StepContext) -> NoReturn:
        raise InputError(f"{self.name} ran before the file was written.")


def _read_results(source: Source, listed: list[dict[str, Any]]) -> dict[Key, Result]:
    """Leave out what another program has changed since: that is the user's."""
    steps: dict[int, Step] = {}
    results = {}
    for entry in listed:
        slot, name = entry["key"]
        table = getattr(source, slot) if slot in (*AXES, *MAPPING_SLOTS) else {}
        if name not in table or value_digest(value := table[name]) != entry["digest"]:
            continue
        step = steps.setdefault(entry["run"], _EarlierStep(name=str(entry["step"])))
        value = columns.array_of(value).copy() if slot in AXES else value
        bases = (it if isinstance(it, str) else tuple(it) for it in entry["built_on"])
        built_on = _renamed(bases, "scaling", "transforms")
        results[slot, name] = Result(step, value, built_on, object() if built_on else "")
    return results


def _renamed(bases: Iterable[Any], old: str, new: str) -> frozenset[Any]:
    """Files call all transforms "scaling", after the only one that format 1 has."""
    return frozenset(new if it == old else it for it in bases)


def _describe_handmade(now: Annotations) -> list[Key]:
    keys = [(axis, name) for axis in AXES for name in now[axis] if isinstance(name, str)]
    origins = {key: now.origin(key) for key in keys}
    return [
        key
        for key, it in origins.items()
        if it == "user" or (it == "source" and key in now.handmade)
    ]


def _describe_results(now: Annotations) -> list[dict[str, Any]]:
    """List what steps made and the user has left as it was. One run's entries share a number."""
    runs: dict[int, int] = {}
    return [
        {
            "key": key,
            "step": result.step.name,
            "run": runs.setdefault(id(result.step), len(runs)),
            "built_on": sorted(_renamed(result.built_on, "transforms", "scaling"), key=str),
            "digest": value_digest(now[key[0]][key[1]]),
        }
        for key, result in now.state.results.items()
        if key in now and now.origin(key) == "step"
    ]


def _as_argument(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(value)
    return ... if value == "..." else value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        small = value.size <= _MOST_LISTED
        return value.tolist() if small else f"<{value.dtype} array of shape {value.shape}>"
    return "..." if value is ... else str(value)
