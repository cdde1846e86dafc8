"""Faults are injected between the store and the kernels, and every step must notice."""

from dataclasses import replace

import pytest
from builders import to_logged
from comparisons import assert_identical, contents, step_names

import gpukit as gk
from gpukit.engine.pipeline import Counts


def zeroed(blocks):
    buffer = blocks[2].buffer.copy()
    buffer[:] = 0
    blocks[2] = replace(blocks[2], buffer=buffer)


def zeroed_tail(blocks):
    buffer = blocks[2].buffer.copy()
    buffer[-2:] = 0
    blocks[2] = replace(blocks[2], buffer=buffer)


def short(blocks):
    blocks[2] = replace(blocks[2], buffer=blocks[2].buffer[:-400])


def twice(blocks):
    blocks.insert(2, blocks[1])


def skipped(blocks):
    del blocks[2]


def cut_off(blocks):
    del blocks[2:]


STEPS = {
    "qc": lambda ds: ds.calculate_qc_metrics(),
    "variable genes": lambda ds: ds.highly_variable_genes(n_top_genes=50),
    "pca": lambda ds: ds.pca(5),
    "markers": lambda ds: ds.rank_genes_groups("sample"),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", [zeroed, zeroed_tail, short, twice, skipped, cut_off])
def test_a_faulty_block_is_named_and_nothing_is_stored(backend, small, monkeypatch, fault, step):
    fetch_all = Counts._fetch_all

    def faulty(self, spans):
        blocks = list(fetch_all(self, spans))
        fault(blocks)
        yield from blocks

    with gk.settings.override(chunk_size=50):
        ds = to_logged(small)
        before, history = contents(ds.adata), step_names(ds)
        with monkeypatch.context() as patch:
            patch.setattr(Counts, "_fetch_all", faulty)
            with pytest.raises(gk.VerificationError, match="rows 100 to 149"):
                STEPS[step](ds)
        assert step_names(ds) == history
        assert_identical(contents(ds.adata), before)
        assert_identical(
            contents(STEPS[step](ds).adata), contents(STEPS[step](to_logged(small)).adata)
        )


def test_a_resident_block_that_rots_is_caught_and_read_again(backend, small):
    ds = gk.open(small).calculate_qc_metrics()
    totals = ds.obs["total_counts"].copy()
    (ds._store.device if backend == "cuda" else ds._store.host).blocks[0].buffer[-2] ^= 1
    with pytest.raises(gk.VerificationError, match="rows 0 to 199"):
        ds.calculate_qc_metrics()
    assert ds.calculate_qc_metrics().obs["total_counts"].equals(totals)


def test_a_short_read_is_named(backend, small, monkeypatch):
    ds = gk.open(small)
    read = ds._store.source.matrix.read
    monkeypatch.setattr(
        ds._store.source.matrix, "read", lambda *rows: [it[:-1] for it in read(*rows)]
    )
    with pytest.raises(gk.VerificationError, match="rows 0 to 199"):
        ds.calculate_qc_metrics()


def test_one_value_changed_between_two_reads_is_noticed(backend, simulated):
    adata = simulated.copy()
    ds = gk.open(adata).calculate_qc_metrics().release()
    adata.X.data[12_345] += 1
    with pytest.raises(gk.InputError, match="changed"):
        ds.calculate_qc_metrics()
