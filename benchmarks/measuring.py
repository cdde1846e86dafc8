"""Timing and memory, measured from outside the code under test."""

import gc
import statistics
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

REPEATS = 3


def median_seconds(run, prepare=lambda: None, repeats=REPEATS):
    """Time `run(prepare())` after one warm-up; return the median, and the last result.

    With no repeats, the first run is the one that counts.
    """
    times, result = [], None
    for _ in range(repeats + 1):
        result = None
        gc.collect()
        given = prepare()
        started = time.perf_counter()
        result = run(given)
        times.append(time.perf_counter() - started)
        del given
    return statistics.median(times[1:] or times), result


@contextmanager
def driver_peak():
    """Poll the driver for the most GPU memory in use, above what was in use at the start."""
    import pynvml

    pynvml.nvmlInit()
    card, finished = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event()
    start, seen = pynvml.nvmlDeviceGetMemoryInfo(card).used, SimpleNamespace(bytes=0)

    def poll():
        while not finished.wait(0.02):
            seen.bytes = max(seen.bytes, pynvml.nvmlDeviceGetMemoryInfo(card).used - start)

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        yield seen
    finally:
        finished.set()
        poller.join()


def step_times(ds):
    """Return each step's milliseconds, as one line."""
    return ", ".join(f"{record.name} {1000 * record.seconds:.0f}" for record in ds.history)


@contextmanager
def rmm_pool():
    """Give the peer its best allocator, an RMM pool; yield the resource that counts its use."""
    import cupy as cp
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    size = int(0.9 * cp.cuda.Device().mem_info[0]) // 256 * 256
    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), size)
    counted, before = rmm.mr.StatisticsResourceAdaptor(pool), rmm.mr.get_current_device_resource()
    rmm.mr.set_current_device_resource(counted)
    try:
        with cp.cuda.using_allocator(rmm_cupy_allocator):
            yield counted
    finally:
        rmm.mr.set_current_device_resource(before)
        gc.collect()
