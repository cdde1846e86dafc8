"""`gk.doctor`: what the machine has, what is wrong with it, and what to do."""

from __future__ import annotations

import os
import platform
import time
import warnings
from dataclasses import dataclass
from html import escape
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

from gpukit.backends import selection
from gpukit.config import settings
from gpukit.device import hardware, packages
from gpukit.device.host import available_host_bytes
from gpukit.engine.cluster.attach import attached, describe_workers
from gpukit.engine.session import current_budget, engine_lock, held_host_bytes
from gpukit.errors import GpukitWarning, VerificationError
from gpukit.threads import thread_count
from gpukit.units import format_bytes

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gpukit.engine.cluster.attach import AttachedCluster
    from gpukit.engine.cluster.budgets import Worker

_TRANSFER_BYTES = 2**25


@dataclass(frozen=True, repr=False)
class Checkup:
    """What `gk.doctor` found.

    Attributes
    ----------
    facts
        A line of text for each subject.
    problems
        Each problem, with its remedy. Having no GPU is not one.
    """

    facts: dict[str, str]
    problems: tuple[tuple[str, str], ...]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"{subject:<13} {text}" for subject, text in self.facts.items()]
        verdict = [f"Problem: {problem}\n  Remedy: {remedy}" for problem, remedy in self.problems]
        return "\n".join([*lines, "", *(verdict or ["No problems found."])])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{escape(repr(self))}</pre>'


def doctor() -> Checkup:
    """Check the driver, the GPUs, the libraries and the memory, and run a short self-test.

    With a Dask client attached, the test is of its workers and their transport.

    Examples
    --------
    >>> import gpukit as gk
    >>> checkup = gk.doctor()  # print it to read each problem with its remedy
    >>> "driver" in checkup.facts
    True
    """
    gpus, installed = hardware.find_gpus(), packages.installed_packages()
    problems = list(hardware.ask_driver().faults)
    facts = {
        "gpukit": f"{_own_version()} on Python {platform.python_version()}, {platform.platform()}",
        "driver": "found, but no GPU answers" if problems else "none found",
        **_describe_gpus(),
        "CUDA packages": ", ".join(map(" ".join, installed.items())) or "none",
        "host": f"{thread_count()} threads, {format_bytes(available_host_bytes())} available",
    }
    if gpus:
        facts["driver"] = "{}, for CUDA up to {}.{}".format(gpus[0].driver, *gpus[0].cuda)
        problems += list(packages.mismatches(gpus, installed))
    if cluster := attached():
        with engine_lock:
            found = _check_cluster(cluster)
            problems += _oversized_budgets(on_gpu=False)
        return Checkup(facts | found.facts, (*problems, *found.problems))

    facts["backend"] = selection.describe_backend()
    wanted = settings.backend == "cuda" or (settings.backend == "auto" and gpus)
    if wanted and not problems and (obstacle := selection.cuda_obstacle(settings.device)):
        problems.append((f"The GPU cannot be used: {obstacle}", _remedy(bool(gpus))))

    usable = wanted and not selection.cuda_obstacle(settings.device)
    with engine_lock:
        problems += _oversized_budgets(on_gpu=bool(usable))
    tests: dict[str, Callable[[], str]] = {"budgets": _budgets, "kernels": _try_kernels}
    if usable:
        facts["allocator"], tests["transfer"] = settings.allocator, _try_transfer
    for subject, test in tests.items():
        try:
            with engine_lock, settings.override(backend="cuda" if usable else "cpu"):
                facts[subject] = test()
        except Exception as error:  # Whatever went wrong is the finding.
            facts[subject] = "failed"
            remedy = "Restart Python and look at the budgets; if it stays, reinstall gpukit."
            problems.append((f"The test of {subject} failed: {error}", remedy))
    return Checkup(facts, tuple(problems))


