import gc
import subprocess
import sys

import numpy as np
import pytest
from generated import Generated

import gpukit as gk


@pytest.fixture
def memory(cuda):
    from gpukit.backends.cuda.backend import cuda_backend
    from gpukit.engine.store import stores

    gc.collect()
    for store in stores:
        store.release()
    return cuda_backend(0).memory


def test_importing_gpukit_touches_no_gpu_library():
    script = (
        "import sys, gpukit; gpukit.open; assert not {'cupy', 'rmm', 'pynvml'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_switching_loses_nothing_and_leaves_the_users_set_up_alone(memory, small):
    import cupy as cp
    import rmm

    own, before = cp.arange(1000), (cp.cuda.get_allocator(), rmm.mr.get_current_device_resource())
    ds, expected = gk.open(small), small.X.toarray().sum(axis=1)
    for allocator in ["async", "pool", "plain", "keep", "pool", "async", "keep", "plain"]:
        with gk.settings.override(allocator=allocator, device_budget="200MB"):
            assert np.array_equal(ds.calculate_qc_metrics().obs["total_counts"], expected)
        assert ds.residency.state == "device"
    assert int(own.sum()) == 499_500
    assert (cp.cuda.get_allocator(), rmm.mr.get_current_device_resource()) == before


@pytest.mark.parametrize("allocator", ["async", "pool", "plain"])
@pytest.mark.parametrize("let_go", ["release", "drop"])
def test_memory_goes_back_to_the_driver(memory, allocator, let_go):
    with gk.settings.override(allocator=allocator, device_budget="600MB"):
        ds = Generated(50_000, 2000).open().calculate_qc_metrics()
        assert memory.used_bytes >= 400e6
        assert memory.reserved_bytes() <= 600e6
        ds = ds.release() if let_go == "release" else None
        assert (memory.used_bytes, memory.reserved_bytes()) == (0, 0)
        assert (memory.pinned_bytes() == 0) == (let_go == "release")


def test_managed_is_wired_without_being_allocated_from(memory):
    import rmm

    with gk.settings.override(allocator="managed"):
        memory.begin(10**9)
        assert isinstance(memory._resource, rmm.mr.ManagedMemoryResource)
    memory.begin(10**9)
    assert not isinstance(memory._resource, rmm.mr.ManagedMemoryResource)


def test_a_gpu_with_less_room_than_it_seemed_still_finishes(memory):
    import cupy as cp

    cramped, matrix = cp.cuda.MemoryPool(), Generated(100_000, 2000)
    cramped.set_limit(400 * 10**6)
    with cp.cuda.using_allocator(cramped.malloc), gk.settings.override(allocator="keep"):
        ds = matrix.open().calculate_qc_metrics()
    assert (ds.var["total_counts"] == matrix.values(0, 100_000).sum()).all()
    assert ds.residency.device_bytes < 400e6
