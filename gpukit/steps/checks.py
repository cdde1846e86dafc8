"""Checks of arguments. Each returns a plain Python value, which a script can spell."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from gpukit.errors import InputError


def _refuse(name: str, wanted: str, value: Any) -> NoReturn:
    raise InputError(f"{name} must be {wanted}, not {value!r}.")


def whole(
    name: str, value: Any, least: int, most: float = math.inf, *, optional: bool = False
) -> Any:
    """Check a whole number within inclusive bounds."""
    if value is None and optional:
        return None
    if not (_is_number(value) and least <= value <= most and value % 1 == 0):
        upper = "up" if most == math.inf else f"to {most:,}"
        _refuse(name, f"a whole number from {least} {upper}", value)
    return int(value)


def number(name: str, value: Any, least: float = -math.inf, *, optional: bool = False) -> Any:
    """Check a number, which may be infinite but not NaN."""
    if value is None and optional:
        return None
    if not (_is_number(value) and value >= least):
        _refuse(name, "a number" if least == -math.inf else f"a number from {least} up", value)
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def positive(name: str, value: Any, most: float = math.inf, *, optional: bool = False) -> Any:
    """Check a finite number above zero."""
    if value is None and optional:
        return None
    if not (_is_number(value) and 0 < value <= most and math.isfinite(value)):
        _refuse(name, "a number above 0" + ("" if most == math.inf else f", at most {most}"), value)
    return number(name, value)


def flag(name: str, value: Any) -> bool:
    """Check True or False."""
    if not isinstance(value, bool | np.bool_):
        _refuse(name, "True or False", value)
    return bool(value)


def text(name: str, value: Any, *, optional: bool = False) -> Any:
    """Check text that is not empty."""
    if value is None and optional:
        return None
    if not isinstance(value, str) or not value.strip():
        _refuse(name, "text", value)
    return str(value)


def choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    """Check one of a few words."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        _refuse(name, "one of " + ", ".join(map(repr, choices)), value)
    return None if value is None else str(value)


def seed(value: Any) -> Any:
    """Check a random seed."""
    return whole("random_state", value, 0, 2**32 - 1)


def several(value: Any) -> list[Any]:
    """Take one thing, several or None as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def array(name: str, value: Any) -> np.ndarray[Any, Any]:
    """Check that nested lists are of even length."""
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length.") from None


def marks(name: str, values: Any, size: int) -> np.ndarray[Any, np.dtype[np.bool_]]:
    """Check a True or False for each of `size` things. A missing value is False."""
    import pandas as pd

    series = pd.Series(values) if np.ndim(values) == 1 else pd.Series([], dtype=float)
    known = series.dropna().astype(object) if series.dtype != bool else series
    if len(series) != size or pd.api.types.infer_dtype(known) not in ("boolean", "empty"):
        raise InputError(f"{name} must be {size:,} values of True or False.")
    return np.array(series.astype("boolean").fillna(False).array, bool)


def refuse_others(step: str, given: dict[str, Any], **harmless: tuple[Any, ...]) -> None:
    """Let scanpy's other arguments pass only where they ask for what gpukit does anyway."""
    allowed = {"inplace": (True,), "copy": (False,), **harmless}
    for name, value in given.items():
        if name not in allowed:
            raise InputError(f"{step} does not support the argument {name!r}.")
        if not any(isinstance(value, type(it)) and value == it for it in allowed[name]):
            hint = " Choose the matrix in gk.open." if name in ("layer", "use_raw") else ""
            raise InputError(f"{step} supports only {name}={allowed[name][0]!r}.{hint}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
