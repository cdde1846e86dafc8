"""Blocks stay bit-packed, on the host and on the GPU, when that lets more of them stay."""

import tracemalloc
from dataclasses import replace

import anndata
import numpy as np
import pytest
import scipy.sparse
from comparisons import assert_identical, contents

import gpukit as gk
from gpukit.backends.selection import current_backend
from gpukit.blocks import BitPackedBlock, Block, Layout, Span
from gpukit.engine import bit_packed as module
from gpukit.engine.bit_packed import bit_packed
from gpukit.engine.store import BlockCache, stores
from gpukit.io.matrices.csr import CsrMatrix


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    part = gk.simulate(2500, 1500)
    whole = anndata.AnnData(scipy.sparse.vstack([part.X] * 12, "csr"), var=part.var)
    whole.write_h5ad(path := tmp_path_factory.mktemp("bit_packed") / "counts.h5ad")
    return path


@pytest.fixture
def tight(cpu, path):
    """Yield a dataset after QC, under a budget that holds three quarters of its plain blocks."""
    for store in stores:
        store.release()
    with gk.settings.override(chunk_size=250):
        plain = gk.open(path).calculate_qc_metrics().residency.host_bytes
        with gk.settings.override(host_budget=1):
            least = int(gk.open(path).estimate().table["host_bytes"].iloc[0])
        with gk.settings.override(host_budget=least + plain * 3 // 4):
            yield gk.open(path).calculate_qc_metrics()


def count_bit_packed(ds, place="host"):
    return sum(isinstance(it, BitPackedBlock) for it in getattr(ds._store, place).blocks.values())


def device_budget_for(source, share):
    """Return a budget in which QC keeps this share of the plain blocks."""
    for store in stores:
        store.release()
    ds = gk.open(source)
    with gk.settings.override(device_budget=1):
        least = int(ds.estimate().table["device_bytes"].iloc[0])
    return (least + int(share * ds._store.size.packed_bytes) + 2**25) * 16 // 15


@pytest.mark.parametrize("entries", [0, 1, 127, 1024, 5001])
def test_any_block_comes_back_whole(backend, entries, monkeypatch):
    monkeypatch.setattr(module, "PIECE_BYTES", 4096)
    rng, span = np.random.default_rng(entries), Span(0, 5, entries)
    block = Block(
        span, Layout.PACKED, rng.integers(256, size=span.nbytes(Layout.PACKED), dtype="u1")
    )
    stored = block.host_views()[1]
    stored["gene"], stored["value"] = rng.integers(40, size=entries).cumsum(), 1
    stored[::700], stored[1::900] = (65535, 0), (0, 65535)
    small = bit_packed(block)
    assert isinstance(small, BitPackedBlock) == (entries > 1000)
    np.testing.assert_array_equal(BlockCache().unpacked(small).buffer, block.buffer)
    if backend == "cuda":
        gpu, memory = current_backend()
        with gpu.session(10**9):
            packed = memory.codec.bit_packed(replace(block, buffer=gpu.asarray(block.buffer)))
            np.testing.assert_array_equal(gpu.to_host(packed.buffer), small.buffer)
            plain = memory.codec.unpacked(packed) if entries > 1000 else packed
            np.testing.assert_array_equal(gpu.to_host(plain.buffer), block.buffer)


def test_all_stay_within_the_budget_and_give_the_same_bits(tight, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CsrMatrix, "read", None)
        tight.calculate_qc_metrics()
    tracemalloc.start()
    try:
        tight.release().calculate_qc_metrics().calculate_qc_metrics()
        assert tracemalloc.get_traced_memory()[1] < gk.settings.host_budget
    finally:
        tracemalloc.stop()
    assert tight.residency.state == "host"
    assert 0 < count_bit_packed(tight) < len(tight._store.spans())
    with gk.settings.override(host_budget="1GB"):
        assert_identical(
            contents(tight.adata), contents(gk.open(path).calculate_qc_metrics().adata)
        )
        tight.calculate_qc_metrics()
    assert (tight.residency.state, count_bit_packed(tight)) == ("host", 0)


def test_a_flipped_bit_in_one_is_noticed(tight):
    tight._store.host.blocks[0].halves()[0].words[5] ^= 1
    with pytest.raises(gk.VerificationError):
        tight.calculate_qc_metrics()


def test_the_estimate_knows_and_errs_upward(tight):
    store = tight._store
    least = sum(
        bit_packed(store.host.unpacked(it)).buffer.nbytes for it in store.host.blocks.values()
    )
    assert least < store.size.bit_packed_bytes < 1.3 * least
    with gk.settings.override(backend="cpu", chunk_size=None, host_budget="8GB"):
        plan = gk.estimate(n_obs=1_000_000, n_vars=18_082, nnz=2.08e9)
    assert plan.residency == "host"
    assert "compressed as far as needed" in str(plan)


@pytest.mark.parametrize("kind", ["h5ad", "AnnData", "gpukit"])
def test_all_stay_on_the_gpu_whatever_the_source(cuda, path, tmp_path, kind):
    source = anndata.read_h5ad(path) if kind == "AnnData" else path
    if kind == "gpukit":
        gk.open(path).write(source := tmp_path / "counts.gpukit")
    with gk.settings.override(chunk_size=500):
        expected = contents(gk.open(source).calculate_qc_metrics().adata)
        with gk.settings.override(device_budget=(budget := device_budget_for(source, 0.75))):
            ds = gk.open(source)
            planned = ds.estimate().table["device_bytes"].iloc[0]
            ds.calculate_qc_metrics().calculate_qc_metrics()
        assert ds.residency.state == "device"
        assert 0 < count_bit_packed(ds, "device") < len(ds._store.spans())
        assert max(it.peak_device_bytes for it in ds.history) <= planned <= budget
        assert_identical(contents(ds.adata), expected)
        ds.calculate_qc_metrics()
    assert (ds.residency.state, count_bit_packed(ds, "device")) == ("device", 0)


@pytest.mark.parametrize("part", ["words", "bounds"])
def test_a_flipped_bit_on_the_gpu_is_noticed(cuda, path, part):
    with (
        gk.settings.override(chunk_size=500),
        gk.settings.override(device_budget=device_budget_for(path, 0.75)),
    ):
        ds = gk.open(path).calculate_qc_metrics()
        getattr(ds._store.device.blocks[0].halves()[0], part)[5] ^= 2**20
        with pytest.raises(gk.VerificationError):
            ds.calculate_qc_metrics()


def test_those_on_the_host_go_up_as_they_are(cuda, path, monkeypatch):
    with (
        gk.settings.override(chunk_size=500),
        gk.settings.override(device_budget=device_budget_for(path, 0.2)),
    ):
        ds = gk.open(path).calculate_qc_metrics()
        expected, host = contents(ds.adata), ds._store.host
        host.bit_pack(host.nbytes * 2 // 3)
        assert count_bit_packed(ds) > 0
        monkeypatch.setattr(CsrMatrix, "read", None)
        monkeypatch.setattr(module, "unpacked", None)
        assert_identical(contents(ds.calculate_qc_metrics().adata), expected)


def test_the_estimate_keeps_counts_on_a_card_that_is_smaller_than_they_are():
    plan = gk.estimate(n_obs=1_000_000, n_vars=18_082, nnz=2.08e9, device_memory="8GB")
    assert plan.residency == "device"
    assert "all stay on the GPU, compressed as far as needed" in str(plan)
