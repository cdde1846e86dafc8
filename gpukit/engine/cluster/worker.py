"""On a worker: the tasks, and what they keep. One thread does the work, through `execute`."""

import asyncio
import itertools
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from gpukit import progress
from gpukit.backends.protocol import Backend
from gpukit.blocks import ValueRange
from gpukit.config import settings
from gpukit.engine.budget import Footprint
from gpukit.engine.cluster.checksums import Frames, fetch_chunk, pack, unpack
from gpukit.engine.pipeline import Counts
from gpukit.engine.residency import Residency
from gpukit.engine.session import Cost, execute
from gpukit.engine.store import Store
from gpukit.errors import GpukitError, GpukitWarning, InputError, MemoryBudgetError
from gpukit.io.matrices import carried, lazy
from gpukit.threads import use_threads

Work = Callable[..., Any]
PROGRESS_SECONDS = 0.2
_thread = ThreadPoolExecutor(1, "gpukit-work")
#: Results that stay in this process, by their task's key. Dask would move them, or spill them.
_kept: dict[str, Any] = {}
_cancelled: set[str] = set()


class LostError(Exception):
    """Workers are gone, or lack what the driver took them to have. It may name their addresses."""


@dataclass
class Reply:
    """What came of an order."""

    value: Any = None
    cost: Cost | None = None
    #: Of a share that was read whole: its entries, their bytes and their values.
    contents: tuple[int, float, ValueRange] | None = None
    #: Hashes of how that was cut into blocks, and of what those held.
    cut: int = 0
    digest: int = 0
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)
    #: Every share on the worker, since work on one may evict blocks of another.
    held: dict[str, Residency] = field(default_factory=dict)
    #: On the driver: the worker's address, and the future whose release frees what it kept.
    address: str = ""
    future: Any = None


def run(key: str, topic: str, order: Frames, *sent: Frames) -> Frames:
    """Be the task of an order: wait for its work, and publish how far that is."""
    from distributed import get_worker, rejoin, secede

    lazy.Remote.fetch, done = partial(fetch_chunk, worker=get_worker()), 0.0

    def watch(_activity: str, units: int, total: int) -> None:
        nonlocal done
        if key in _cancelled:
            raise asyncio.CancelledError  # It passes through `except Exception` in libraries.
        done = units / max(total, 1)

    # Dask retires no worker with such a task, and can compute the chunks that this one waits for.
    secede()
    work = _thread.submit(progress.watched_by(watch)(_answer), key, order, sent)
    while not wait([work], PROGRESS_SECONDS).done:
        get_worker().log_event(topic, (key, done))
    rejoin()  # Or the next task would get a new thread, and a new row in the dashboard.
    return work.result()


def hand_over(key: str, _reply: Frames) -> Frames:
    """Be the task that gives a kept result to Dask, for another worker."""
    return pack([it for it in _kept.copy().items() if it[0] == key], "input")


def plugin() -> Any:
    """Return a plugin for `note_release`. It travels by value: a worker without gpukit starts."""
    from distributed import WorkerPlugin

    class Releases(WorkerPlugin):
        name, idempotent, module = "gpukit", True, __name__

        def transition(self, key: str, start: str, finish: str, **_: object) -> None:
            note = getattr(sys.modules.get(self.module), "note_release", None)
            if note and finish in {"cancelled", "released", "forgotten"}:
                note(key, start)

    return Releases()


def note_release(key: str, state: str) -> None:
    """Stop the work of a task that Dask has released, or free what it kept."""
    (_cancelled.add if state in {"executing", "long-running"} else _cancelled.discard)(key)
    if key in _kept:
        _thread.submit(_kept.pop, key, None)


async def free(keys: Sequence[str]) -> None:
    """Free these shares, and what the allocator keeps in reserve."""
    for store in filter(None, [*(_kept.pop(key, None) for key in keys), _no_rows()]):
        await asyncio.wrap_future(_thread.submit(store.release))


