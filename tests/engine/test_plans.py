import inspect
import re
from dataclasses import MISSING

import pytest
from generated import Generated

import gpukit as gk
from gpukit.engine.store import stores
from gpukit.steps.base import Step
from gpukit.units import parse_bytes

ATLAS = {"n_obs": 4_729_695, "n_vars": 18_082, "nnz": 9.8e9}


@pytest.mark.parametrize(
    ("device", "host", "residency", "words"),
    [
        ("80GB", "128GB", "device", "all stay on the GPU"),
        ("16GB", "128GB", "partial", "stay on the GPU, the rest streams from host memory"),
        ("10GB", "16GB", "partial", "stay in host memory, the rest is read from disk again"),
    ],
)
def test_the_atlas_is_planned_without_data_or_a_gpu(device, host, residency, words):
    plan = gk.estimate(**ATLAS, device_memory=device, host_memory=host)
    assert (plan.fits, plan.residency) == (True, residency)
    assert plan.peak_device_bytes <= parse_bytes(device)
    assert plan.peak_host_bytes <= parse_bytes(host)
    for text in (str(plan), plan._repr_html_()):
        for expected in (words, "39.4 GB packed", "118 GB", "pass 2^31"):
            assert expected in text


def test_a_job_that_cannot_run_names_the_step_and_the_least_that_would_do():
    def plan(budget):
        with gk.settings.override(chunk_size=4096):
            return gk.estimate(**ATLAS, device_memory=budget / 0.9, host_memory="128GB")

    refused = plan(2e9)
    step, least = re.search(
        r"not fit: (\w+) needs at least ([\d.]+ \w+) of GPU", str(refused)
    ).groups()
    assert not refused.fits
    assert step == refused.table["device_bytes"].idxmax()
    assert plan(parse_bytes(least)).fits
    assert not plan(0.98 * parse_bytes(least)).fits


def test_planning_reads_only_a_sample_and_drops_its_assumptions_as_it_learns(backend):
    matrix = Generated(20_000, 300)
    ds = matrix.open()
    first = ds.estimate()
    assert sum(matrix.entries_read) < 100 * 300
    assert "until the first pass" in str(first)
    assert "taken to pass" in str(first)
    ds.calculate_qc_metrics().filter_cells(max_counts=300)
    later = ds.estimate()
    assert "until the first pass" not in str(later)
    assert "taken to pass" not in str(later)
    assert later.table.loc["leiden", "host_bytes"] < first.table.loc["leiden", "host_bytes"]
    assert later.chunk_size == ds.history[-1].chunk_size


def test_blocks_that_stay_after_the_filters_are_in_the_plan(monkeypatch):
    monkeypatch.setattr("gpukit.plan.forecast._LATER_USE_BYTES", 0)
    for store in stores:
        store.release()
    with gk.settings.override(backend="cpu", host_budget="200MB"):
        ds = Generated(200_000, 150).open()
        ds.calculate_qc_metrics().filter_cells(min_genes=1).filter_genes(min_cells=1)
        planned = ds.estimate(min_genes=1, min_cells=1, max_pct_mt=None).table["host_bytes"]
        ds.normalize_total().log1p()
    assert ds.residency.host_bytes < 4 * 200_000 * 150
    assert planned["log1p"] == pytest.approx(ds.history[-1].peak_host_bytes, abs=5e6)


def test_no_step_takes_more_of_the_device_than_planned(cuda):
    ds = gk.open(gk.simulate(5000, 3000))
    for store in stores:
        store.release()
    planned = ds.estimate().table["device_bytes"]
    ds.run()
    assert [record.name for record in ds.history] == list(planned.index)
    for record in ds.history:
        assert record.peak_device_bytes <= planned[record.name], record.name


@pytest.mark.parametrize("bad", [{"n_obs": 0}, {"nnz": 1e12}, {"device_memory": "big"}, {"k": 5}])
def test_impossible_sizes_are_refused(bad):
    with pytest.raises(gk.InputError):
        gk.estimate(**{**ATLAS, **bad})


def steps_of(kind=Step):
    for step in kind.__subclasses__():
        yield from [step] if hasattr(gk.Dataset, getattr(step, "name", "")) else steps_of(step)


@pytest.mark.parametrize("step", list(steps_of()), ids=lambda step: step.name)
def test_methods_and_steps_have_the_same_defaults(step):
    """`code()` leaves out what equals the step's default, and the method then fills in its own."""
    signature = inspect.signature(getattr(gk.Dataset, step.name)).parameters
    for name, item in step.arguments().items():
        if item.default is not MISSING:
            assert signature[name].default == item.default, name
