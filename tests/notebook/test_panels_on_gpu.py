"""The Memory panel's controls reach the real allocator, and move the real counts."""

import pytest
from panel_driver import dashboards

import gpukit as gk


@pytest.fixture
def panel(cuda, simulated, tmp_path):
    simulated.write_h5ad(tmp_path / "counts.h5ad")
    with dashboards() as drive:
        ds = gk.open(tmp_path / "counts.h5ad")
        yield drive(ds)
        ds.release()


@pytest.fixture
def memory(cuda):
    from gpukit.backends.cuda.backend import cuda_backend

    return cuda_backend(gk.settings.device).memory


@pytest.mark.parametrize(
    ("allocator", "resource"),
    [
        ("pool", "PoolMemoryResource"),
        ("plain", "CudaMemoryResource"),
        ("async", "CudaAsyncViewMemoryResource"),
        ("keep", "NoneType"),
    ],
)
def test_the_allocator_control_chooses_the_resource(panel, memory, allocator, resource):
    panel.set("Allocator", allocator)
    panel.press("Move to GPU")
    assert panel.errors() == []
    assert type(memory._resource).__name__ == resource
    assert memory.used_bytes >= panel.ds.residency.device_bytes > 0
    assert f"Allocator {allocator}:" in panel.text()


def test_the_buttons_move_and_release_the_counts(panel, memory):
    assert "On disk" in panel.text()
    panel.press("Move to GPU")
    held, used = panel.ds.residency.device_bytes, memory.used_bytes
    assert panel.ds.residency.state == "device"
    assert "On the GPU" in panel.text()
    assert panel.code().endswith("ds.to_device()")

    panel.press("Release")
    assert panel.ds.residency.state == "disk"
    assert memory.used_bytes <= used - held
    assert "On disk" in panel.text()


def test_the_budget_and_chunk_size_reach_the_step(panel, memory):
    panel.set("Chunk size", 128)
    panel.set("GPU budget", 500 * 10**6)
    assert "in blocks of 128 cells" in panel.text()
    panel.press("Measure cells")
    (record,) = panel.ds.history
    assert (record.backend, record.chunk_size, memory._limit) == ("cuda", 128, 500 * 10**6)
    assert len(panel.ds._store.device.blocks) >= 5


def test_a_budget_that_is_too_small_shows_in_the_plan(panel):
    assert "It fits." in panel.text()
    panel.set("GPU budget", 10**7)
    assert "It does not fit" in panel.text()


def test_the_backend_control_takes_the_counts_off_the_gpu(panel):
    panel.press("Move to GPU")
    panel.set("Backend", "cpu")
    panel.press("Measure cells")
    assert panel.ds.history[-1].backend == "cpu"
    assert (panel.ds.residency.state, panel.ds.residency.device_bytes) == ("host", 0)


def test_the_whole_workflow_runs_from_the_buttons(panel):
    for label in ("Measure cells", "Suggest", "Apply", "Run", "Markers"):
        panel.press(label)
        assert panel.errors() == []
    assert {record.backend for record in panel.ds.history} == {"cuda"}
    replayed = {}
    exec(panel.code(), replayed)
    assert replayed["ds"].obs["leiden"].equals(panel.ds.obs["leiden"])
    assert (replayed["ds"].obsm["X_umap"] == panel.ds.obsm["X_umap"]).all()
