import gc
import subprocess
import sys
import threading

import pytest

from gpukit.imports import foreseeing, import_large, import_meanwhile

PROGRAM = """
import sys
import gpukit as gk

gk.settings.backend = "cpu"
gk.open(gk.simulate(300, 1500)).run(min_genes=1, n_top_genes=100).rank_genes_groups("leiden")
print(*sys.modules)
"""


def test_the_standard_steps_leave_out_libraries_that_are_slow_to_import():
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()
    assert "igraph" in loaded
    assert not {"umap", "pynndescent", "sklearn", "scipy.stats", "faiss", "scanpy"} & {*loaded}


LEFT_OPEN = """
import sys

def keeps_the_globals_in_a_cycle(): ...

before = open(sys.argv[1], "a")
import gpukit as gk

gk.open(gk.simulate(20, 30))
after = open(sys.argv[1], "a")
before.write("x"), after.write("x")
"""


def test_files_that_are_left_open_are_flushed(tmp_path):
    subprocess.run([sys.executable, "-c", LEFT_OPEN, tmp_path / "out.txt"], check=True)
    assert (tmp_path / "out.txt").read_text() == "xx"


@pytest.mark.parametrize("prepare", [gc.enable, gc.disable, gc.freeze])
def test_the_collector_is_left_as_it_was(prepare):
    try:
        prepare()
        before = gc.isenabled(), gc.get_freeze_count() > 0
        with pytest.raises(ImportError):
            import_large("gpukit.missing")
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
    finally:
        gc.unfreeze()
        gc.enable()


def test_a_foreseen_module_is_imported_during_the_work(tmp_path, monkeypatch):
    (tmp_path / "foreseen.py").write_text("import sys\nsys.imported.set()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "imported", threading.Event(), raising=False)
    assert not import_meanwhile(sys.imported.is_set)
    with foreseeing("foreseen"):
        assert import_meanwhile(lambda: sys.imported.wait(60))
    del sys.modules["foreseen"]
    with foreseeing("gpukit.missing"), pytest.raises(ZeroDivisionError):
        import_meanwhile(lambda: 1 / 0)
