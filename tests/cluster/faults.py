"""Faults for the workers of a test's own cluster. Each function here is for `client.run`."""

import asyncio
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from gpukit.backends.cpu.backend import CpuBackend
from gpukit.engine.cluster import machines, worker
from gpukit.engine.loading import Load
from gpukit.engine.pipeline import Counts
from gpukit.engine.store import stores
from gpukit.io.arrays import hdf5
from gpukit.steps.scrublet import scores

_patches = []


@contextmanager
def on_workers(client, fault, *arguments, workers=None):
    client.run(fault, *arguments, workers=workers)
    try:
        yield
    finally:
        client.run(heal, on_error="ignore")


def heal():
    while _patches:
        _patches.pop().stop()


def heal_links(client):
    """Dask reuses a connection whose last reply was garbled, and its next message there fails."""

    def reconnect(dask_scheduler):
        for address in dask_scheduler.workers:
            dask_scheduler.rpc.remove(address)

    heal()
    eventually(lambda: not any(client.run(heal, on_error="return").values()))
    client.run_on_scheduler(reconnect)


def _patch(owner, name, value):
    _patches.append(mock.patch.object(owner, name, value))
    _patches[-1].start()


def _after_each_block(action):
    blocks = Counts.blocks

    def watched(self):
        for block in blocks(self):
            yield block
            action()

    _patch(Counts, "blocks", watched)


def die_in_mid_pass():
    _after_each_block(lambda: os.kill(os.getpid(), signal.SIGKILL))


def stop_in_mid_pass():
    _after_each_block(lambda: os.kill(os.getpid(), signal.SIGSTOP))


def die_when_ranking():
    _patch(CpuBackend, "rank_sums", lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def crawl(log):
    """Take a moment over each block, and write a letter for it."""

    def note():
        with Path(log).open("a") as file:
            file.write("x")
        time.sleep(0.05)

    _after_each_block(note)


def zero_frames(least_bytes, word=None):
    """Send buffers from some size up as zeros: of every message, or of those with this word."""
    from distributed.comm import tcp

    to_frames = tcp.to_frames

    async def zeroed(message, **options):
        frames = await to_frames(message, **options)
        if word and word not in str(message):
            return frames
        sizes = [memoryview(frame).nbytes for frame in frames]
        pairs = zip(frames, sizes, strict=True)
        return [bytes(size) if size >= least_bytes else frame for frame, size in pairs]

    _patch(tcp, "to_frames", zeroed)


class DeviceArray:
    __cuda_array_interface__ = None
    is_sent_as_zeros = False

    def __init__(self, array):
        self.array, self.size = array, array.size

    def __reduce__(self):
        return DeviceArray, (self.array * (not self.is_sent_as_zeros),)

    def get(self):
        return self.array


def pretend_a_gpu(bad, dask_worker):
    """Have a GPU, for the tests on attaching. The bad worker sends its arrays as zeros."""
    _patch(DeviceArray, "is_sent_as_zeros", dask_worker.address == bad)
    _patch(machines, "cuda_obstacle", lambda _: None)
    _patch(machines, "_inspect_gpu", lambda: machines.WorkerGpu("a", "H100", 1, 0))
    sys.modules["gpukit.device.buffers"] = mock.Mock(on_device=DeviceArray)
    _patches.append(mock.Mock(stop=lambda: sys.modules.pop("gpukit.device.buffers")))


def _receive_orders_with(handler, dask_worker):
    _patches.append(mock.patch.dict(dask_worker.handlers, {"update_data": handler}))
    _patches[-1].start()


def swallow_orders(dask_worker):
    async def never(**_):
        await asyncio.sleep(60)

    _receive_orders_with(never, dask_worker)


def break_connections(dask_worker):
    def hang_up(comm, **_):
        comm.abort()

    _receive_orders_with(hang_up, dask_worker)


def see_elsewhere(path, other):
    """Stand for a machine that has another file, or none, under this path."""
    open_hdf5 = hdf5.open_hdf5
    _patch(hdf5, "open_hdf5", lambda name: open_hdf5(other if name == path else name))


def forbid_reading():
    _patch(Load, "start_reading", None)


def forbid_pieces():
    worker._no_rows()  # It is made from a piece too, once, and is no share.
    open_share = worker.open_share
    _patch(worker, "open_share", lambda *how: open_share(*how) if len(how) == 4 else None)


def count_samples():
    _patch(scores, "draw_parents", mock.Mock(wraps=scores.draw_parents))


def samples_scored():
    return scores.draw_parents.call_count


def held_bytes():
    return sum(store.host.nbytes + store.device.nbytes for store in list(stores))


def device_bytes():
    from gpukit.backends.cuda.backend import cuda_backend

    memory = cuda_backend(0).memory
    return memory.used_bytes + memory.reserved_bytes()


def is_idle(dask_worker):
    return not dask_worker.state.all_running_tasks


def executed_count(dask_worker):
    return dask_worker.state.executed_count


def eventually(condition):
    """Wait for what happens in the background."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
