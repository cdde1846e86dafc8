"""Filters written as pandas queries."""

from __future__ import annotations

import ast
import re
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukit.errors import GpukitWarning, InputError, warn
from gpukit.steps import checks
from gpukit.steps.state import NOUNS, Filter, describe

if TYPE_CHECKING:
    from collections.abc import Hashable

    from numpy.typing import NDArray

    from gpukit.engine.selection import Selection
    from gpukit.steps.base import StepContext
    from gpukit.steps.state import Axis, State

# Text in quotes comes first, so that a backtick inside it stays text.
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_CONSTANTS = {"inf", "Inf"}
_BOUNDS = ast.Lt | ast.LtE | ast.Gt | ast.GtE
#: What `run(max_pct_mt=None)` and `run(doublets=False)` lift their filters with.
KEEP_DOUBLETS = "predicted_doublet | ~predicted_doublet"
NO_MITOCHONDRIAL_BOUND = "not pct_counts_mt < 0"


class LiftedQueryWarning(GpukitWarning):
    """The dashboard leaves this out, as its preview has shown the cells that come back."""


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


def query_filter(context: StepContext, axis: Axis, query: str, given: str | None) -> Filter:
    """Make a filter that holds the columns it reads, so that it can be evaluated again later."""
    read, state, tables = columns_read(query), context.state, context.tables
    name = read if given is None else f"name={given}"
    earlier = _filter_named(state, axis, name)
    columns: dict[str, tuple[Any, Hashable]] = {}
    barred = earlier.barred if earlier and earlier.columns.keys() == read else None
    from_file = state.queried_scores.get(name, {}) if axis == "obs" else {}
    for column in sorted(read):
        saved = (earlier.columns if earlier else from_file).get(column)
        if column not in tables[axis] and (saved or column == "index"):
            columns[column] = saved or (tables.whole_column(axis, column), None)
            continue
        context.read(axis, column, asked_by=f"The query {query!r}")
        if tables.origin((axis, column)) != "step":
            columns[column] = tables.whole_column(axis, column), None
            continue
        result = state.results[axis, column]
        # QC that was run again after later filters must not move a filter that stands before them.
        is_same = saved is not None and saved[1] == result.recipe
        columns[column] = saved if saved and is_same else (result.value, result.recipe)
        if saved and not is_same and earlier and earlier.passes is not None and result.covers:
            barred = ~earlier.passes & ~result.covers.mask()
    return Filter(axis, name, query, columns, barred)


def warn_if_lifted(step: str, new: Filter, before: State, after: State) -> None:
    """Say so if a query brought rows back in another way than by the numbers of its bounds."""
    old = _filter_named(before, new.axis, new.name)
    if old is None or old.passes is None or new.test in (NO_MITOCHONDRIAL_BOUND, KEEP_DOUBLETS):
        return
    back = np.count_nonzero(~old.passes[after.kept[new.axis].positions])
    if back and old.test == new.test and all(it[1] is None for it in new.columns.values()):
        warn(
            f"The query {new.test!r} no longer removes {back:,} {NOUNS[new.axis]}, as their labels "
            "have changed since it ran, so they came back. To keep them out, call ds.rewind().",
            LiftedQueryWarning,
        )
    elif back and not _terms(str(old.test)) <= _terms(str(new.test)):
        why = "reads the same columns" if isinstance(new.name, frozenset) else "has the same name"
        warn(
            f"The query {new.test!r} {why} as {old.test!r}, so it lifted that one, and {back:,} "
            f"{NOUNS[new.axis]} came back. To keep both, call ds.rewind() and give this one a name "
            f"of its own: {step}(query={new.test!r}, name='...').",
            LiftedQueryWarning,
        )


def warn_of_missing_values(before: State, after: State) -> None:
    """Say so if rows stay out only because they were hidden when a query's column was made."""
    import pandas as pd

    for new in after.filters:
        old = _filter_named(before, new.axis, new.name)
        if old and old.passes is not None and new.passes is not None and old.columns is new.columns:
            failing = np.flatnonzero(old.passes & ~new.passes)
            for name, (values, _) in new.columns.items():
                if missing := int(pd.isna(values.take(failing)).sum()):
                    warn(
                        f"{missing:,} {NOUNS[new.axis]} stay out because they have no value in "
                        f"{describe((new.axis, name))}, which the query {new.test!r} reads."
                    )


def _filter_named(state: State, axis: Axis, name: object) -> Filter | None:
    return next((it for it in state.filters if (it.axis, it.name) == (axis, name)), None)


def _terms(query: str) -> set[str]:
    """Return what a query demands, leaving out the numbers of its bounds.

    >>> _terms("5 < x <= 9") == _terms("(x < 7.5) & (x >= -1)")
    True
    >>> _terms("x != 1") == _terms("x != 2")
    False
    """

    def spelled(node: ast.expr) -> str:
        is_number = all(not isinstance(it, ast.Name) for it in ast.walk(node))
        return "#" if is_number else ast.unparse(node)

    def terms(node: ast.expr) -> set[str]:
        if isinstance(node, ast.BoolOp):
            parts = [terms(it) for it in node.values]
            either = {" or ".join(sorted(str(sorted(it)) for it in parts))}
            return set().union(*parts) if isinstance(node.op, ast.And) else either
        if isinstance(node, ast.UnaryOp):
            return {f"not {sorted(terms(node.operand))}"}
        if isinstance(node, ast.Compare) and all(isinstance(it, _BOUNDS) for it in node.ops):
            sides = pairwise(map(spelled, (node.left, *node.comparators)))
            return {
                " < ".join(pair if isinstance(sign, ast.Lt | ast.LtE) else pair[::-1])
                for sign, pair in zip(node.ops, sides, strict=True)
            }
        return {ast.unparse(node)}

    # As in pandas, & and | bind like `and` and `or`.
    plain = _QUOTED.sub(
        lambda it: f" _{(it[1][1:-1] if it[2] is None else it[2]).encode().hex()} ", query
    )
    plain = plain.replace("&", " and ").replace("|", " or ")
    return terms(ast.parse(plain.strip(), mode="eval").body)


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