def open_share(kind: type[Store], label: str, start: int, opener: Work, *pieces: Any) -> Reply:
    """Open a share from the pieces that were sent or, without any, where it is stored."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The driver gave them when it opened it.
            matrix = opener(list(pieces)) if pieces else opener(settings.host_budget)
    except InputError as error:
        raise InputError(
            f"{str(error).rstrip('.')}. Each worker reads its own rows, so all must see "
            f"{label} as the driver does, under the same path. Put it on a shared file "
            "system, or open an AnnData that is in memory, whose rows are sent."
        ) from None
    return Reply(kind(cast("Any", SimpleNamespace(label=label, matrix=matrix)), start))


def run_on_share(name: str, need: Footprint, work: Work, given: Any, store: Store) -> Reply:
    """Call `work(counts, *given)` on a share's blocks."""
    reply = Reply(*execute(name, store, need, 0, lambda it: _on_host(it.backend, work(it, *given))))
    if store.values and len(store.receipts) == len(spans := store.spans()):
        size, receipts = store.size, [store.receipts[number] for number in range(len(spans))]
        reply.contents = size.entries, size.entries * size.entry_bytes, store.values
        reply.cut = hash((*spans, *(it.layout.dtype.itemsize for it in receipts)))
        reply.digest = hash(tuple(it.checksum for it in receipts))
    return reply


def run_on_backend(name: str, need: Footprint, work: Work, *given: Any) -> Reply:
    """Call `work(backend, *given)`, after evicting the blocks that are in its way."""
    tries = itertools.count()

    def attempt(counts: Counts) -> Any:
        if next(tries) and counts.backend_name == "cpu":  # The first changed its arguments.
            raise MemoryBudgetError(f"{name} ran out of host memory. Other work may have taken it.")
        return _on_host(counts.backend, work(counts.backend, *given))

    return Reply(*execute(name, _no_rows(), replace(need, reads_counts=False), 0, attempt))


def _answer(key: str, frames: Frames, sent: Sequence[Frames]) -> Frames:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GpukitWarning)
        try:
            work, worker, keep, keys = unpack(frames, key)
            at_hand = _kept | dict(pair for it in sent for pair in unpack(it, "input"))
            if set(keys) - at_hand.keys():
                raise LostError
            with settings.override(**worker.settings), _limit_threads(worker.threads):
                reply: Reply = work(*map(at_hand.get, keys))
            if keep:
                _kept[key], reply.value = reply.value, None
        except (Exception, asyncio.CancelledError) as error:
            reply = Reply(error=_portable(error))
    for it in caught:
        if issubclass(it.category, GpukitWarning):
            reply.warnings.append(str(it.message))
        else:
            warnings.showwarning(it.message, it.category, it.filename, it.lineno)
    reply.held = {at: it.residency for at, it in _kept.copy().items() if isinstance(it, Store)}
    return pack(reply, f"reply to {key}")


def _limit_threads(count: int) -> Any:
    """Keep to a part of the cores. A library that was given fewer keeps those."""
    use_threads(count)
    if settings.backend != "cpu":
        return nullcontext()
    import scipy.linalg  # noqa: F401  A limit reaches only the libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()
    greedy = [it["filepath"] for it in libraries.info() if it["num_threads"] > count]
    return libraries.select(filepath=greedy).limit(limits=count)


@cache
def _no_rows() -> Any:
    """Return a store of one empty cell, to which the real ones give way as to any other."""
    piece = np.zeros(2, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)
    return open_share(Store, "no rows", 0, partial(carried.carried_matrix, "", 1), piece).value


def _on_host(backend: Backend, value: Any) -> Any:
    """Fetch the backend's arrays out of a result, so that the driver needs no GPU."""
    if isinstance(value, backend.xp.ndarray):
        return backend.to_host(value) if value.size else np.empty(value.shape, value.dtype)
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_on_host(backend, item) for item in value)
    if isinstance(value, dict):
        return {key: _on_host(backend, item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        parts = {it.name: getattr(value, it.name) for it in fields(value)}
        return replace(value, **_on_host(backend, parts))
    return value


def _portable(error: BaseException) -> BaseException:
    """Return a copy without frames, of a type that the driver has whether it has a GPU or not."""
    copy: BaseException = RuntimeError(repr(error))
    if type(error).__module__.partition(".")[0] in {"builtins", "gpukit"}:
        with suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
    if not isinstance(copy, GpukitError):
        copy.add_note("".join(traceback.format_exception(error)))
    return copy
