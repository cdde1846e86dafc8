"""A million cells to PCA on Dask, from packed counts and from zarr.

one    in this process, on one worker, and by the peer on the same cluster. The peer is
       rapids-singlecell or, without a GPU, scanpy.
cores  on eight CPU workers and on one, each bound to two cores of its own (Linux only)

The inputs are those of packed.py, so the same --folder, --scale and --shards reuse them.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import distributed
import numpy as np
import psutil
from cluster_peer import measure_peer, say
from measuring import median_seconds, step_times
from natsort import natsorted
from packed import Inputs, to_pca
from threadpoolctl import threadpool_limits

import gpukit as gk
from gpukit.engine.cluster.attach import attached
from gpukit.threads import map_threads, thread_count

# Each of eight CPU workers must fill a tile in the warm-up, or PCA's kernels are not compiled.
CELLS, WARM_UP_CELLS = 1_000_000, 40_000


def paths_of(inputs, kind):
    """Return the warm-up's input and the measured one."""
    return inputs.path(WARM_UP_CELLS / inputs.scale, kind), inputs.path(CELLS, kind)


def wait_until_freed():
    """Workers free the last run's counts in the background, and that is not to be timed."""
    deadline = time.monotonic() + 10
    while (cluster := attached()) and time.monotonic() < deadline:
        if not any(it is None or it.counts for it in cluster.machines().values()):
            break
        time.sleep(0.05)


def measure_gpukit(label, inputs, kind):
    """Return the seconds, and the results without their counts."""
    small, path = paths_of(inputs, kind)
    to_pca(small)
    seconds, ds = median_seconds(lambda _: to_pca(path), wait_until_freed, inputs.repeats)
    say(f"{kind}, {label}: {seconds:.2f} s; last run, ms: {step_times(ds)}")
    return seconds, ds.release()


def compare(one, other):
    same = one.obs.equals(other.obs) and one.var["highly_variable"].equals(
        other.var["highly_variable"]
    )
    gap = np.abs(one.obsm["X_pca"] - other.obsm["X_pca"]).max() if same else np.nan
    say(f"   QC and variable genes {'equal' if same else 'DIFFER'}; PCs differ by {gap:.1e}")


def say_task_times(stream):
    """The rest of a step's time is spent in the driver and on the way."""
    inside = Counter()
    for task in stream.data:
        spans = [it["stop"] - it["start"] for it in task["startstops"] if it["action"] == "compute"]
        inside[str(task["key"]).rpartition("-")[0]] += 1000 * sum(spans)
    say(f"   of that inside tasks: {', '.join(f'{at} {it:.0f}' for at, it in inside.items())}")


def one(inputs, arguments):
    local = {kind: measure_gpukit("no cluster", inputs, kind) for kind in arguments.kinds}
    started, seconds = time.perf_counter(), {}
    client = gk.start_dask(1)
    with client.cluster, client:
        say(f"{type(client.cluster).__name__} started in {time.perf_counter() - started:.0f} s")
        say(gk.doctor().facts.get("transport", "THE DOCTOR FOUND A PROBLEM"))
        for kind, (alone, expected) in local.items():
            seconds[kind], found = measure_gpukit("one worker", inputs, kind)
            say(f"   {seconds[kind] / alone:.2f} times as long as without (target: 1.2 or less)")
            compare(expected, found)
            with distributed.get_task_stream(client) as stream:
                ds = to_pca(inputs.path(CELLS, kind)).release()
            say(f"   one more run, ms: {step_times(ds)}")
            say_task_times(stream)
        on_gpu, gk.settings.client = found.history[-1].backend == "cuda", None
        if arguments.peer_seconds and "gpukit" in seconds:
            say("the peer from zarr, against gpukit from packed counts:")
            measure_peer(
                client,
                *paths_of(inputs, "zarr"),
                seconds["gpukit"],
                found.uns["pca"]["variance"],
                on_gpu=on_gpu,
                loader=arguments.peer_loader,
                seconds=arguments.peer_seconds,
                ways=arguments.peer_ways,
            )


def bind(cores):
    """On a worker: bind every thread. Those that start later inherit it."""
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def siblings(core):
    """Two hardware threads of one core go to one worker, or a lone worker would have more."""
    listed = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return listed.read_text().strip() if listed.exists() else f"{core} (topology unknown)"


def multiply_for(seconds):
    """On a worker: count the small matrix products that its threads finish. They share nothing."""

    def count(_):
        matrix, end, done = np.ones((256, 256), np.float32), time.monotonic() + seconds, 0
        while time.monotonic() < end:
            np.matmul(np.broadcast_to(matrix, (8, 256, 256)), matrix)
            done += 1
        return done

    with threadpool_limits(1):
        return sum(map_threads(count, range(thread_count())))


def cores(inputs, arguments):
    count, each = arguments.workers, arguments.cores
    free = natsorted(sorted(os.sched_getaffinity(0)), siblings)
    say(f"hardware threads by core: {'; '.join(dict.fromkeys(map(siblings, free)))}")
    if len(free) < count * each:
        raise SystemExit(f"{count * each} cores are needed, not {len(free)}.")

    def measure():
        gk.settings.client = None
        gk.settings.client = client  # This finds each worker's cores and memory anew.
        threads = [it.threads for it in attached().workers()]
        label = f"workers with {threads} threads"
        return {kind: measure_gpukit(label, inputs, kind) for kind in arguments.kinds}

    with gk.settings.override(backend="cpu", client=None):
        client = gk.start_dask(count)
        with client.cluster, client:
            for number, address in enumerate(client.nthreads()):
                client.run(bind, free[number * each : (number + 1) * each], workers=[address])
            together, workers = measure(), list(client.nthreads())
            both = (client.run(multiply_for, 1.5, workers=it) for it in (workers, workers[:1]))
            products = [sum(it.values()) for it in both]
            say(
                f"the machine gives {count} workers {np.divide(*products):.2f} times one's products"
            )
            client.cluster.scale(1)
            while len(client.nthreads()) > 1:
                time.sleep(0.05)
            for kind, (alone, expected) in measure().items():
                seconds, found = together[kind]
                say(f"{kind}: {count} are {alone / seconds:.2f} times as fast (target for 8: 5)")
                compare(expected, found)


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    kinds = ["gpukit", "zarr"]
    parser.add_argument("part", nargs="?", choices=["one", "cores"], default="one")
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds, help="of input")
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of cells")
    parser.add_argument("--shards", type=int, help="draw only so many shards, and repeat them")
    parser.add_argument("--repeats", type=int, default=3, help="after a warm-up; 0 times one run")
    parser.add_argument("--workers", type=int, default=8, help="for cores: the larger cluster")
    parser.add_argument("--cores", type=int, default=2, help="for cores: those of each worker")
    parser.add_argument(
        "--peer-seconds", type=int, default=180, help="for its timed runs; 0 leaves the peer out"
    )
    parser.add_argument("--peer-ways", type=int, help="try only so many, the fastest first")
    parser.add_argument(
        "--peer-loader",
        type=lambda text: Path(text).resolve(),
        help="a Python file whose import_rapids_singlecell() every process calls",
    )
    return parser.parse_args()


def main():
    arguments, started = parse(), time.perf_counter()
    gk.settings.progress = False
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        inputs = Inputs(folder, arguments.scale, arguments.shards, arguments.repeats)
        for kind in arguments.kinds:
            paths_of(inputs, kind)
        say(f"inputs ready at {time.perf_counter() - started:.0f} s")
        {"one": one, "cores": cores}[arguments.part](inputs, arguments)
    say(f"finished at {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
