import subprocess
import sys

import pytest

import gpukit as gk
from gpukit.backends import selection
from gpukit.device import hardware, packages
from gpukit.device.host import available_host_bytes

T4 = hardware.Gpu("Tesla T4", (7, 5), "550.54", (12, 4))
SOUND = {"cupy-cuda12x": "14.2.0", "rmm-cu12": "26.10.0"}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_the_limit_of_a_parent_cgroup_counts_and_page_cache_does_not(tmp_path):
    job, step = "sys/fs/cgroup/slurm/job_7", "sys/fs/cgroup/slurm/job_7/step_0"
    files = {"proc/self/cgroup": "0::/slurm/job_7/step_0\n"}
    for folder, limit in ((job, "9000000"), (step, "max")):
        files[f"{folder}/memory.max"], files[f"{folder}/memory.current"] = limit, "5000000"
        files[f"{folder}/memory.stat"] = (
            "anon 2000000\ninactive_file 2000000\nactive_file 1000000\n"
        )
    write_files(tmp_path, files)
    assert available_host_bytes(tmp_path) == 7_000_000


def test_the_limit_of_a_version_1_container_counts(tmp_path):
    folder = "sys/fs/cgroup/memory"
    files = {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",
        f"{folder}/memory.limit_in_bytes": "2000000\n",
        f"{folder}/memory.usage_in_bytes": "600000\n",
        f"{folder}/memory.stat": "total_inactive_file 100000\n",
    }
    write_files(tmp_path, files)
    assert available_host_bytes(tmp_path) == 1_500_000


@pytest.mark.skipif(sys.platform != "linux", reason="needs the kernel's high-water mark")
def test_a_peak_under_the_interpreters_lock_is_measured_and_an_earlier_one_is_not():
    script = """
from gpukit.device.host import measure_growth
for size in (200_000_000, 1):
    with measure_growth() as growth:
        sum(map(len, map(b"x".__mul__, [size])))
    print(growth.peak_bytes)
"""
    large, small = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert large == pytest.approx(200e6, abs=10e6)
    assert small < 10e6


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (SOUND, []),
        ({}, ["cupy is not installed", "rmm is not installed"]),
        ({**SOUND, "cupy-cuda12x": "14.1.0"}, ["too old"]),
        ({**SOUND, "cupy": "14.2.0"}, ["overwrite each other"]),
        ({"cupy-cuda13x": "14.2.0", "rmm-cu12": "26.10.0"}, ["needs CUDA 13", "different CUDAs"]),
    ],
)
def test_mismatches_are_named_with_a_remedy(installed, expected):
    found = list(packages.mismatches([T4], installed))
    assert len(found) == len(expected)
    for (problem, remedy), words in zip(found, expected, strict=True):
        assert words in problem
        assert "cu12" in remedy or "Upgrade" in remedy


def test_the_doctor_tests_the_backend_in_use(backend):
    found = gk.doctor()
    assert found.ok, found
    assert found.facts["kernels"].endswith(backend)
    assert ("transfer" in found.facts) == (backend == "cuda")
    assert "No problems" in found._repr_html_()


@pytest.fixture
def _unusable_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "find_gpus", lambda: (T4,))
    monkeypatch.setattr(packages, "installed_packages", dict)
    monkeypatch.setitem(sys.modules, "gpukit.backends.cuda.backend", None)
    monkeypatch.setattr(selection, "_obstacle_at_start", selection._obstacle_at_start.__wrapped__)
    monkeypatch.setattr(selection, "_automatic_choice", selection._automatic_choice.__wrapped__)


@pytest.mark.usefixtures("_unusable_gpu")
def test_an_unusable_gpu_is_warned_of_with_the_reason(small):
    with gk.settings.override(backend="auto"):
        with pytest.warns(gk.GpukitWarning, match="runs on the CPU.*'cu12' extra"):
            ds = gk.open(small).calculate_qc_metrics()
        assert ds.history[0].backend == "cpu"
        assert "'cu12' extra" in repr(ds)
        found = gk.doctor()
    assert not found.ok
    assert "Tesla T4" in repr(found)
    assert "cupy is not installed" in repr(found)


@pytest.mark.parametrize(
    "bad",
    [
        {"backend": "gpu"},
        {"chunk_size": 0},
        {"device_budget": "lots"},
        {"host_budget": -1},
        {"chunksize": 5},
    ],
)
def test_a_bad_setting_is_refused_and_changes_nothing(bad):
    before = repr(gk.settings)
    with pytest.raises(gk.InputError), gk.settings.override(progress=False, **bad):
        pytest.fail("the block must not run")
    with pytest.raises(gk.InputError):
        setattr(gk.settings, *next(iter(bad.items())))
    assert repr(gk.settings) == before


def test_an_empty_folder_of_metadata_is_passed_over(tmp_path, monkeypatch):
    before = packages.installed_packages()
    (tmp_path / "uninstalled-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert packages.installed_packages() == before
