"""On a worker: taking orders, and answering for them while they run.

Orders come as messages to the worker and not as tasks. So they never queue behind the user's tasks,
and Dask never fetches a damaged reply again and again, or runs work anew where its rows are not.
"""

from __future__ import annotations

import asyncio
import pickle
import traceback
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from gpukit import progress, threads
from gpukit.config import settings
from gpukit.engine.cluster import chunks, holdings
from gpukit.engine.cluster.parcels import Parcel, seal, unseal
from gpukit.errors import GpukitError, GpukitWarning

if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Executor
    from contextlib import AbstractContextManager

    from gpukit.engine.residency import Residency

RUN, STATUS, CANCEL, DROP = "gpukit_run", "gpukit_status", "gpukit_cancel", "gpukit_drop"
_REMEMBERED_JOBS = 256


@dataclass(frozen=True)
class Order:
    """Work for one worker, with the settings and the threads that are its share."""

    work: Callable[[], Any]
    settings: dict[str, Any]
    threads: int


@dataclass
class Reply:
    """Whatever came of an order."""

    value: Any = None
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)
    #: Every share on the worker, since work on one may have evicted blocks of another.
    held: dict[str, Residency] = field(default_factory=dict)


@dataclass
class _Job:
    running: bool = False
    cancelled: bool = False
    share_done: float = 0.0
    reply_bytes: int = 0

    def watch(self, _activity: str, done: int, total: int) -> None:
        if self.cancelled:
            raise _Cancelled
        self.share_done = done / max(total, 1)


class _Cancelled(BaseException):
    """Like an interrupt, it must pass through `except Exception` in libraries."""


_jobs: dict[str, _Job] = {}


def listen(dask_worker: Any) -> None:
    """Take orders from now on."""
    dask_worker.handlers.update({RUN: _run, STATUS: _status, CANCEL: _cancel, DROP: _drop})
    chunks.fetch_through(dask_worker)


def reply_token(token: str) -> str:
    """Return what a reply is sealed with, so that no other message can pass for it."""
    return f"reply to {token}"


@cache
def _desk() -> Executor:
    """Return the one thread that does the work, while the worker's own stays free to answer."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "gpukit-orders")


def _job(token: str) -> _Job:
    """A cancellation may overtake its order, so either makes the entry."""
    for old in [it for it in list(_jobs)[:-_REMEMBERED_JOBS] if not _jobs[it].running]:
        del _jobs[old]
    return _jobs.setdefault(token, _Job())


async def _run(token: str, parcel: Any) -> Any:
    job = _job(token)
    job.running = True
    try:
        reply = await asyncio.wrap_future(_desk().submit(_answer, token, parcel, job))
    finally:
        job.running = False
    job.reply_bytes = reply.nbytes
    return {"parcel": reply.for_message()}


def _status(token: str) -> dict[str, Any]:
    return vars(_job(token)).copy()


def _cancel(token: str) -> None:
    _job(token).cancelled = True


async def _drop(prefix: str) -> None:
    await asyncio.wrap_future(_desk().submit(holdings.drop, prefix))


def _answer(token: str, parcel: Any, job: _Job) -> Parcel:
    reply = Reply()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GpukitWarning)
        try:
            job.watch("", 0, 1)
            order: Order = unseal(parcel, token)
            with settings.override(**order.settings), _cores(order), progress.watched_by(job.watch):
                reply.value = order.work()
        except (Exception, _Cancelled) as error:
            reply.error = _portable(error)
    for warning in caught:
        if issubclass(warning.category, GpukitWarning):
            reply.warnings.append(str(warning.message))
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    reply.held = holdings.residencies()
    return seal(reply, reply_token(token))


def _cores(order: Order) -> AbstractContextManager[Any]:
    """Keep to the worker's share of the cores. A library that was given fewer keeps those."""
    threads.use_threads(order.threads)
    if order.settings["backend"] != "cpu":
        return nullcontext()
    import scipy.linalg  # noqa: F401  A limit reaches only the libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()
    greedy = [it["filepath"] for it in libraries.info() if it["num_threads"] > order.threads]
    limits: AbstractContextManager[Any] = libraries.select(filepath=greedy).limit(
        limits=order.threads
    )
    return limits


def _portable(error: BaseException) -> BaseException:
    """Return a copy without frames, of a type that the driver has whether it has a GPU or not."""
    copy: BaseException = RuntimeError(repr(error))
    if type(error).__module__.partition(".")[0] in {"builtins", "gpukit"}:
        with suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
    if not isinstance(copy, GpukitError):
        copy.add_note("".join(traceback.format_exception(error)))
    return copy
