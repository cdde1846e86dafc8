"""How quickly the notebook answers: `%load_ext gpukit`, and a QC threshold on many cells.

Both are timed in a real JupyterLab, in headless Chromium. A threshold is timed in the page, from
the move of its handle until the histograms and the count have been painted.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
HELPERS = str(HERE.parent / "tests" / "notebook")
TARGETS = {"load": 300, "move": 200}
GENES, SAMPLES = 16, 24

LOAD = """import time
started = time.perf_counter()
%load_ext gpukit
print(1000 * (time.perf_counter() - started))"""

DASHBOARD = """import runpy
import gpukit as gk
ds = gk.open(runpy.run_path({file!r})["many_cells"]({cells})).calculate_qc_metrics()
ds.dashboard()"""

MOVE = """async (stop) => {
    const count = document.querySelector(".gk-count").parentElement;
    const changed = new Promise(
        (done) => new MutationObserver(done).observe(count, {childList: true}));
    const started = performance.now();
    document.querySelector(".gk-card.total_counts .noUi-target").noUiSlider.set([stop, null]);
    await changed;
    await Promise.all([...Bokeh.index.roots].map((view) => view.ready));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""

IN_KERNEL = """import sys, time
sys.path.append({helpers!r})
from panel_driver import Driver
slider = Driver(ds).slider("total_counts")
for stop in {stops}:
    started = time.perf_counter()
    slider.value = stop, slider.max
    print(1000 * (time.perf_counter() - started))"""


def many_cells(n_cells):
    """Make cells of few genes: a threshold reads a few numbers a cell, and never the counts."""
    import anndata
    import pandas as pd
    import scipy.sparse

    rng = np.random.default_rng(0)
    means = np.outer(rng.lognormal(0, 0.6, n_cells), np.geomspace(0.02, 1000, GENES))
    counts = scipy.sparse.csr_matrix(rng.poisson(means[:, ::-1]).astype(np.float32))
    samples = [f"sample_{number}" for number in range(SAMPLES)]
    obs = pd.DataFrame(
        {"sample": pd.Categorical.from_codes(rng.integers(SAMPLES, size=n_cells), samples)},
        index=np.arange(n_cells).astype(str),
    )
    genes = ["MT-CO1" if number == 4 else f"gene_{number}" for number in range(GENES)]
    return anndata.AnnData(counts, obs=obs, var=pd.DataFrame(index=genes))


def time_loading(lab, repeats=5):
    for _ in range(repeats):
        yield float(lab.execute(LOAD))
        lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        lab.wait_for_kernel()


def time_moves(lab, stops):
    for stop in stops:
        lab.settle()
        yield lab.page.evaluate(MOVE, stop)


def report(name, milliseconds, target):
    """Print the times after a warm-up, and return whether their median meets the target."""
    _, *times = milliseconds
    median = statistics.median(times)
    print(f"{name:<52} median {median:4.0f} ms, worst {max(times):4.0f} ms, target {target} ms")
    return median <= target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=5_000_000)
    cells = parser.parse_args().cells
    sys.path.append(HELPERS)
    from live_lab import open_notebook

    opening = DASHBOARD.format(file=str(HERE / "notebook.py"), cells=cells)
    with tempfile.TemporaryDirectory() as folder, open_notebook(Path(folder), [opening]) as lab:
        met = [report("%load_ext gpukit, in a new kernel", time_loading(lab), TARGETS["load"])]
        lab.run_cell(0)
        lab.wait_until_drawn("kept", "it.length == 3")
        moves = {"a threshold dragged": range(110, 200, 5), "a jump over half": [150, 0] * 6}
        for name, stops in moves.items():
            met.append(report(f"{name}, {cells:,} cells", time_moves(lab, stops), TARGETS["move"]))
            printed = lab.execute(IN_KERNEL.format(helpers=HELPERS, stops=list(stops)))
            report("  the kernel's part", map(float, printed.split()), TARGETS["move"])
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