def _check_cluster(cluster: AttachedCluster) -> Checkup:
    facts = {"cluster": "failed"}
    try:
        if not (workers := cluster.test_again()):
            remedy = "Scale it up, and call client.wait_for_workers(1)."
            return Checkup({"cluster": "empty"}, (("The Dask cluster has no worker.", remedy),))
        facts["cluster"] = describe_workers(workers)
        facts |= {f"worker {worker.name}": _describe_worker(worker) for worker in workers}
        buffers = "host and device" if workers[0].gpu else "host"
        facts["transport"] = f"versions agree, and {buffers} buffers came back whole"
        facts["passes"] = _try_kernels()
    except Exception as error:  # Whatever went wrong is the finding.
        remedy = "Until it is mended, gk.settings.client = None runs steps in this process."
        return Checkup(facts, ((f"The test of the Dask cluster failed: {error}", remedy),))
    return Checkup(facts, ())


def _describe_worker(worker: Worker) -> str:
    device, host = map(format_bytes, (worker.budget.device, worker.budget.host))
    gpu = f"{device} of {worker.gpu} ({worker.settings['allocator']}), " if worker.gpu else ""
    threads = f"{worker.threads} thread{'s' * (worker.threads > 1)}"
    return f"{worker.address} on {worker.host}: {gpu}{host} of host memory, {threads}"


def _own_version() -> str:
    return next((it.version for it in metadata.distributions(name="gpukit")), "(not installed)")


def _describe_gpus() -> dict[str, str]:
    """Number the cards as `settings.device` does."""
    if not (gpus := hardware.find_gpus()):
        return {}
    return {
        f"GPU {number}": "{} (compute capability {}.{})".format(name, *capability)
        for number, (name, capability) in enumerate(hardware.cuda_devices())
    } or {"GPUs": f"{', '.join(gpu.name for gpu in gpus)}, but CUDA sees none"}


def _oversized_budgets(*, on_gpu: bool) -> Iterator[tuple[str, str]]:
    held = held_host_bytes(0)
    device, host = settings.device_budget or 0, settings.host_budget or 0
    limits = [("host_budget", host, available_host_bytes() + held)]
    if on_gpu and (memory := selection.current_backend()[1]):
        limits.append(("device_budget", device, memory.capacity()))
        if memory.is_unified and device and host:
            limits = [("device_budget plus host_budget", device + host, memory.capacity() + held)]
    for name, size, free in limits:
        if size > free:
            problem = f"{name} is {format_bytes(size)}, and only {format_bytes(free)} can be had."
            yield problem, "Lower it in gk.settings, or set it to None to follow what is free."


def _remedy(has_gpu: bool) -> str:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and has_gpu:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}: check it against gk.settings.device."
    if has_gpu:
        extra = packages.cuda_extra(hardware.find_gpus(), packages.installed_packages())
        return f"Restart Python; if it stays, reinstall gpukit's '{extra}' extra."
    return "Install the NVIDIA driver (in Docker, add --gpus all), or set backend to 'auto'."


def _budgets() -> str:
    budget = current_budget(selection.current_backend()[1], 0)
    parts = (
        ("GPU", budget.device, settings.device_budget),
        ("host", budget.host, settings.host_budget),
    )
    return ", ".join(
        f"{place} {format_bytes(size)} ({'set' if chosen else 'from what is free'})"
        for place, size, chosen in parts
        if size
    )


def _try_kernels() -> str:
    """Run QC on known counts, through the same path as real data."""
    from anndata import AnnData

    from gpukit.dataset import open

    known = np.random.default_rng(0).poisson(0.5, (300, 500))
    with warnings.catch_warnings(action="ignore", category=GpukitWarning):
        ds = open(AnnData(known)).calculate_qc_metrics()
    for frame, axis in ((ds.obs, 1), (ds.var, 0)):
        if not np.array_equal(frame["total_counts"], known.sum(axis)):
            raise VerificationError("known counts gave wrong totals.")
    return f"known counts gave the right totals on {ds.history[-1].backend}"


def _try_transfer() -> str:
    backend, memory = selection.current_backend()
    sent = np.random.default_rng(0).integers(256, size=_TRANSFER_BYTES, dtype=np.uint8)
    with backend.session(current_budget(memory, 0).device):
        backend.asarray(sent)  # The first copy also pins the buffers.
        started = time.perf_counter()
        there = backend.asarray(sent)
        seconds = time.perf_counter() - started
        if not np.array_equal(backend.to_host(there), sent):
            raise VerificationError("bytes came back from the GPU changed.")
    return (
        f"{format_bytes(sent.nbytes)} came back whole; {format_bytes(sent.nbytes / seconds)}/s up"
    )
