"""`gk.start_dask`: a cluster on this machine."""

from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from gpukit.backends.selection import backend_name
from gpukit.config import settings
from gpukit.device import hardware
from gpukit.engine.cluster.attach import HOW_TO_GET_DASK
from gpukit.engine.session import engine_lock
from gpukit.errors import GpukitError, InputError
from gpukit.threads import thread_count

_CORES_A_CPU_WORKER = 8
# Nannies would set BLAS to one thread, here too, and have each piece of a block fault its pages in.
_UNSET = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"
#: The arguments and the client of the cluster that was started last.
_started: list[tuple[object, Any]] = []


def start_dask(n_workers: int | None = None, **options: Any) -> Any:
    """Start a Dask cluster on this machine, test it, attach it, and return its client.

    It speaks TCP, on the loopback address only. Called again, it returns the same client, or with
    other arguments replaces the cluster.

    Parameters
    ----------
    n_workers
        By default one for each GPU or, on the CPU, one for every eight cores.
    **options
        Go to `dask_cuda.LocalCUDACluster` or `distributed.LocalCluster`.

    Examples
    --------
    >>> import gpukit as gk
    >>> client = gk.start_dask(1)
    >>> gk.settings.client is client  # steps now run on its workers
    True
    >>> gk.settings.client = None
    >>> client.shutdown()
    """
    if n_workers is not None and (type(n_workers) is not int or n_workers < 1):
        raise InputError(f"n_workers must be a whole number from 1 up, not {n_workers!r}.")
    distributed = _need("distributed")
    with engine_lock, ExitStack() as undo:
        request = (on_gpus := _has_gpus_to_use()), n_workers, options
        kind = _gpu_cluster_class(n_workers) if on_gpus else distributed.LocalCluster
        for earlier, client in _started.copy():
            if earlier == request and client.status == client.cluster.status.name == "running":
                settings.client = client
                return client
            _started.clear()
            if settings.client is client:
                settings.client = None
            client.close()
            client.cluster.close()
        # A task brings its own threads, and gpukit's budgets stand in for Dask's memory limit.
        given: dict[str, Any] = {"threads_per_worker": 1, "memory_limit": 0, "processes": True}
        on_cpu = max(thread_count() // _CORES_A_CPU_WORKER, 1)
        given["n_workers"] = n_workers or (None if on_gpus else on_cpu)
        if "interface" not in options:
            given["host"] = "127.0.0.1"
        if not options.get("security") and not any(it.startswith("enable_") for it in options):
            given["protocol"] = "tcp"
        unset = {f"distributed.nanny.pre-spawn-environ.{name}": None for name in _UNSET}
        with _need("dask").config.set(unset):
            cluster = kind(**{"dashboard_address": "127.0.0.1:0", **given, **options})
        undo.callback(cluster.close)
        keep_nannies(cluster)
        # As the default client, it would also take over the user's other Dask work.
        client = distributed.Client(cluster, set_as_default=False, direct_to_workers=True)
        undo.callback(client.close)
        client.wait_for_workers(len(cluster.worker_spec), timeout=120)
        settings.client = client
        undo.pop_all()
        _started.append((request, client))
        return client


def keep_nannies(cluster: Any) -> None:
    """Keep this cluster from closing a nanny whose worker is not back 15 s after it died."""

    def patiently(*arguments: Any) -> None:
        with _need("dask").config.set({"distributed.deploy.lost-worker-timeout": "365d"}):
            update(*arguments)

    # Dask reads the option in this method alone. Set for good, it would reach other clusters.
    update: Any = getattr(cluster, "_update_worker_status", None)
    cluster._update_worker_status = patiently


def _has_gpus_to_use() -> bool:
    """Make no CUDA context here: it takes a worker's memory or, in exclusive mode, its GPU."""
    if settings.backend != "cpu" and hardware.find_gpus():
        with suppress(ImportError, RuntimeError):
            from gpukit.device import buffers

            return buffers.visible_gpus() > 0
    return backend_name() == "cuda"  # This says why not.


def _gpu_cluster_class(n_workers: int | None) -> Any:
    dask_cuda = _need("dask_cuda")
    if n_workers and n_workers > (gpus := dask_cuda.utils.get_n_gpus()):
        raise InputError(
            f"n_workers={n_workers} is more than the {gpus} visible of this machine's "
            f"{len(hardware.find_gpus())} GPUs. To let workers share a GPU, attach a client of "
            "your own distributed.LocalCluster."
        )
    return dask_cuda.LocalCUDACluster


def _need(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        how = HOW_TO_GET_DASK.replace("dask", "dask-cuda" if module == "dask_cuda" else "dask")
        raise GpukitError(f"start_dask needs {module} ({error}). {how}") from error
