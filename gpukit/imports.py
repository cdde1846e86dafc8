"""Importing large libraries, which is most of a small analysis, in less time."""

import gc
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import TypeVar

_Result = TypeVar("_Result")
_foreseen: ContextVar[tuple[str, ...]] = ContextVar("foreseen", default=())


def import_large(name: str) -> ModuleType:
    """Import a module without garbage collections, which would visit all its objects in vain.

    The collector must be on again at exit, and nothing frozen: otherwise Python may not flush the
    files that the user left open.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # The pair moves all objects to the oldest generation.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


@contextmanager
def foreseeing(*names: str) -> Iterator[None]:
    """Let `import_meanwhile` know that these modules will be needed."""
    token = _foreseen.set(names)
    try:
        yield
    finally:
        _foreseen.reset(token)


def import_meanwhile(work: Callable[[], _Result]) -> _Result:
    """Do work that takes one core and not the GIL, and meanwhile import what is foreseen.

    The work must load or list no libraries, as the loader's lock and the GIL could deadlock.
    """
    if not (names := [it for it in _foreseen.get() if it not in sys.modules]):
        return work()
    with ThreadPoolExecutor(1, "gpukit-meanwhile") as thread:
        future = thread.submit(work)
        for name in names:
            with suppress(ImportError):  # The step that needs the module will say so.
                import_large(name)
        return future.result()
