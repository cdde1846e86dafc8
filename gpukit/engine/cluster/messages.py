"""Messages to a worker's handlers, by the ways that Dask's own actors take."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from collections.abc import Coroutine, Mapping
    from concurrent.futures import Future

_Result = TypeVar("_Result")


async def send(sender: Any, address: str, operation: str, message: Mapping[str, Any]) -> Any:
    """Send from a worker or a client, and return the answer.

    A client goes through the scheduler unless it was made with `direct_to_workers=True`.
    """
    if getattr(sender, "direct_to_workers", True):
        return await getattr(sender.rpc(address), operation)(**message)
    return await sender.scheduler.proxy(worker=address, msg={"op": operation, **message})


def start(sender: Any, coroutine: Coroutine[Any, Any, _Result]) -> Future[_Result]:
    """Run a coroutine on the event loop of a worker or a client, from any thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, sender.loop.asyncio_loop)
