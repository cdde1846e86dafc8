"""Compiling and launching kernels."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import cupy as cp
import numpy as np

from gpukit.backends.cuda.shapes import ceil_div
from gpukit.backends.cuda.sources import kernel_source

if TYPE_CHECKING:
    from gpukit.blocks import Block

_BLOCK = np.dtype([("offsets", "u8"), ("entries", "u8"), ("first_row", "i4"), ("n_rows", "i4")])


@dataclass(frozen=True)
class Card:
    """What launches need to know about a GPU."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    has_fast_float64: bool

    @classmethod
    def read(cls, device: int) -> Card:
        """Ask the driver."""
        about = cp.cuda.runtime.getDeviceProperties(device)
        capability = about["major"], about["minor"]
        fast_float64 = capability in ((8, 0), (9, 0), (10, 0))
        return cls(about["name"].decode(), capability, about["multiProcessorCount"], fast_float64)


@cache
def _module(file: str, **constants: int) -> tuple[Any, threading.Lock]:
    code = kernel_source(file, **constants)
    return cp.RawModule(code=code, options=("--std=c++17",)), threading.Lock()


@cache
def kernel(file: str, name: str, **constants: int) -> Any:
    """Return a kernel, compiled at first use; CuPy keeps the result on disk."""
    module, lock = _module(file, **constants)
    with lock:  # The warm-up may be halfway through this file.
        return module.get_function(name)


def block_kernel(file: str, name: str, block: Block, **constants: int) -> Any:
    """Return a kernel for a block's layout."""
    return kernel(file, name, VALUE_BYTES=block.layout.dtype["value"].itemsize, **constants)


def block_struct(block: Block) -> Any:
    """Return a block as entries.cuh takes it."""
    span, address = block.span, block.buffer.data.ptr
    return np.array((address, address + span.header_bytes, span.start, span.rows), _BLOCK)


def launch(function: Any, grid: tuple[int, ...], threads: int, *args: Any, shared: int = 0) -> None:
    """Launch on the current stream. A Python int is passed as int32, and None as null."""
    passed = [
        np.int32(arg) if isinstance(arg, int) else np.uint64(0) if arg is None else arg
        for arg in args
    ]
    function(grid, (threads,), tuple(passed), shared_mem=shared)


def launch_flat(function: Any, threads_in_all: int, *args: Any) -> None:
    """Launch at least this many threads, in blocks of 256."""
    if threads_in_all:
        launch(function, (ceil_div(threads_in_all, 256),), 256, *args)
