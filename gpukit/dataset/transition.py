"""Taking over what a step made, and dropping what no longer holds."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpukit.dataset import columns
from gpukit.engine.dispatch import dispatch
from gpukit.errors import InputError, warn
from gpukit.steps.base import Scene, Workload
from gpukit.steps.filters import is_narrowed
from gpukit.steps.state import ARRAY_SLOTS, AXES, Made
from gpukit.steps.variable_genes.step import MARKS

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from gpukit.dataset.annotations import Annotations
    from gpukit.dataset.history import Stage
    from gpukit.engine.budget import Footprint
    from gpukit.engine.session import Cost
    from gpukit.engine.store import Store
    from gpukit.steps.base import Outcome, Step
    from gpukit.steps.state import Basis, Key, State

_log = logging.getLogger("gpukit")


def workload(store: Store, now: Annotations, backend: str) -> Workload:
    """Measure the sizes that a step would meet."""
    obs, var, kept = now["obs"], now["var"], now.state.kept
    by_cell = [obs, *now["obsm"].values(), *now["obsp"].values()]
    return Workload(
        backend,
        *now.source.matrix.shape,
        entries=store.size.entries,
        cells=len(kept.obs),
        genes=len(kept.var),
        bytes_a_cell=sum(map(columns.nbytes, by_cell)) / len(kept.obs),
        seen=store.values is not None,
        scaled=now.state.scaling is not None,
        has_totals=store.remembers(backend, ("cells", kept.var)) and not is_narrowed(now.state),
        marked={name: int(var[name].sum()) for name, it in var.dtypes.items() if it.kind == "b"},
        widths={name: it.shape[1] for name, it in now["obsm"].items() if it.ndim == 2},
        edges={name: int(it.size) for name, it in now["obsp"].items()},
        levels={name: len(it.categories) for name, it in obs.dtypes.items() if it == "category"},
    )


def advance(store: Store, now: Annotations, step: Step) -> tuple[Annotations, list[Key], Cost]:
    """Run a step. Return the annotations after it, what it read of the user's, and its cost."""

    def take_over(scene: Scene, outcome: Outcome) -> tuple[Annotations, list[Key]]:
        state = _settle(now, step, outcome)
        return now.moved_to(state, _arrays(outcome.entries)), scene.user_inputs

    (after, user_inputs), cost = _run(store, now, step, take_over)
    return after, user_inputs, cost


def compute_again(store: Store, now: Annotations, stages: Sequence[Stage]) -> Annotations:
    """Return the annotations of an earlier state, with the arrays that had been dropped."""
    read_before = {id(stage.step): set(stage.user_inputs) for stage in stages}
    wanted = {key: made for key, made in now.state.made.items() if key[0] in ARRAY_SLOTS}
    missing = {key: made for key, made in wanted.items() if key[1] not in now[key[0]]}
    lost: set[Key] = set()
    while missing:
        made = next(it for it in missing.values() if not it.built_on & missing.keys())
        keys = [key for key, it in missing.items() if it.step is made.step]
        try:
            if made.built_on & lost:
                raise InputError("what it was built on is gone.")
            (scene, outcome), _ = _run(store, now, made.step, lambda *both: both)
            if changed := set(scene.user_inputs) ^ read_before.get(id(made.step), set()):
                slot, name = min(changed)
                raise InputError(f"{slot}[{name!r}] is no longer what it was built on.")
            now = now.moved_to(now.state, {key: outcome.entries[key] for key in keys})
        except InputError as error:
            warn(f"The results of {made.step.name} could not be computed again: {error}")
            lost.update(keys)
            others = {key: it for key, it in now.state.made.items() if it.step is not made.step}
            now = now.moved_to(replace(now.state, made=others), {})
        missing = {key: it for key, it in missing.items() if key not in keys}
    return now


def _run(
    store: Store, now: Annotations, step: Step, finish: Callable[[Scene, Outcome], Any]
) -> tuple[Any, Cost]:
    def work(counts: Any) -> Any:
        scene = Scene(counts, now.state, now)
        return finish(scene, step.run(scene))

    def footprint(backend: str, workers: int) -> Footprint:
        return step.worker_footprint(workload(store, now, backend), workers)

    return dispatch(step.name, store, footprint, now.nbytes(), work)


def _arrays(entries: Mapping[Key, Any]) -> dict[Key, Any]:
    return {key: value for key, value in entries.items() if key[0] in ARRAY_SLOTS}


def _settle(now: Annotations, step: Step, outcome: Outcome) -> State:
    """Return the step's state with its entries added, less what was built on what it changed."""
    state, entries = outcome.state, outcome.entries
    older = {key: made for key, made in state.made.items() if key not in entries}
    changed: set[Basis] = now.state.differences(state)
    bases = {basis for made in older.values() for basis in made.built_on}
    changed |= {
        key for key in entries if key in bases and not _already_holds(now, key, entries[key])
    }

    marks = older.get(MARKS)
    narrowed_to_marks = marks is not None and state.kept.var.take(marks.value).all()
    spared = marks.step if marks and narrowed_to_marks else None
    dropped: dict[Key, Made] = {}
    while outdated := {
        key: made
        for key, made in older.items()
        if key not in dropped
        and made.built_on & (changed - {"genes"} if made.step is spared else changed)
    }:
        dropped |= outdated
        changed |= outdated.keys()
    if dropped:
        names = ", ".join(dict.fromkeys(made.step.name for made in dropped.values()))
        _log.warning(
            "%s changed what these were built on, so their results went: %s", step.name, names
        )
        if beneath := [f"{at}[{it!r}]" for at, it in dropped if it in getattr(now.source, at)]:
            _log.warning("These are the source's own again: %s", ", ".join(beneath))

    made = {key: it for key, it in older.items() if key not in dropped}
    for key, value in entries.items():
        held, recipe = None if key[0] in ARRAY_SLOTS else value, outcome.recipes.get(key, object())
        made[key] = Made(step, held, outcome.built_on, recipe, outcome.covers)
    return replace(state, made=made)


def _already_holds(now: Annotations, key: Key, value: Any) -> bool:
    slot: Any = key[0]
    if key[1] not in now[slot]:
        return False
    if slot in AXES:
        return columns.same_values(
            columns.array_of(now[slot][key[1]]), now.state.kept[slot].take(value)
        )
    return columns.same_values(now[slot][key[1]], value)
