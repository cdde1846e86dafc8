import subprocess
import sys
import textwrap

import pytest
from builders import to_pca
from comparisons import assert_identical, contents, step_names

import gpukit as gk
from gpukit import progress

STEPS = {
    "calculate_qc_metrics": {"percent_top": [5]},
    "highly_variable_genes": {"n_top_genes": 50, "batch_key": "sample"},
    "pca": {"n_comps": 4},
    "neighbors": {"algorithm": "ivf", "method": "gauss"},
    "leiden": {},
    "umap": {"maxiter": 20},
    "rank_genes_groups": {"groupby": "cell_type", "method": "wilcoxon"},
}


@pytest.mark.parametrize("name", STEPS)
def test_every_step_reports_progress_and_can_be_stopped(backend, simulated, name):
    def interrupt(activity, done, total):
        assert activity == name
        assert 0 <= done <= total
        if done:
            raise KeyboardInterrupt

    with gk.settings.override(chunk_size=100):
        ds, undisturbed = (to_pca(simulated).neighbors(method="gauss").release() for _ in range(2))
        before, history = contents(ds.adata), step_names(ds)
        with progress.watched_by(interrupt), pytest.raises(KeyboardInterrupt):
            getattr(ds, name)(**STEPS[name])
        assert step_names(ds) == history
        assert_identical(contents(ds.adata), before)
        for dataset in (ds, undisturbed):
            getattr(dataset, name)(**STEPS[name])
    assert_identical(contents(ds.adata), contents(undisturbed.adata))


@pytest.mark.parametrize("shown", [True, False])
def test_long_work_shows_a_bar_unless_told_not_to(cpu, small, monkeypatch, capsys, shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with gk.settings.override(progress=shown):
        gk.open(small).calculate_qc_metrics()
    assert ("calculate_qc_metrics" in capsys.readouterr().err) == shown


def test_a_fatal_cuda_error_is_explained_and_results_survive(cuda, tmp_path):
    """In a process of its own, whose context a kernel's `trap` ends."""
    script = """
        import sys
        import cupy, gpukit as gk, pytest
        from gpukit.backends.cuda.backend import CudaBackend

        gk.settings.chunk_size = 100
        ds = gk.open(gk.simulate(500, 300)).calculate_qc_metrics().normalize_total().log1p()
        totals, moments = ds.obs["total_counts"].copy(), CudaBackend.gene_moments
        trap = cupy.RawKernel('extern "C" __global__ void fail() { asm("trap;"); }', "fail")

        def failing(self, block, *rest):
            moments(self, block, *rest)
            if block.span.start == 200:
                trap((1,), (1,), ())

        CudaBackend.gene_moments = failing
        expected = "scale failed on the GPU in rows (100 to 299|200 to 399).*Restart the kernel"
        with pytest.raises(gk.DeviceError, match=expected):
            ds.scale()
        assert ds.obs["total_counts"].equals(totals)
        with pytest.warns(gk.GpukitWarning, match="failed earlier"):
            ds.write(sys.argv[1])
        assert ds.scale().history[-1].backend == "cpu"
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "saved.h5ad"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    assert gk.open(tmp_path / "saved.h5ad").shape == (500, 300)
