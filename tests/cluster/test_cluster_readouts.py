"""The status, the dashboard and the doctor, with a cluster attached."""

import html
import re
import time

import ipywidgets as widgets
import pytest
from faults import on_workers, zero_frames

import gpukit as gk
from gpukit.engine.budget import Budget
from gpukit.engine.cluster import attach as attaching
from gpukit.engine.cluster.attach import attached
from gpukit.engine.cluster.budgets import Worker
from gpukit.engine.cluster.machines import Machine, WorkerGpu
from gpukit.engine.residency import Residency
from gpukit.notebook.magics.parsing import run_command
from gpukit.notebook.readouts.workers import workers_in_use, workers_table
from gpukit.notebook.widgets.workers import workers_html


def text_of(widget):
    own = widget.value if isinstance(widget, widgets.HTML) else ""
    words = html.unescape(re.sub("<[^>]*>", " ", own)).split()
    return " ".join([*words, *map(text_of, getattr(widget, "children", ()))])


def test_each_worker_is_shown_with_its_counts_until_they_are_released(
    attach, backend, small, capsys
):
    attach(2)
    ds = gk.open(small).calculate_qc_metrics()
    workers = attached().workers()
    run_command("status", {"ds": ds})
    status = capsys.readouterr().out
    assert f"2 Dask workers over tcp ({backend}" in status
    for worker in workers:
        assert re.search(
            rf"^{worker.name} +{worker.address} .* [\d.]+ [kM]B$", status, re.MULTILINE
        )
        assert re.search(rf"ds on worker {worker.name} +(host|device) \([\d.]+ kB", status)

    dashboard = ds.dashboard()
    try:
        shown = text_of(dashboard.memory)
    finally:
        dashboard.close()
    assert "It fits." in shown
    for worker in workers:
        assert re.search(rf"{worker.name} {worker.host} [\d.]+ kB (in host|on the GPU)", shown)

    run_command("release", {"ds": ds})
    assert "kB" in capsys.readouterr().out
    assert [reading.counts for reading in workers_in_use().values()] == [0, 0]


def test_the_doctor_tests_the_cluster_again(attach, backend, small):
    client = attach(2)
    ds = gk.open(small).calculate_qc_metrics()
    before, found = ds.residency, gk.doctor()
    assert found.ok, found
    assert ds.residency == before
    for worker in attached().workers():
        assert worker.address in found.facts[f"worker {worker.name}"]
    assert ("device" in found.facts["transport"]) == (backend == "cuda")
    assert found.facts["passes"].endswith(f"right totals on {backend}")

    with on_workers(client, zero_frames, 2**16):
        ((problem, _),) = gk.doctor().problems
    assert 'protocol="tcp"' in problem


def test_a_stuck_worker_holds_up_no_display(attach, cpu, monkeypatch, tmp_path):
    async def stick(flag):
        while not flag.exists():
            time.sleep(0.01)

    client = attach(2)
    stuck, free = attached().workers()
    monkeypatch.setattr(attaching, "_DISPLAY_SECONDS", 2.0)
    client.run(stick, tmp_path / "go", workers=[stuck.address], wait=False)
    try:
        readings = workers_in_use()
    finally:
        (tmp_path / "go").touch()
    assert readings[stuck] is None
    assert readings[free].resident > 0
    assert "no answer" in repr(workers_table(readings))


def test_an_empty_or_closed_cluster_is_described(new_cluster, cpu, small, capsys):
    gk.settings.client = new_cluster(0)
    ds = gk.open(small)
    for words in ("no worker", "client is closed"):
        run_command("status", {"ds": ds})
        assert words in capsys.readouterr().out
        assert words in gk.doctor().problems[0][0]
        with pytest.raises(gk.GpukitError, match=words):
            ds.estimate()
        gk.settings.client.close()
    run_command("config client=auto", {})
    assert gk.settings.client is None


def test_names_stay_text():
    worker = Worker("tcp://a", "<b>name", "<b>host", "cuda", Budget(9, 9), 1, {}, "H100")
    readings = {
        worker: Machine("<b>host", "", 1, frozenset(), 9, 9, 2, 1, WorkerGpu("a", "H100", 9, 1))
    }
    panel = workers_html(readings, Residency("disk", 0, 0))
    for markup in (panel, workers_table(readings)._repr_html_()):
        assert "<b>" not in markup
        assert "&lt;b&gt;name" in markup
