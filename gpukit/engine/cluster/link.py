"""The driver's side of a cluster: giving orders, and believing only replies that verify."""

from __future__ import annotations

import asyncio
import uuid
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpukit.config import settings
from gpukit.engine.cluster import serving, transport
from gpukit.engine.cluster.calls import Call, LostError
from gpukit.engine.cluster.holdings import NotHeldError
from gpukit.engine.cluster.messages import send, start
from gpukit.engine.cluster.parcels import DamagedError, seal, unseal
from gpukit.errors import DeviceError, GpukitError, warn

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from concurrent.futures import Future

    from gpukit.engine.cluster.roster import Roster, Worker
    from gpukit.engine.residency import Residency

    Orders = Mapping[int, tuple[Worker, Callable[[], Any]]]

# How often a waiting driver shows progress and looks for a cancellation.
_GLANCE_SECONDS = 0.1
_DROP_SECONDS = 10.0
# By then, a cluster that was closed along with its client has no workers left to tell.
_ORPHAN_SECONDS = 1.0
_RESTART = " On a cluster, restart the worker instead of the kernel, as client.restart() does."
_links: list[Link] = []


def link_to(roster: Roster) -> Link:
    """Return the link to the attached cluster. It lasts until that is detached."""
    if not _links or _links[0].roster is not roster:
        _detach(None)
        _links.append(Link(roster))
    return _links[0]


def _detach(_change: object) -> None:
    while _links:
        link = _links.pop()
        link.drop(link.prefix)


settings.observe(_detach, "client")


class Link:
    """What the driver knows of the workers of one client."""

    def __init__(self, roster: Roster) -> None:
        self.roster, self._client = roster, roster.client
        #: What the keys of its shares begin with.
        self.prefix = f"{self._client.id}/"
        #: The shares of each worker that has replied, as of its last reply.
        self.held: dict[str, dict[str, Residency]] = {}
        self._ordered: set[str] = set()
        #: The workers that did not answer in the last exchange.
        self.lost: set[str] = set()
        _drop_when_client_leaves(self._client, self.prefix)

    def exchange(self, orders: Orders, show: Callable[[float], object]) -> dict[int, Any]:
        """Have all orders run at once. Return their results, less those of workers that were lost.

        `show` is given the share that is done. What it raises stops the work, as any error does.
        """
        pending: dict[Future[Any], tuple[int, Worker, Call]] = {}
        results: dict[int, Any] = {}
        self.lost = set()
        try:
            for number, (worker, work) in orders.items():
                order, token = (
                    serving.Order(work, worker.settings, worker.threads),
                    uuid.uuid4().hex,
                )
                is_first = worker.address not in self.held
                call = Call(self._client, worker.address, token, seal(order, token), is_first)
                self._ordered.add(worker.address)
                pending[start(self._client, call.make())] = number, worker, call
            while pending:
                for future in wait(pending, _GLANCE_SECONDS, FIRST_COMPLETED).done:
                    number, worker, call = pending.pop(future)
                    try:
                        results[number] = self._result(future, worker, call)
                    except (LostError, NotHeldError):
                        self._lose(call)
                if self._client.status != "running":
                    raise GpukitError("The Dask client was closed while its workers were at work.")
                show(
                    (len(results) + sum(it[2].share_done for it in pending.values())) / len(orders)
                )
        finally:
            for future, (_, _, call) in pending.items():
                future.cancel()
                self._tell(serving.CANCEL, {"token": call.token}, [call.address])
        return results

    def drop(self, prefix: str, *, waiting: bool = True) -> None:
        """Free the shares whose keys begin so. A finaliser, in whatever thread, must not wait."""
        for held in list(self.held.values()):
            for key in [key for key in list(held) if key.startswith(prefix)]:
                held.pop(key, None)
        told = self._tell(serving.DROP, {"prefix": prefix}, list(self._ordered))
        if told and waiting:
            wait([told], _DROP_SECONDS)

    def _result(self, future: Future[Any], worker: Worker, call: Call) -> Any:
        try:
            reply: serving.Reply = unseal(future.result(), serving.reply_token(call.token))
        except DamagedError as error:
            self._tell(serving.CANCEL, {"token": call.token}, [call.address])
            raise self._mismatch(
                f"A message between the driver and a worker {error}", call
            ) from error
        self.held[call.address] = reply.held
        for message in reply.warnings:
            warn(message)
        if isinstance(reply.error, DamagedError):
            raise self._mismatch(f"An order to a worker {reply.error}", call)
        if isinstance(reply.error, GpukitError):
            remedy = _RESTART * (
                isinstance(reply.error, DeviceError) and "Restart" in str(reply.error)
            )
            where = f"On worker {worker.name} ({worker.address})"
            raise type(reply.error)(f"{where}: {reply.error}{remedy}")
        if reply.error is not None:
            raise reply.error
        return reply.value

    def _mismatch(self, what: str, call: Call) -> Exception:
        return transport.mismatch(what, [call.address], self.roster.protocol)

    def _lose(self, call: Call) -> None:
        self.lost.add(call.address)
        self.held.pop(call.address, None)
        self._tell(serving.CANCEL, {"token": call.token}, [call.address])

    def _tell(
        self, operation: str, message: dict[str, Any], addresses: list[str]
    ) -> Future[None] | None:
        """Start to send a message to those of some workers that are still there."""
        client = self._client

        async def tell() -> None:
            with suppress(Exception):  # What is gone has nothing to stop or to free.
                alive = await client.scheduler.ncores(workers=addresses)
                sendings = (send(client, address, operation, message) for address in alive)
                await asyncio.gather(*sendings, return_exceptions=True)

        return start(client, tell()) if addresses and client.status == "running" else None


def _drop_when_client_leaves(client: Any, prefix: str) -> None:
    """Have the scheduler free the shares of a driver that closes its client, or dies."""
    from distributed import SchedulerPlugin

    owner, message, delay = client.id, {"op": serving.DROP, "prefix": prefix}, _ORPHAN_SECONDS

    # A local class travels by value, so the scheduler needs no gpukit.
    class Janitor(SchedulerPlugin):
        name, idempotent = f"gpukit-{owner}", True

        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == owner:
                scheduler.remove_plugin(name=self.name)
                scheduler.loop.call_later(
                    delay, scheduler.broadcast, msg=message, on_error="ignore"
                )

    client.register_plugin(Janitor())
