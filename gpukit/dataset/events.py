"""Telling widgets and profilers what datasets do."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from gpukit.dataset.dataset import Dataset
    from gpukit.dataset.history import Record

#: Called after any dataset changed, in the thread that changed it: with the record of a step, or
#: with None after a rewind or a move of the counts. A listener must not raise.
listeners: list[Callable[[Dataset, Record | None], None]] = []


def announce(dataset: Dataset, record: Record | None = None) -> None:
    """Call every listener."""
    for listener in tuple(listeners):
        listener(dataset, record)
