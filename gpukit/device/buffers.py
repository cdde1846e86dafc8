"""A GPU as other libraries in the process use it. Needs CuPy and RMM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy as cp
import rmm
from rmm.allocators.cupy import rmm_cupy_allocator

if TYPE_CHECKING:
    from numpy.typing import NDArray


def on_device(array: NDArray[Any]) -> Any:
    """Return a finished copy on the current GPU, in memory that no pool keeps afterwards."""
    with cp.cuda.using_allocator(None):
        copy = cp.empty(array.shape, array.dtype)
    copy.set(array)
    cp.cuda.get_current_stream().synchronize()
    return copy


def visible_gpus() -> int:
    """Count the GPUs that this process may use, without a context on any."""
    return int(cp.cuda.runtime.getDeviceCount())


def identity(device: int) -> str:
    """Name a GPU alike in every process, however each numbers its GPUs."""
    uuid = bytes(cp.cuda.runtime.getDeviceProperties(device)["uuid"])[:16]
    return f"{cp.cuda.Device(device).pci_bus_id} {uuid.hex()}"


def free_bytes(device: int) -> int:
    """Return what no process has taken."""
    with cp.cuda.Device(device):
        return int(cp.cuda.runtime.memGetInfo()[0])


def users_pool_bytes(device: int) -> int:
    """Return the GPU memory that the process's own RMM pool has reserved; 0 without one."""
    resource, reserved = rmm.mr.get_per_device_resource(device), 0
    while True:
        if isinstance(resource, rmm.mr.PoolMemoryResource):
            reserved = int(resource.pool_size())
        if not hasattr(resource, "get_upstream"):
            # Managed memory takes none until it is used, and gpukit does not choose it.
            return reserved if isinstance(resource, rmm.mr.CudaMemoryResource) else 0
        resource = resource.get_upstream()


def cupy_uses_rmm() -> bool:
    """Say whether CuPy's arrays come from the process's RMM resource."""
    return cp.cuda.get_allocator() is rmm_cupy_allocator
