"""The tests on attaching. They wait for no task, so a worker that is busy answers too."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from gpukit.engine.cluster.machines import Machine, inspect, introduce, own_versions
from gpukit.errors import InputError, VerificationError

#: How long a small message may take, how often to try, and how often to look.
PATIENCE_SECONDS, ATTEMPTS, POLL_SECONDS = 30.0, 4, 0.05
# A worker's first answers wait for imports, perhaps over a network, and for a CUDA context.
_FIRST_ANSWER_SECONDS = 180.0
# Transports send small and large buffers in different ways.
_SIZES = 2**8, 2**15, 2**21
# A function that cannot be unpickled comes back as a bare Exception, with this text.
_ABSENT = re.compile(r"\b(ModuleNotFound|Import|Attribute)Error\(")


class DamagedError(Exception):
    """What arrived is not what was sent."""


def protocol_of(addresses: Collection[str]) -> str:
    return "/".join(sorted(set(re.findall(r"(\w+)://", " ".join(addresses)))))


def mismatch(what: str, addresses: Collection[str]) -> VerificationError:
    """Return the error for data that changed on its way. `what` is a sentence without its stop."""
    return VerificationError(
        f"{what} (workers: {', '.join(sorted(addresses))}; protocol: {protocol_of(addresses)}). "
        'No result was stored. Start the cluster again with protocol="tcp". If that does not '
        "help, suspect the network or the memory of those machines."
    )


def fault(error: BaseException) -> str:
    """Say briefly what became of a message. An error from decoding can hold a whole buffer."""
    cause = "no answer came in time" if isinstance(error, TimeoutError) else f"{error!r:.200}"
    return str(error) if isinstance(error, DamagedError) else f"was lost: {cause}"


def shielded(call: Awaitable[Any]) -> Awaitable[Any]:
    """Let a transfer finish quietly when its waiter is cancelled: Dask shares it among waiters."""
    task = asyncio.ensure_future(call)
    task.add_done_callback(lambda it: it.cancelled() or it.exception())
    return asyncio.shield(task)


def ask(client: Any, function: Any, to: Collection[str], *given: Any, seconds: float) -> Any:
    """Call a function on workers, beside their tasks. Give each one's answer or exception."""

    async def call(address: str) -> Any:
        return (await client.run(function, *given, workers=[address]))[address]

    return _for_each(client, call, to, seconds)


def check_workers(client: Any, listed: Mapping[str, Any], wants_gpu: bool) -> list[Machine]:
    """Refuse workers with other code, a shared process or a bad link. Return what they found."""
    versions = _describe(client, introduce, listed)
    _require_same(own_versions(), "this process", versions)
    if len({it["process"] for it in (introduce(), *versions.values())}) <= len(listed):
        raise InputError(
            "Each Dask worker needs a process of its own, and these are threads. "
            "Start the cluster with processes=True, or with gk.start_dask()."
        )
    found = _describe(client, asyncio.to_thread, listed, inspect, wants_gpu)
    if gpus := {at: versions[at] for at, it in found.items() if it.gpu}:
        _require_same({"CuPy and RMM": gpus[min(gpus)]["CuPy and RMM"]}, min(gpus), gpus)
    _check_links(client, [*listed], [*gpus])
    return [
        found[at]._replace(address=at, name=str(it["name"]), memory_limit=it["memory_limit"])
        for at, it in listed.items()
    ]


def _describe(client: Any, function: Any, addresses: Collection[str], *given: Any) -> Any:
    answers = ask(client, function, addresses, *given, seconds=_FIRST_ANSWER_SECONDS)
    for at, answer in answers.items():
        if function is introduce and _ABSENT.search(repr(answer)):
            raise VerificationError(
                f"The worker {at} (protocol: {protocol_of([at])}) cannot import this gpukit: "
                f"{answer}. Install the same release there, and start the worker again."
            )
        if isinstance(answer, BaseException):
            raise mismatch(f"A worker's description of itself {fault(answer)}", [at])
    return answers


def _require_same(expected: Mapping[str, str], whose: str, found: Mapping[str, Any]) -> None:
    if differences := "; ".join(
        f"{address} has {name} {versions.get(name)}, and {whose} has {version}"
        for address, versions in found.items()
        for name, version in expected.items()
        if versions.get(name) != version
    ):
        raise VerificationError(
            f"The cluster (protocol: {protocol_of(found)}) runs other code: {differences}. "
            "Use one environment everywhere, and after an upgrade restart the kernel and workers."
        )


def _check_links(client: Any, addresses: list[str], with_gpu: list[str]) -> None:
    """Test the way to each worker, and from each to the next. A lone worker sends to itself."""
    errors = _for_each(client, lambda to: _echo(client, "host", to), addresses, PATIENCE_SECONDS)
    if failed := [at for at in addresses if errors[at]]:
        raise mismatch(f"A host buffer sent to the workers {fault(errors[failed[0]])}", failed)
    for place, ring in ("host", addresses), ("device", with_gpu):
        ends = dict(zip(ring, ring[1:] + ring[:1], strict=True))
        errors = ask(client, _echo_from_worker, ring, place, ends, seconds=PATIENCE_SECONDS)
        if failed := [at for at in ring if errors[at]]:
            what = f"A {place} buffer sent from {failed[0]} to {ends[failed[0]]}"
            pairs = {end for at in failed for end in (at, ends[at])}
            raise mismatch(f"{what} {fault(errors[failed[0]])}", pairs)


async def _echo_from_worker(place: str, ends: Mapping[str, str], dask_worker: Any) -> None:
    from distributed import Client

    options = {"asynchronous": True, "set_as_default": False, "direct_to_workers": True}
    client = Client(dask_worker.scheduler.address, security=dask_worker.security, **options)
    async with client, asyncio.timeout(PATIENCE_SECONDS):
        await _echo(client, place, ends[dask_worker.address])


async def _echo(client: Any, place: str, to: str) -> None:
    """Send known buffers, which no compression shrinks, to a worker and fetch them back."""
    known = [np.frombuffer(hashlib.shake_128(b"gpukit").digest(it), np.uint8) for it in _SIZES]
    key, expected = f"transport_test-{uuid4().hex}", _digest(known)
    if place == "device":
        from gpukit.device.buffers import on_device

        known = list(map(on_device, known))
    sent = await client.scatter({key: known}, workers=[to])
    found = await client.run(lambda dask_worker: _digest(dask_worker.data[key]), workers=[to])
    for verb, digest in ("arrived", found[to]), ("came back", _digest(await shielded(sent[key]))):
        if digest != expected:
            raise DamagedError(f"{verb} {'as zeros' if digest == 'zeros' else 'changed'}")


def _for_each(client: Any, call: Callable[[str], Any], to: Collection[str], seconds: float) -> Any:
    async def call_all() -> list[Any]:
        calls = (asyncio.wait_for(call(it), seconds) for it in to)
        return await asyncio.gather(*calls, return_exceptions=True)

    return dict(zip(to, client.sync(call_all), strict=True))


def _digest(arrays: Sequence[Any]) -> str:
    on_host = [it.get() if hasattr(it, "__cuda_array_interface__") else it for it in arrays]
    digest = hashlib.sha256(b"".join(it.tobytes() for it in on_host)).hexdigest()
    return digest if all(it.any() for it in on_host) else "zeros"
