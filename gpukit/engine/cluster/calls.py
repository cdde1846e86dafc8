"""One order on its way to a worker and back. This runs on the client's event loop."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpukit.engine.cluster import transport
from gpukit.engine.cluster.messages import send
from gpukit.engine.cluster.parcels import DamagedError
from gpukit.engine.cluster.serving import RUN, STATUS, listen

if TYPE_CHECKING:
    from typing import NoReturn

    from gpukit.engine.cluster.parcels import Parcel

_STATUS_SECONDS, _LISTING_SECONDS = 0.2, 0.5
# A message that moves more slowly than this is taken to have been swallowed.
_LEAST_BYTES_A_SECOND = 2**20


class LostError(Exception):
    """The worker is gone, or was replaced, or the connection to it broke."""


@dataclass
class Call:
    """An order, and how far the worker is with it."""

    client: Any
    address: str
    token: str
    parcel: Parcel
    #: Whether the worker has yet to be told to take orders.
    is_first: bool
    share_done: float = 0.0

    async def make(self) -> Any:
        """Return the reply's parcel, unopened."""
        rivals = self._exchange(), self._follow(), self._notice_death()
        tasks = [asyncio.ensure_future(rival) for rival in rivals]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda it: it.cancelled() or it.exception())

    async def _exchange(self) -> Any:
        message = {"token": self.token, "parcel": self.parcel.for_message()}
        try:
            if self.is_first:
                await self.client.run(listen, workers=[self.address])
                self.is_first = False
            answer = await send(self.client, self.address, RUN, message)
        except OSError as error:
            raise LostError from error
        except MemoryError:
            raise
        except Exception as error:  # Damaged bytes fail to decode in any way there is.
            raise DamagedError(f"could not be decoded: {error!r:.120}") from error
        if answer is None:  # A new process at the old address, which takes no orders yet.
            raise LostError
        return answer.get("parcel") if isinstance(answer, dict) else answer

    async def _follow(self) -> NoReturn:
        """Note progress. A worker that is too busy to answer is waited for without a limit."""
        idle, nbytes = 0.0, self.parcel.nbytes
        while idle < transport.PATIENCE_SECONDS + nbytes / _LEAST_BYTES_A_SECOND:
            await asyncio.sleep(_STATUS_SECONDS)
            if self.is_first:
                continue
            idle += _STATUS_SECONDS
            with suppress(Exception):
                job = await send(self.client, self.address, STATUS, {"token": self.token})
                self.share_done, nbytes = job["share_done"], max(nbytes, job["reply_bytes"])
                idle *= not job["running"]
        raise DamagedError("never arrived")

    async def _notice_death(self) -> NoReturn:
        """A machine that fails closes no connection, and only the scheduler finds out."""
        is_listed = True
        while is_listed:
            await asyncio.sleep(_LISTING_SECONDS)
            with suppress(Exception):  # A bad link is for the other two to report.
                is_listed = bool(await self.client.scheduler.ncores(workers=[self.address]))
        raise LostError
