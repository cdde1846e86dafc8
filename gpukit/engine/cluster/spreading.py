"""A step's passes on a cluster. A worker that is lost costs the time to do its part again."""

from __future__ import annotations

import logging
import time
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from gpukit import progress
from gpukit.backends.cpu.packing import BadEntryError
from gpukit.backends.protocol import Portion
from gpukit.blocks import Span, ValueRange
from gpukit.engine.cluster import holdings, transport
from gpukit.engine.cluster.delivery import deliver
from gpukit.engine.passes import CLUSTER, cut
from gpukit.engine.session import WorkerCost
from gpukit.errors import GpukitError

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from gpukit.engine.budget import Footprint
    from gpukit.engine.cluster.holdings import Contents, Done
    from gpukit.engine.cluster.link import Orders
    from gpukit.engine.cluster.placement import Placement
    from gpukit.engine.cluster.roster import Worker
    from gpukit.engine.store import Store

_Result = TypeVar("_Result")
_log = logging.getLogger("gpukit")
_ATTEMPTS = 4
# The scheduler learns of a death at about the same time as the driver.
_NOTICE_SECONDS, _NOTICE_POLL_SECONDS = 1.0, 0.05


class ClusterPasses:
    """See `Passes`. `need` is the step's footprint on a worker."""

    place = CLUSTER

    def __init__(
        self, name: str, store: Store, placement: Placement, workers: list[Worker], need: Footprint
    ) -> None:
        self.store, self._placement, self._link = store, placement, placement.link
        self._name, self._workers, self._need = name, workers, need
        self.n_obs, self.n_vars = store.source.matrix.shape
        self.backend_name = workers[0].backend
        #: The largest block and the peaks so far, the latter by the worker's address.
        self.chunk_size = 0
        self.costs: dict[str, WorkerCost] = {}

    def each(self, work: Callable[..., _Result], *by_cell: Any, **common: Any) -> list[_Result]:
        placement, shares = self._placement, self._placement.shares

        def orders(numbers: Sequence[int]) -> Orders:
            placement.assign(self._workers, numbers)
            if unopened := [shares[n] for n in numbers if not placement.is_held(shares[n])]:
                deliver(self._link, self.store, unopened)
                if self._link.lost:
                    return {}
            return {n: (shares[n].worker, order(n)) for n in numbers}

        def order(number: int) -> Callable[[], Done]:
            share = shares[number]
            own = [cut(item, share.start, share.stop) for item in by_cell]
            bound = partial(_call, work, own, common)
            return partial(holdings.run_on_share, share.key, self._name, self._need, bound)

        try:
            done = self._complete(len(shares), orders, self.n_obs, "cells")
        except BadEntryError as error:
            raise self.store.blame(error) from None
        self._note_contents([it.contents for it in done])
        self.chunk_size = max(self.chunk_size, *(it.cost.chunk_size for it in done))
        return [it.value for it in done]

    def one(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        result: _Result = self._on_backends([partial(_call, work, arguments, {})])[0]
        return result

    def divide(self, work: Callable[..., _Result], most: int, *arguments: Any) -> list[_Result]:
        count = min(most, len(self._workers))
        portions = (Portion(number, count) for number in range(count))
        return self._on_backends([partial(_call, work, (it, *arguments), {}) for it in portions])

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def _on_backends(self, works: Sequence[Callable[..., Any]]) -> list[Any]:
        run = partial(holdings.run_on_backend, self._name, self._need)

        def orders(numbers: Sequence[int]) -> Orders:
            roomiest = sorted(self._workers, key=lambda it: (-it.budget.device, -it.budget.host))
            return {
                number: (roomiest[turn % len(roomiest)], partial(run, works[number]))
                for turn, number in enumerate(numbers)
            }

        return [it.value for it in self._complete(len(works), orders, 100, "%")]

    def _complete(
        self, count: int, orders: Callable[[Sequence[int]], Orders], total: int, unit: str
    ) -> list[Done]:
        """Get `count` parts done, asking for new orders for those whose worker was lost."""
        done: dict[int, Done] = {}
        losses = 0
        while missing := [number for number in range(count) if number not in done]:
            if given := orders(missing):
                done |= self._exchange(given, total, unit)
            if len(done) < count:
                losses += 1
                self._regroup(give_up=losses == _ATTEMPTS)
        return [done[number] for number in range(count)]

    def _exchange(self, orders: Orders, total: int, unit: str) -> dict[int, Done]:
        shown = 0
        with progress.track(total, unit) as advance:

            def show(share_done: float) -> None:
                nonlocal shown
                before, shown = shown, int(share_done * total)
                advance(shown - before)

            done: dict[int, Done] = self._link.exchange(orders, show)
        for number, it in done.items():
            worker = orders[number][0]
            _, device, host = self.costs.get(worker.address, ("", 0, 0))
            peaks = max(device, it.cost.peak_device_bytes), max(host, it.cost.peak_host_bytes)
            self.costs[worker.address] = WorkerCost(worker.name, *peaks)
        return done

    def _regroup(self, *, give_up: bool) -> None:
        """Find out who is left. A lost worker that the scheduler still lists has a bad link."""
        roster, lost = self._link.roster, sorted(self._link.lost)
        deadline = time.monotonic() + _NOTICE_SECONDS
        while (alive := roster.client.nthreads(lost)) and time.monotonic() < deadline:
            time.sleep(_NOTICE_POLL_SECONDS)
        if give_up and alive:
            what = f"The connection to a worker that is alive broke {_ATTEMPTS} times"
            raise transport.mismatch(what, alive, roster.protocol)
        if give_up:
            raise GpukitError(
                f"{self._name} lost a worker {_ATTEMPTS} times, last {', '.join(lost)}, so no "
                "result was stored. See the workers' logs. If they ran out of memory, lower "
                "gk.settings.host_budget."
            )
        _log.warning("%s lost the worker %s; its part is done again", self._name, ", ".join(lost))
        # The others keep their budgets and threads, so that their blocks and bits stay the same.
        before = {worker.address: worker for worker in self._workers}
        self._workers = [before.get(worker.address, worker) for worker in roster.workers()]
        if self._workers[0].backend != self.backend_name:
            raise GpukitError(
                f"{self._name} lost all of its {self.backend_name} workers. Run it again."
            )

    def _note_contents(self, found: Sequence[Contents | None]) -> None:
        """Compare each share with its first reading, which may have been another worker's."""
        store, digests = self.store, self._placement.digests
        for share, it in zip(self._placement.shares, found, strict=True):
            if it and digests.setdefault((share.start, share.stop, it.cut), it.digest) != it.digest:
                raise store.changed(Span(share.start, share.stop, 0))
        seen = [(it.entries, it.stored_bytes, it.values) for it in found if it and it.values]
        if len(seen) == len(found):
            entries, stored, values = zip(*seen, strict=True)
            store.note_contents(sum(entries), sum(stored), ValueRange.union(values))


def _call(work: Callable[..., Any], later: Sequence[Any], named: dict[str, Any], first: Any) -> Any:
    return work(first, *later, **named)
