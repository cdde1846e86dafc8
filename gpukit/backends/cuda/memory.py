"""gpukit's own device memory: taken from RMM, counted, and held to the budget."""

from __future__ import annotations

import weakref
from functools import cached_property
from typing import Any

import cupy as cp
import rmm
from cuda.bindings import runtime
from rmm.pylibrmm.stream import Stream

from gpukit.backends.cuda import bitpacking
from gpukit.backends.cuda.transfer import Writer, pinned_buffers
from gpukit.backends.protocol import DeviceCodec, DeviceFullError
from gpukit.config import settings
from gpukit.device.host import available_host_bytes
from gpukit.errors import DeviceError
from gpukit.units import format_bytes

_ALIGNMENT = 256


class _Lease:
    """Owns an allocation. Freeing it runs no Python code, which could swallow an interrupt."""

    __slots__ = ("__weakref__", "_owner")

    def __init__(self, owner: Any) -> None:
        self._owner = owner


class CudaMemory:
    """One GPU's allocator. The process's own RMM resource and CuPy allocator are never changed."""

    codec: DeviceCodec = bitpacking

    def __init__(self, device: int, stream: Any) -> None:
        self._device, self._stream, self._rmm_stream = device, stream, Stream(obj=stream)
        self._leases: dict[weakref.ref[_Lease], int] = {}
        self._chosen: tuple[str, int | None] | None = None
        self._resource: Any = None
        self._users_allocator: Any = None
        self._limit = 0
        self._epoch = object()
        self.is_unified = bool(cp.cuda.runtime.getDeviceProperties(device).get("integrated"))
        self.peak_bytes = 0
        #: Why an allocation of this session failed. Sorts pass on only a bare MemoryError.
        self.refusal: str | None = None

    @property
    def epoch(self) -> object:
        """Changes when a pool is given up: what stays in it would keep its whole reserve alive."""
        chosen = settings.allocator, settings.device_budget
        if chosen != self._chosen:
            if isinstance(self._resource, rmm.mr.PoolMemoryResource):
                self._epoch = object()
            self._chosen, self._resource = chosen, None
        return self._epoch

    def begin(self, budget: int) -> None:
        """Follow the settings, and start a new peak."""
        _ = self.epoch
        self._limit, self.peak_bytes, self.refusal = budget, self.used_bytes, None
        self._users_allocator = cp.cuda.get_allocator()
        if self._resource is None and settings.allocator != "keep":
            self._resource = self._make_resource(settings.allocator, budget)
        if isinstance(self._resource, rmm.mr.CudaAsyncViewMemoryResource):
            threshold = runtime.cudaMemPoolAttr.cudaMemPoolAttrReleaseThreshold
            cp.cuda.runtime.memPoolSetAttribute(int(self._async_pool), int(threshold), budget)
        else:
            self._trim_async_pool()

    @property
    def used_bytes(self) -> int:
        """What gpukit's arrays take now."""
        return sum(self._leases.values())

    def allocate(self, nbytes: int) -> Any:
        """Serve CuPy."""
        counted = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        if (total := self.used_bytes + counted) > self._limit:
            self.refusal = f"{format_bytes(nbytes)} more would pass the budget"
            raise DeviceFullError(self.refusal)
        try:
            if self._resource is None:
                owner = self._users_allocator(nbytes)
            else:
                owner = rmm.DeviceBuffer(size=nbytes, stream=self._rmm_stream, mr=self._resource)
        except MemoryError as error:
            self.refusal = f"the GPU had no room for {format_bytes(nbytes)}"
            raise DeviceFullError(self.refusal) from error
        lease = _Lease(owner)
        self._leases[weakref.ref(lease, self._leases.pop)] = counted
        self.peak_bytes = max(self.peak_bytes, total)
        memory = cp.cuda.UnownedMemory(owner.ptr, nbytes, lease, self._device)
        return cp.cuda.MemoryPointer(memory, 0)

    def writer(self, nbytes: int) -> Writer:
        return Writer(cp.empty(nbytes, cp.uint8))

    def capacity(self) -> int:
        with cp.cuda.Device(self._device):
            free, total = map(int, cp.cuda.runtime.memGetInfo())
            if self.is_unified:  # CUDA counts the page cache as taken.
                free = available_host_bytes()
            if settings.allocator == "keep":
                # What lies free in a pool of the user's own is known only to the user, or to CuPy.
                if settings.device_budget:
                    return total
                free += int(cp.get_default_memory_pool().free_bytes())
        return free + max(self.used_bytes, self.reserved_bytes())

    def pinned_bytes(self) -> int:
        return sum(map(len, list(pinned_buffers.values())))

    def unpin(self) -> None:
        pinned_buffers.clear()

    def reserved_bytes(self) -> int:
        """Return what gpukit's pools hold, in use or not."""
        reserved = 0
        if isinstance(self._resource, rmm.mr.PoolMemoryResource):
            reserved += self._resource.pool_size()
        if "_async_pool" in vars(self):
            current = runtime.cudaMemPoolAttr.cudaMemPoolAttrReservedMemCurrent
            reserved += cp.cuda.runtime.memPoolGetAttribute(int(self._async_pool), int(current))
        return reserved

    def trim(self) -> None:
        with cp.cuda.Device(self._device):
            self._trim_async_pool()
            if self.used_bytes == 0 and isinstance(self._resource, rmm.mr.PoolMemoryResource):
                self._resource = self._make_resource("pool", self._limit)

    def _trim_async_pool(self) -> None:
        if "_async_pool" in vars(self):
            self._stream.synchronize()
            cp.cuda.runtime.memPoolTrimTo(int(self._async_pool), 0)

    def _make_resource(self, allocator: str, budget: int) -> Any:
        if allocator == "managed":
            return rmm.mr.ManagedMemoryResource()
        if allocator == "pool":
            most = budget // _ALIGNMENT * _ALIGNMENT
            return rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 0, most)
        if allocator == "async" and cp.cuda.Device().attributes["MemoryPoolsSupported"]:
            return rmm.mr.CudaAsyncViewMemoryResource(self._async_pool)
        return rmm.mr.CudaMemoryResource()

    @cached_property
    def _async_pool(self) -> Any:
        """A driver pool of gpukit's own. RMM's would hide the handle that trimming needs."""
        properties = runtime.cudaMemPoolProps()
        properties.allocType = runtime.cudaMemAllocationType.cudaMemAllocationTypePinned
        properties.location.type = runtime.cudaMemLocationType.cudaMemLocationTypeDevice
        properties.location.id = self._device
        status, pool = runtime.cudaMemPoolCreate(properties)
        if status != runtime.cudaError_t.cudaSuccess:
            raise DeviceError(f"No memory pool ({status.name}). Try settings.allocator = 'plain'.")
        return pool
