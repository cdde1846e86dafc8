"""Filters written as pandas queries."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import InputError
from gpukit.steps import checks
from gpukit.steps.state import Filter

if TYPE_CHECKING:
    from collections.abc import Hashable

    from numpy.typing import NDArray

    from gpukit.engine.selection import Selection
    from gpukit.steps.base import Scene
    from gpukit.steps.state import Axis

# Text in quotes comes first, so that a backtick inside it stays text.
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_CONSTANTS = {"inf", "Inf"}


def columns_read(query: str) -> frozenset[str]:
    """Name the columns that a query reads.

    >>> sorted(columns_read("abs(score) < 5 and `cell type` != 'B'"))
    ['cell type', 'score']
    """
    quoted = {match[2] for match in _QUOTED.finditer(query) if match[2] is not None}
    try:
        nodes = list(ast.walk(ast.parse(_QUOTED.sub("(0)", query).strip(), mode="eval")))
    except (SyntaxError, ValueError) as error:
        hint = " Write values into the text, in place of @names." if "@" in query else ""
        raise InputError(
            f"The query {query!r} is not an expression ({error.args[0]}).{hint}"
        ) from None
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    if not (read := names - _CONSTANTS | quoted):
        raise InputError(f"The query {query!r} reads no column.")
    return frozenset(read)


def _compared_with_numbers(query: str) -> set[str]:
    """Name the columns that stand on one side of a comparison with a number on the other."""
    names: set[str] = set()
    for node in ast.walk(ast.parse(_QUOTED.sub("('')", query).strip(), mode="eval")):
        if isinstance(node, ast.Compare):
            sides = [
                it
                for side in (node.left, *node.comparators)
                for it in getattr(side, "elts", [side])
            ]
            if any(type(getattr(side, "value", None)) in (int, float) for side in sides):
                names |= {side.id for side in sides if isinstance(side, ast.Name)}
    return names


def query_filter(scene: Scene, axis: Axis, query: str) -> Filter:
    """Make a filter that holds the columns it reads, so that it can be evaluated again later."""
    name, state = columns_read(query), scene.state
    earlier = next((it for it in state.filters if (it.axis, it.name) == (axis, name)), None)
    columns: dict[str, tuple[Any, Hashable]] = {}
    barred = earlier.barred if earlier else None
    for column in sorted(name):
        saved = earlier.columns[column] if earlier else None
        if column not in scene.tables[axis]:
            if saved:
                columns[column] = saved
                continue
            if column == "index":
                columns[column] = scene.tables.whole_column(axis, column), None
                continue
        scene.read(axis, column, asked_by=f"The query {query!r}")
        if scene.tables.origin((axis, column)) != "step":
            known = saved[0] if saved and saved[1] is None else None
            columns[column] = scene.tables.whole_column(axis, column, known), None
            continue
        made = state.made[axis, column]
        # QC that was run again after later filters must not move a filter that stands before them.
        columns[column] = saved if saved and saved[1] == made.recipe else (made.value, made.recipe)
        if earlier and earlier.passes is not None and made.covers and columns[column] is not saved:
            barred = ~earlier.passes & (made.covers.ranks() < 0)
    return Filter(axis, name, query, columns, barred)


def evaluate_query(query: Filter, among: Selection) -> NDArray[np.bool_]:
    """Return the verdict for each of these positions. A missing verdict is no."""
    import pandas as pd

    columns = {name: among.take(values) for name, (values, _) in query.columns.items()}
    for name in _compared_with_numbers(str(query.test)) & columns.keys():
        labels = getattr(columns[name], "categories", columns[name])
        if pd.api.types.infer_dtype(labels) == "string":
            raise InputError(
                f"The query {query.test!r} compares {name}, which holds text, with a number, and "
                "the two are never equal. Put the number in quotes."
            )
    try:
        verdict = pd.DataFrame(columns, copy=False).eval(
            str(query.test).strip(), engine="python", local_dict={}, global_dict={}
        )
    except Exception as error:  # pandas passes on whatever the expression raises.
        raise InputError(f"The query {query.test!r} cannot be evaluated: {error}") from error
    passes = checks.marks(f"The result of the query {query.test!r}", verdict, len(among))
    return passes if query.barred is None else passes & ~np.asarray(among.take(query.barred))
