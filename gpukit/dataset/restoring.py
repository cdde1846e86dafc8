"""The state that `saved` describes, made again. Nothing in it is computed or evaluated."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.dataset import columns
from gpukit.dataset.annotations import MAPPING_SLOTS, Annotations
from gpukit.engine.budget import Footprint
from gpukit.io.writing.digests import value_digest
from gpukit.steps.base import Outcome, Step
from gpukit.steps.state import ARRAY_SLOTS, AXES, Made, Scaling

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from gpukit.io.source import Source
    from gpukit.steps.base import Scene, Workload
    from gpukit.steps.state import Key


@dataclass(kw_only=True, eq=False)
class _Stored(Step):
    """Stands for a step from before the file. After a rewind it gives the file's arrays again."""

    name: str  # type: ignore[misc]
    arrays: dict[Key, Any] = field(default_factory=dict)

    def footprint(self, work: Workload) -> Footprint:
        return Footprint(reads_counts=False)

    def run(self, scene: Scene) -> Outcome:
        return Outcome(scene.state, dict(self.arrays))


def restore(source: Source, described: Mapping[str, Any]) -> Annotations:
    """Return the annotations, with the results owned by steps again and no longer by the source."""
    start, (n_obs, n_vars) = Annotations.of_source(source), source.matrix.shape
    made = _results(source, json.loads(described["results"]))
    state = replace(start.state, made=made)
    if "factors" in described:
        state = replace(state, factors=_numbers(described["factors"], n_obs, above=0))
    if "log_base" in described:
        state = replace(state, log_base=_number(described["log_base"], above=1))
    if scaling := described.get("scaling"):
        mean, std = _numbers(scaling["mean"], n_vars), _numbers(scaling["std"], n_vars, above=0)
        most = _number(scaling["max_value"], above=0) if "max_value" in scaling else None
        state = replace(state, scaling=Scaling(mean, std, bool(scaling["zero_center"]), most))

    rest: dict[str, Any] = {
        axis: getattr(source, axis).drop(columns=[name for slot, name in made if slot == axis])
        for axis in AXES
    }
    for slot in MAPPING_SLOTS:
        rest[slot] = {it: v for it, v in getattr(source, slot).items() if (slot, it) not in made}
    placed = dict(start.placed)
    for key in made.keys() & placed.keys():
        placed[key] = placed[key][0], "step"
    return Annotations(replace(source, **rest), state, start.slots, placed)


def _results(source: Source, listed: list[dict[str, Any]]) -> dict[Key, Made]:
    """Leave out what another program has changed since: that is the user's."""
    steps: dict[int, _Stored] = {}
    made = {}
    for entry in listed:
        slot, name = entry["key"]
        table = getattr(source, slot) if slot in (*AXES, *MAPPING_SLOTS) else {}
        if name not in table or value_digest(value := table[name]) != entry["digest"]:
            continue
        step = steps.setdefault(entry["run"], _Stored(name=str(entry["step"])))
        if slot in ARRAY_SLOTS:
            step.arrays[slot, name], value = value, None
        elif slot in AXES:
            value = columns.array_of(value).copy()
        built_on = frozenset(it if isinstance(it, str) else tuple(it) for it in entry["built_on"])
        made[slot, name] = Made(step, value, built_on, object() if built_on else "")
    return made


def _numbers(stored: Any, length: int, above: float = -np.inf) -> NDArray[np.float64]:
    """Kernels index these unchecked."""
    array = np.ascontiguousarray(stored, np.float64)
    if array.shape != (length,) or not ((array > above) & np.isfinite(array)).all():
        raise ValueError("its factors do not fit the matrix")
    return array


def _number(stored: Any, above: float) -> float:
    if not (number := float(stored)) > above:
        raise ValueError(f"{number} is out of range")
    return number
