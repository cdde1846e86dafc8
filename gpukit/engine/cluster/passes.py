"""A step's passes as Dask tasks. When a worker is lost, the others make the pass again."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any, NamedTuple
from uuid import uuid4

from gpukit import progress
from gpukit.backends.cpu.packing import BadEntryError
from gpukit.backends.protocol import Portion
from gpukit.blocks import Span, ValueRange
from gpukit.engine.budget import Footprint
from gpukit.engine.cluster import attach, checks, worker
from gpukit.engine.cluster.budgets import Worker
from gpukit.engine.cluster.checksums import Frames, pack, unpack
from gpukit.engine.cluster.placement import Placement, Share
from gpukit.engine.cluster.worker import LostError, Reply, Work
from gpukit.engine.passes import CLUSTER, cut
from gpukit.engine.session import WorkerCost
from gpukit.engine.store import Store
from gpukit.errors import DeviceError, GpukitError, MemoryBudgetError, warn
from gpukit.units import format_bytes

_Replies = list[Reply]
_log = logging.getLogger("gpukit")
# A message that moves more slowly than this is taken to have been swallowed.
_LEAST_BYTES_A_SECOND = 2**20
_BUSY = {"executing", "long-running", "cancelled", "resumed"}
_RESTART = " On a cluster, restart the worker instead of the kernel, as client.restart() does."
_BETWEEN = "A message between the driver and a worker"


class Order(NamedTuple):
    """Work for one worker."""

    worker: Worker
    work: Work
    #: Whether the result stays there, for as long as the reply's future lives.
    keep: bool = False
    #: The replies to earlier such orders, on any worker. `work` is given their results.
    inputs: Sequence[Reply] = ()

    @property
    def addresses(self) -> set[str]:
        return {self.worker.address, *(it.address for it in self.inputs)}


class ClusterPasses:
    """See `Passes`. `need` is the step's footprint on a worker."""

    place = CLUSTER

    def __init__(
        self, name: str, store: Store, placement: Placement, workers: list[Worker], need: Footprint
    ) -> None:
        self.store, self._placement, self._cluster = store, placement, placement.cluster
        self._name, self._workers, self._need = name, workers, need
        self.n_obs, self.n_vars = store.source.matrix.shape
        self.backend_name, self.n_workers = workers[0].backend, len(workers)
        #: The peaks so far, by the worker's address.
        self.costs: dict[str, WorkerCost] = {}

    def each(self, work: Work, *by_cell: Any, **common: Any) -> list[Any]:
        return self._results(lambda: self._on_shares(partial(work, **common), by_cell, keep=False))

    def each_merged(self, merge: Work, work: Work, *by_cell: Any, **common: Any) -> Any:
        def attempt() -> _Replies:
            parts = self._on_shares(partial(work, **common), by_cell, keep=True)
            return self._on_backends(lambda backend, *own: merge(backend, list(own)), [()], parts)

        return self._results(attempt)[0]

    def one(self, work: Work, *arguments: Any) -> Any:
        return self.spread(work, [arguments])[0]

    def divide(self, work: Work, most: int, *arguments: Any) -> list[Any]:
        count = min(most, self.n_workers)
        return self.spread(work, [(Portion(number, count), *arguments) for number in range(count)])

    def spread(self, work: Work, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        return self._results(lambda: self._on_backends(work, arguments))

    def to_host(self, array: Any) -> Any:
        return array

    def _on_backends(self, work: Work, arguments: Sequence[Any], inputs: Any = ()) -> _Replies:
        roomiest = cycle(sorted(self._workers, key=lambda it: (-it.budget.device, -it.budget.host)))
        call = partial(worker.run_on_backend, self._name, self._need, work)
        orders = [Order(next(roomiest), partial(call, *own), inputs=inputs) for own in arguments]
        with progress.track(100, "%") as advance:
            return self._run(orders, advance, 100)

    def _on_shares(self, work: Work, by_cell: Any, *, keep: bool) -> _Replies:
        store, placement, shares = self.store, self._placement, self._placement.shares
        if unopened := [it for it in shares if not placement.held(it)]:
            self._open(unopened)
        call, orders = partial(worker.run_on_share, self._name, self._need, work), []
        for share in shares:
            own = cut(list(by_cell), share.start, share.stop)
            orders.append(Order(share.worker, partial(call, own), keep, [share.opened]))
        try:
            with progress.track(self.n_obs) as advance:
                replies = self._run(orders, advance, self.n_obs)
        except BadEntryError as error:
            raise store.blame(error) from None
        for share, reply in zip(shares, replies, strict=True):
            rows = Span(share.start, share.stop, 0)
            # Its first reading may have been another worker's.
            if placement.digests.setdefault((rows, reply.cut), reply.digest) != reply.digest:
                raise store.changed(rows)
        if len(seen := [it.contents for it in replies if it.contents]) == len(replies):
            entries, stored, values = zip(*seen, strict=True)
            store.note_contents(sum(entries), sum(stored), ValueRange.union(values))
        placement.chunk_size = max(it.cost.chunk_size for it in replies if it.cost)
        return replies

    def _open(self, shares: Sequence[Share]) -> None:
        """Tell workers where to read, or else send them their rows."""
        matrix, label, orders = self.store.source.matrix, self.store.source.label, []
        # A worker takes what it finds for the original, so only the driver can tell of a change.
        matrix.check_unchanged()
        with progress.track(sum(share.stop - share.start for share in shares)) as advance:
            for share in shares:
                opener = matrix.opener(share.start, share.stop)
                pieces = [] if opener else self._send(share, advance)
                how = type(self.store), label, share.start, opener or matrix.joiner(label)
                orders.append(Order(share.worker, partial(worker.open_share, *how), True, pieces))
            replies = self._run(orders, advance, kind="-open")
        matrix.check_unchanged()
        for share, reply in zip(shares, replies, strict=True):
            share.opened = reply

    def _send(self, share: Share, advance: Work) -> _Replies:
        """Send a share a piece at a time."""
        source, to, replies, sent = self.store.source, share.worker, [], 0
        try:
            for rows, piece in source.matrix.pieces(share.start, share.stop):
                if (sent := sent + sum(array.nbytes for array in piece)) > to.budget.host:
                    raise MemoryBudgetError(
                        f"Workers cannot read {source.label} themselves, and the rows for worker "
                        f"{to.name} do not fit in its {format_bytes(to.budget.host)} of host "
                        "memory. Add workers, or write it to a file that all see, and open that."
                    )
                order = Order(to, partial(Reply, piece), keep=True)
                replies += self._run([order], advance, kind="-send")
                advance(len(rows))
        finally:
            source.matrix.release_buffers()
        return replies

    def _results(self, attempt: Callable[[], _Replies]) -> list[Any]:
        """Make an attempt, and after a loss another, with the workers that are left."""
        for _ in range(checks.ATTEMPTS):
            try:
                return [it.value for it in attempt()]
            except LostError as error:
                time.sleep(attach.NOTICE_SECONDS)
                lost = error.args[0]
                gone = ", ".join(sorted(lost - self._cluster.listing().keys()))
            _log.warning("%s lost the worker %s; trying again", self._name, gone or ", ".join(lost))
            # The others keep their budgets and threads, so that their blocks and bits stay too.
            before = {it.address: it for it in self._workers}
            self._workers = [before.get(it.address, it) for it in self._cluster.workers()]
            if (backend := self.backend_name) != self._workers[0].backend:
                raise GpukitError(f"{self._name} lost all of its {backend} workers. Run it again.")
            self._placement.assign(self._workers)
        if not gone:
            what = f"The connection to a worker that is alive broke {checks.ATTEMPTS} times"
            raise checks.mismatch(what, lost)
        raise GpukitError(
            f"{self._name} lost a worker {checks.ATTEMPTS} times, last {gone}, so no result was "
            "stored. See the workers' logs. If they ran out of memory, lower "
            "gk.settings.host_budget."
        )

    def _run(self, orders: list[Order], advance: Work, total: int = 0, kind: str = "") -> _Replies:
        """Run all at once, as tasks named after the step, and return their replies.

        `advance` is given their progress, in all `total` units. What it raises stops the work.
        """
        keys, pending, replies = [f"{self._name}{kind}-{uuid4().hex}" for _ in orders], {}, {}
        cluster, nbytes, shown, idle_since = self._cluster, 0, 0, 0.0
        try:
            for n, order in enumerate(orders):
                inputs = [it.future.key for it in order.inputs]
                frames = pack((order.work, order.worker, order.keep, inputs), keys[n])
                nbytes += sum(map(len, frames))
                running = self._task(keys[n], order, frames)
                pending[asyncio.run_coroutine_threadsafe(running, cluster.loop)] = n
            while pending:
                if not (done := wait(pending, worker.PROGRESS_SECONDS, FIRST_COMPLETED).done):
                    waiting = {call: orders[n].addresses for call, n in pending.items()}
                    idle_since = self._watch(waiting, nbytes, idle_since)
                for call in done:
                    n = pending.pop(call)
                    with suppress(LostError):
                        replies[n] = self._verified(call, keys[n], orders[n])
                under_way = sum(cluster.progress.get(keys[n], 0) for n in pending.values())
                before, shown = shown, int(total * (len(replies) + under_way) / len(orders))
                advance(shown - before)
        finally:
            cluster.progress.clear()
            for call in pending:
                call.cancel()
        if lost := {at for n, it in enumerate(orders) if n not in replies for at in it.addresses}:
            raise LostError(lost)
        return [replies[n] for n in range(len(orders))]

    async def _task(self, key: str, order: Order, frames: Frames) -> Any:
        """On the client's event loop: return the task's future, and its result."""
        client, at, module = self._cluster.client, order.worker.address, worker.__name__

        # A local function travels by value, so the scheduler needs no gpukit.
        def task(function: str, *arguments: object) -> object:
            return getattr(import_module(module), function)(*arguments)

        # Ahead of the user's waiting tasks, since a pass ends only with its last share.
        submit, futures = partial(client.submit, priority=100), []
        try:
            # The order is data on its worker. If that dies, Dask cancels the task and its result.
            sending = client.scatter({f"order-{uuid4().hex}": frames}, workers=[at])
            futures += (await checks.shielded(sending)).values()
            for it in (it for it in order.inputs if it.address != at):
                send = partial(task, "hand_over", it.future.key)
                sent = f"{self._name}-send-{uuid4().hex}"
                futures.append(submit(send, it.future, key=sent, workers=[it.address]))
            run = partial(task, "run", key, self._cluster.topic)
            futures.append(submit(run, *futures, key=key, workers=[at]))
            result = await checks.shielded(futures[-1])
            return futures.pop(), result
        finally:
            for future in futures:
                future.release()

    def _watch(self, waiting: dict[Any, set[str]], nbytes: int, since: float) -> float:
        """Stop waiting where Dask would wait for good. Return since when the workers are all idle.

        Time counts only by their heartbeats, so one that hangs is for the scheduler to give up on.
        """
        listed, workers = self._cluster.listing(), set().union(*waiting.values())
        own = {at: listed[at] for at in workers & listed.keys()}
        busy = {at for at in own if _BUSY & set(own[at]["metrics"].get("task_counts", ()))}
        for call, needed in waiting.items():
            # Dask holds a task in case its one worker comes back, or ends its pause.
            if needed - busy - {at for at in own if own[at]["status"] == "running"}:
                call.cancel()
        if busy or not (seen := [it["last_seen"] for it in own.values()]):
            return 0.0
        # Dask tries a faulty transfer again without end.
        if since and (overdue := min(seen) - since - checks.PATIENCE_SECONDS) > 0:
            made = sum(n for it, n in self._cluster.client.nbytes().items() if self._name in it)
            if overdue * _LEAST_BYTES_A_SECOND > nbytes + made:
                raise checks.mismatch(f"{_BETWEEN} could not be decoded, or never arrived", workers)
        return since or float(max(seen))

    def _verified(self, call: Future[Any], key: str, order: Order) -> Reply:
        """Return the reply, or raise what went wrong."""
        from distributed import KilledWorker

        try:
            future, frames = call.result()
            reply: Reply = unpack(frames, f"reply to {key}")
        except (OSError, CancelledError, KilledWorker):
            raise LostError from None
        except MemoryError:
            raise
        except Exception as error:  # Damaged bytes fail to decode in any way there is.
            raise checks.mismatch(f"{_BETWEEN} {checks.fault(error)}", order.addresses) from error
        to, failure = order.worker, reply.error
        reply.address, reply.future, self._cluster.held[to.address] = to.address, future, reply.held
        for message in reply.warnings:
            warn(message)
        if isinstance(failure, checks.DamagedError):
            raise checks.mismatch(f"An order to a worker {failure}", order.addresses)
        if isinstance(failure, GpukitError):
            remedy = _RESTART * (isinstance(failure, DeviceError) and "Restart" in str(failure))
            raise type(failure)(f"On worker {to.name} ({to.address}): {failure}{remedy}")
        if failure:
            raise failure
        if cost := reply.cost:
            _, device, host = self.costs.get(reply.address, ("", 0, 0))
            peaks = max(device, cost.peak_device_bytes), max(host, cost.peak_host_bytes)
            self.costs[reply.address] = WorkerCost(to.name, *peaks)
        return reply
