import pytest

import gpukit as gk
from gpukit.device.hardware import find_gpus


@pytest.fixture
def _no_gpu():
    if find_gpus():
        pytest.skip("needs a machine without a GPU")


@pytest.mark.usefixtures("_no_gpu")
def test_insisting_on_an_absent_gpu_is_a_device_error(small):
    ds = gk.open(small)
    with pytest.raises(gk.DeviceError, match="GPU"), gk.settings.override(backend="cuda"):
        ds.calculate_qc_metrics()
    assert "total_counts" not in ds.obs
    assert "calculate_qc_metrics" not in [record.name for record in ds.history]


@pytest.mark.usefixtures("_no_gpu")
@pytest.mark.filterwarnings("error::gpukit.GpukitWarning")
def test_auto_quietly_takes_the_cpu_without_a_gpu(small):
    with gk.settings.override(backend="auto"):
        assert gk.open(small).calculate_qc_metrics().history[-1].backend == "cpu"


def test_auto_takes_the_gpu(cuda, small):
    with gk.settings.override(backend="auto"):
        assert gk.open(small).calculate_qc_metrics().history[-1].backend == "cuda"


def test_the_backend_can_change_between_steps(cuda, small):
    ds = gk.open(small).calculate_qc_metrics()
    with gk.settings.override(backend="cpu"):
        ds.filter_genes(min_cells=50)
    ds.filter_cells(min_counts=1000)
    assert [record.backend for record in ds.history[-3:]] == ["cuda", "cpu", "cuda"]
    assert list(ds.obs["n_counts"]) == list(small[ds.obs.index, ds.var.index].X.toarray().sum(1))
