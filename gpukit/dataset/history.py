"""What was run on a dataset."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpukit.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpukit.steps.base import Step
    from gpukit.steps.state import Key, State


@dataclass(frozen=True)
class Record:
    """One step of `Dataset.history`.

    Attributes
    ----------
    name, params
        The method, and all of its arguments.
    seconds
        How long the whole call took.
    backend, chunk_size
        What the settings resolved to.
    peak_device_bytes, peak_host_bytes
        The most memory that gpukit held meanwhile, resident counts included.
    """

    name: str
    params: dict[str, Any]
    seconds: float
    backend: str
    chunk_size: int
    peak_device_bytes: int
    peak_host_bytes: int


@dataclass(frozen=True)
class Stage:
    """A record, with what it takes to replay the step or to go back before it."""

    record: Record
    step: Step
    before: State
    user_inputs: tuple[Key, ...]
    #: `settings.chunk_size`, which decides the last bits of some sums.
    chunk_size_setting: int | None
    #: For a subset, the expression of a script that selects it.
    selection: str | None = None


def find_stage(stages: Sequence[Stage], step: int | str) -> int:
    """Return the position of a step given by index, or by the name of its first run."""
    names = [stage.record.name for stage in stages]
    if isinstance(step, str) and step in names:
        return names.index(step)
    is_index = isinstance(step, numbers.Integral) and not isinstance(step, bool)
    if is_index and -len(names) <= int(step) < len(names):
        return int(step) % len(names)
    raise InputError(f"There is no step {step!r} to go back to. The history is {names}.")
