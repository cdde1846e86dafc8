"""The workers of a cluster. None is given work before it has been tested."""

from __future__ import annotations

import os
import re
import threading
import time
from typing import TYPE_CHECKING, Any

from natsort import natsorted

from gpukit.config import settings
from gpukit.engine.cluster import survey, transport, versions
from gpukit.engine.cluster.shares import Member, Shares, Worker
from gpukit.errors import DeviceError, GpukitError, InputError, warn
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = ["Roster", "Worker"]

#: How long to wait for a first worker: enough for a nanny to replace one that died.
WAIT_SECONDS = 20.0
# A worker's first answer waits for imports, perhaps over a network, and for a CUDA context.
_FIRST_ANSWER_SECONDS = 180.0
_POLL_SECONDS = 0.1
_NOTICE_DEATH_SECONDS = 0.5
_ABSENT = re.compile(r"\b(ModuleNotFound|Import|Attribute)Error\(")
_TO_DETACH = "or set gk.settings.client = None to work in this process."

_Listing = dict[str, dict[str, Any]]


class Roster:
    """The tested workers of one client."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._require_open()
        self.protocol: str = client.scheduler.address.partition("://")[0]
        self._members: dict[str, Member] = {}
        #: The folder of each tested worker. A new process at an old address has a new one.
        self._tested: dict[str, str] = {}
        self._tried_gpus = False
        self._shares = Shares()
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    def workers(self, *, wait: bool = True) -> list[Worker]:
        """Return the live workers by name. With `wait=False`, there may be none."""
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            with self._lock:
                if members := self._refresh():
                    return self._choose(members)
            if not wait:
                return []
            if time.monotonic() > deadline:
                raise GpukitError(
                    f"The Dask cluster has had no worker for {WAIT_SECONDS:g} s. Scale it up and "
                    f"call client.wait_for_workers(1), {_TO_DETACH}"
                )
            time.sleep(_POLL_SECONDS)

    def test_again(self) -> list[Worker]:
        """Test all workers that are there, as if they were new."""
        with self._lock:
            self._tested = {}
            return self.workers(wait=False)

    def _require_open(self) -> None:
        if self.client.status != "running" or self.client.scheduler is None:
            raise GpukitError(
                f"The Dask client is {self.client.status}. Attach another, for example with "
                f"gk.start_dask(), {_TO_DETACH}"
            )

    def _list(self) -> _Listing:
        self._require_open()
        try:
            found = self.client.sync(
                self.client.scheduler.identity,
                n_workers=-1,
                callback_timeout=transport.PATIENCE_SECONDS,
            )["workers"]
        except (OSError, RuntimeError) as error:
            raise GpukitError(
                f"The Dask scheduler does not answer ({transport.cause(error)}). "
                f"Attach another, {_TO_DETACH}"
            ) from error
        except Exception as error:  # A transport that damages every message fails here first.
            what = f"The scheduler's list of workers could not be decoded: {transport.cause(error)}"
            raise transport.mismatch(what, ["all"], self.protocol) from error
        ordered = natsorted(found, key=lambda address: (str(found[address]["name"]), address))
        return {at: found[at] for at in ordered if found[at]["status"] in {"running", "paused"}}

    def _refresh(self) -> list[Member]:
        """Return the members, after testing them if any is new."""
        while listing := self._list():
            folders = {address: entry["local_directory"] for address, entry in listing.items()}
            wants_gpu = settings.backend != "cpu"
            if folders.items() <= self._tested.items() and self._tried_gpus >= wants_gpu:
                return [self._members[address] for address in listing]
            try:
                self._members = self._test(listing, wants_gpu)
            except GpukitError:
                # A worker that died meanwhile says nothing against the others.
                time.sleep(_NOTICE_DEATH_SECONDS)
                if listing.keys() <= self._list().keys():
                    raise
            else:
                self._shares.measure(list(self._members.values()))
                self._tested, self._tried_gpus = folders, wants_gpu
        return []

    def _test(self, listing: _Listing, wants_gpu: bool) -> dict[str, Member]:
        addresses = list(listing)
        self.protocol = "/".join(sorted({address.partition("://")[0] for address in addresses}))
        greetings = self._ask(survey.greet, addresses)
        processes = {survey.process_token(os.getpid())}
        processes.update(greeting.get("process") for greeting in greetings.values())
        versions.require_same(versions.own_versions(), "this process", greetings, self.protocol)
        if len(processes) <= len(addresses):
            raise InputError(
                "Each Dask worker needs a process of its own, and these are threads. "
                "Start the cluster with processes=True, or with gk.start_dask()."
            )
        found = self._ask(survey.survey, addresses, wants_gpu)
        gpus = {at: found[at].gpu.versions for at in addresses if found[at].gpu}
        if first := next(iter(gpus), None):
            versions.require_same(gpus[first], first, gpus, self.protocol)
        transport.try_links(self.client, self.protocol, addresses, list(gpus))
        return {
            address: Member(address, str(entry["name"]), entry["memory_limit"] or 0, found[address])
            for address, entry in listing.items()
        }

    def _ask(self, function: Any, addresses: Sequence[str], *arguments: Any) -> dict[str, Any]:
        try:
            answers = transport.ask(
                self.client, function, addresses, _FIRST_ANSWER_SECONDS, *arguments
            )
        except Exception as error:  # Damaged bytes fail to decode in any way there is.
            what = f"The workers' description of themselves was lost: {transport.cause(error)}"
            raise transport.mismatch(what, addresses, self.protocol) from error
        for address, answer in answers.items():
            # A function that cannot be unpickled comes back as a bare Exception, with this text.
            if function is survey.greet and _ABSENT.search(repr(answer)):
                raise versions.cannot_import(address, answer, self.protocol) from answer
            if isinstance(answer, Exception):
                what = f"A worker's description of itself was lost: {transport.cause(answer)}"
                raise transport.mismatch(what, [address], self.protocol) from answer
        return answers

    def _choose(self, members: Sequence[Member]) -> list[Worker]:
        """Use one backend throughout, so that no result depends on which worker made it."""
        with_gpu = [it for it in members if it.survey.gpu and settings.backend != "cpu"]
        if settings.backend != "cpu" and len(with_gpu) < len(members):
            without = [it for it in members if not it.survey.gpu]
            reason = (
                f"No GPU can be used by {', '.join(it.address for it in without)}: "
                f"{without[0].survey.obstacle}"
            )
            if settings.backend == "cuda" and not with_gpu:
                raise DeviceError(f"{reason} With gk.settings.backend = 'cpu', none is needed.")
            if with_gpu:
                self._warn_once(f"{reason} Only the other workers are given work.")
            elif any(it.survey.sees_gpu for it in without):
                self._warn_once(f"{reason} The cluster runs on its CPUs.")
        workers = self._shares.divide(with_gpu or members, "cuda" if with_gpu else "cpu")
        for member, worker in zip(with_gpu, workers, strict=False):
            gpu = member.survey.gpu
            if gpu and gpu.pool > gpu.free + gpu.held and worker.settings["allocator"] != "keep":
                self._warn_once(
                    f"An RMM pool holds {format_bytes(gpu.pool)} of a worker's GPU, and gpukit "
                    "uses only the rest. Leave out rmm_pool_size, or let gpukit draw on the pool "
                    "with rmm_allocator_external_lib_list='cupy' and the default allocator."
                )
        return workers

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)
