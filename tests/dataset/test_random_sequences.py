"""After any sequence of steps, repeats, subsets and rewinds, `code()` gives the same dataset."""

import random

import pytest
from comparisons import assert_identical, replay, snapshot, step_names
from numpy.testing import assert_array_equal
from references import dense

import gpukit as gk

pytestmark = pytest.mark.filterwarnings("ignore::gpukit.GpukitWarning")

# In the workflow's order, each with the arguments to draw from.
STEPS = {
    "calculate_qc_metrics": [{}, {"percent_top": [5]}],
    "filter_cells": [
        {"min_genes": 20},
        {"min_genes": 200},
        {"min_counts": 1000, "max_counts": 4000},
        {"query": "pct_counts_mt < 4"},
        {"query": "pct_counts_mt < 30"},
        {"query": "sample != 'sample_3'"},
        {"query": "leiden != '1'"},
    ],
    "filter_genes": [
        {"min_cells": 3},
        {"min_cells": 40},
        {"min_counts": 30},
        {"query": "highly_variable"},
    ],
    "normalize_total": [{}, {"target_sum": 1e4}, {"target_sum": 100, "key_added": "factor"}],
    "log1p": [{}, {"base": 2}],
    "highly_variable_genes": [
        {"n_top_genes": 60},
        {"n_top_genes": 120, "batch_key": "sample"},
        {"n_top_genes": 150, "subset": True},
        {"n_top_genes": 80, "flavor": "seurat_v3"},
    ],
    "scale": [{}, {"max_value": 3}, {"zero_center": False}],
    "pca": [{"n_comps": 5}, {"n_comps": 8}, {"n_comps": 4, "key_added": "few"}],
    "neighbors": [{}, {"n_neighbors": 6}, {"use_rep": "few", "key_added": "rough"}],
    "leiden": [{}, {"resolution": 2}, {"neighbors_key": "rough", "key_added": "coarse"}],
}


def take_step(ds, name, rng):
    """Run a step. One that the state does not allow must change nothing."""
    before, history = snapshot(ds), step_names(ds)
    try:
        getattr(ds, name)(**rng.choice(STEPS[name]))
    except gk.InputError:
        assert_identical(snapshot(ds), before)
        assert step_names(ds) == history
    else:
        assert step_names(ds) == [*history, name]


def take_subset(ds, rng):
    cells, genes = (rng.sample(range(size), size - size // 10) for size in ds.shape)
    return ds[rng.choice([cells, sorted(cells), (slice(None), genes), (slice(2, None), genes)])]


def walk(adata, seed):
    """Mostly follow the workflow, so that late results exist to be dropped and brought back."""
    rng, names = random.Random(seed), list(STEPS)
    ds, position = gk.open(adata), 0
    states = [snapshot(ds)]
    for move in range(1, 31):
        draw = rng.random()
        if draw < 0.12 and ds.history:
            step = rng.randrange(max(0, len(ds.history) - 4), len(ds.history))
            position = names.index(name) if (name := step_names(ds)[step]) in names else 5
            ds.rewind(step)
            assert len(ds.history) == step
            assert_identical(snapshot(ds), states[step], f"rewound to {step} of\n{ds.code()}\n")
        elif draw < 0.17:
            ds, position = take_subset(ds, rng), min(position, 5)
        elif draw < 0.32:
            take_step(ds, rng.choice(names[: position + 1]), rng)
        else:
            take_step(ds, names[position], rng)
            position = position + 1 if position < len(names) - 1 else rng.choice([1, 5, 7, 8])
        states[len(ds.history) :] = [snapshot(ds)]

        assert_array_equal(dense(states[-1]["counts"]), dense(adata[ds.obs.index, ds.var.index].X))
        if move % 10 == 0:
            again = replay(ds, adata)
            assert_identical(snapshot(again), states[-1], f"replay of\n{ds.code()}\n")
            assert step_names(again) == step_names(ds)


@pytest.mark.parametrize("seed", range(3))
def test_code_and_rewind_agree_with_what_happened(backend, small, seed):
    with gk.settings.override(chunk_size=64):
        walk(small, seed)


@pytest.mark.parametrize("seed", range(3, 15))
def test_more_sequences(cpu, small, seed):
    walk(small, seed)
