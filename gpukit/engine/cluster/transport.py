"""Sending known buffers over every kind of link in a cluster, and comparing what arrives.

They use the workers' own connections and serializers but no tasks, so a busy worker answers too,
and a buffer that cannot be decoded is an error here instead of being fetched again without end.
"""

from __future__ import annotations

import asyncio
import hashlib
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from gpukit.engine.cluster.messages import send
from gpukit.errors import VerificationError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from numpy.typing import NDArray

#: How long a buffer may take, there and back.
PATIENCE_SECONDS = 30.0
# Transports send small and large buffers in different ways.
_SIZES = 2**8, 2**15, 2**21
_MOST_CAUSE_LETTERS = 200
_ECHO = "gpukit_echo"


def mismatch(what: str, addresses: Iterable[str], protocol: str) -> VerificationError:
    """Return the error for data that changed on its way. `what` is a sentence without its stop."""
    return VerificationError(
        f"{what} (workers: {', '.join(addresses)}; protocol: {protocol}). No result was stored. "
        'Start the cluster again with protocol="tcp". If that does not help, suspect the network '
        "or the memory of those machines."
    )


def cause(error: BaseException) -> str:
    """Word an error briefly. One from decoding can hold a whole buffer."""
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    return f"{type(error).__name__}: {str(error)[:_MOST_CAUSE_LETTERS]}".rstrip(" .:")


def listen(dask_worker: Any) -> None:
    """On a worker: answer test buffers from now on."""
    dask_worker.handlers[_ECHO] = _echo


def try_links(
    client: Any, protocol: str, addresses: Sequence[str], with_gpu: Sequence[str]
) -> None:
    """Test the way to each worker and back, and a ring through them. A lone worker calls itself."""

    async def call_all() -> list[str | None]:
        calls = (_call(client, address, "host", PATIENCE_SECONDS) for address in addresses)
        return await asyncio.gather(*calls)

    found = zip(addresses, client.sync(call_all), strict=True)
    if faults := {address: fault for address, fault in found if fault}:
        what = f"A host buffer sent to the workers {next(iter(faults.values()))}"
        raise mismatch(what, faults, protocol)
    _try_ring(client, protocol, addresses, "host")
    if with_gpu:
        _try_ring(client, protocol, with_gpu, "device")


def ask(
    client: Any, function: Any, addresses: Sequence[str], seconds: float, *arguments: Any
) -> dict[str, Any]:
    """Call a function on workers, beside their tasks. Give each one's answer or exception."""
    options = {"workers": list(addresses), "on_error": "return"}

    async def run() -> Any:
        # On the client's own loop, `run` gives a coroutine, which can be given up on.
        return await client.run(function, *arguments, **options)

    return dict(client.sync(run, callback_timeout=seconds))


def _try_ring(client: Any, protocol: str, addresses: Sequence[str], place: str) -> None:
    following = dict(zip(addresses, [*addresses[1:], addresses[0]], strict=True))
    try:
        arguments = following, place, PATIENCE_SECONDS
        faults = ask(client, _call_next, addresses, 2 * PATIENCE_SECONDS, *arguments)
    except Exception as error:
        raise mismatch(
            f"A test between workers was lost: {cause(error)}", addresses, protocol
        ) from error
    if failed := [address for address in addresses if faults[address] is not None]:
        ends = dict.fromkeys(end for address in failed for end in (address, following[address]))
        what = f"A {place} buffer sent from {failed[0]} to {following[failed[0]]}"
        raise mismatch(f"{what} {faults[failed[0]]}", ends, protocol)


async def _call_next(
    following: Mapping[str, str], place: str, seconds: float, dask_worker: Any
) -> str | None:
    """On a worker: send buffers to the next one."""
    return await _call(dask_worker, following[dask_worker.address], place, seconds)


async def _call(sender: Any, address: str, place: str, seconds: float) -> str | None:
    """Send buffers by the way that orders take, and say what went wrong, if anything."""
    from distributed.protocol import to_serialize

    try:
        async with asyncio.timeout(seconds):
            for size in _SIZES:
                data = _known(size)
                if place == "device":
                    from gpukit.device.buffers import on_device

                    data = on_device(data)
                reply = await send(sender, address, _ECHO, {"data": to_serialize(data)})
                if fault := _fault(reply, size):
                    return fault
    except Exception as error:  # Damaged bytes fail to decode in any way there is.
        return f"was lost: {cause(error)}"
    return None


def _echo(data: Any) -> dict[str, Any]:
    from distributed.protocol import to_serialize

    return {"arrived": _describe(data), "data": to_serialize(data)}


def _fault(reply: Any, size: int) -> str | None:
    if not isinstance(reply, dict) or "data" not in reply:
        return "got no answer"
    expected = _describe(_known(size))
    for verb, found in (("arrived", reply["arrived"]), ("came back", _describe(reply["data"]))):
        if found != expected:
            return f"{verb} {'as zeros' if found == 'zeros' else 'changed'}"
    return None


def _describe(data: Any) -> str:
    """Return a digest of a host or device array, or "zeros"."""
    if hasattr(data, "__cuda_array_interface__"):
        data = data.get()
    if not isinstance(data, np.ndarray):
        return "no array"
    return xxhash.xxh3_64_hexdigest(data.tobytes()) if data.any() else "zeros"


@cache
def _known(size: int) -> NDArray[np.uint8]:
    """Return bytes that no compression shrinks, the same under every version of NumPy."""
    return np.frombuffer(bytearray(hashlib.shake_128(b"gpukit").digest(size)), np.uint8)
