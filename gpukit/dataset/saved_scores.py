"""What a file notes of the queries on scores, so that repeating both removes no more cells."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.steps.scores import ScoreRecipe
from gpukit.steps.scrublet.step import CALL, SCORE, FilteredRun, Scrublet, batches_digest

if TYPE_CHECKING:
    from collections.abc import Hashable, Mapping

    from gpukit.dataset.annotations import Annotations
    from gpukit.io.source import Source
    from gpukit.steps.state import State


def describe_queries(now: Annotations) -> dict[str, Any]:
    """Return the entries of `uns["gpukit"]["resume"]`; none if no query has read a score."""
    state, arrays = now.state, {}
    listed: list[dict[str, Any]] = []
    own: dict[Hashable, Mapping[str, tuple[Any, Hashable]]] = {
        it.name: it.columns for it in state.filters if it.axis == "obs"
    }
    for name, read in {**state.queried_scores, **own}.items():
        for column, (values, recipe) in read.items():
            if not (isinstance(recipe, ScoreRecipe) and recipe.values == state.values):
                continue
            result = state.results.get(key := ("obs", column))
            is_current = result is not None and result.recipe == recipe
            spelled = sorted(name) if isinstance(name, frozenset) else name
            if not (result and result.value is values and key in now and now.origin(key) == "step"):
                arrays[str(len(listed))] = np.asarray(state.kept.obs.take(values))
            listed.append(
                {"query": spelled, "column": column, "call": recipe.call, "current": is_current}
            )
    described: dict[str, Any] = {}
    if listed:
        described["queried_scores"] = {"listed": json.dumps(listed), **arrays}
    if doublets := state.results.get(("obs", SCORE)):
        if isinstance(doublets.recipe, FilteredRun) and state.base.obs.is_everything:
            described["filtered_scrublet"] = doublets.recipe.call
        elif isinstance(doublets.step, Scrublet) and any(
            it.keys() & {SCORE, CALL} for it in own.values()
        ):
            described["filtered_scrublet"] = repr(doublets.step)
    return described


def with_queries(state: State, source: Source, described: Mapping[str, Any]) -> State:
    """Return a resumed state that knows what `describe_queries` noted."""
    stored, results = described.get("queried_scores", {}), dict(state.results)
    queried: dict[Hashable, dict[str, tuple[Any, Hashable]]] = {}
    for at, it in enumerate(json.loads(stored.get("listed", "[]"))):
        key, recipe = ("obs", it["column"]), ScoreRecipe(it["call"], state.values)
        if key in results and it["current"]:
            results[key] = replace(results[key], recipe=recipe)
        values = stored.get(str(at), results[key].value if key in results else None)
        if values is not None:
            if values.shape != (len(state.kept.obs),):
                raise ValueError(f"the scores of a query have the shape {values.shape}")
            name = it["query"] if isinstance(it["query"], str) else frozenset(it["query"])
            queried.setdefault(name, {})[it["column"]] = values, recipe
    if (call := described.get("filtered_scrublet")) and (key := ("obs", SCORE)) in results:
        about = results.get(("uns", Scrublet.name))
        labels = source.obs.get(about.value.get("batched_by")) if about else None
        batches = None if labels is None else batches_digest(labels)
        results[key] = replace(results[key], recipe=FilteredRun(str(call), batches))
    return replace(state, results=results, queried_scores=queried)
