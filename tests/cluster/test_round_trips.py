"""Every round trip to the workers costs time, and so does every byte."""

import pickle
from unittest import mock

import numpy as np
import pytest
from builders import to_logged

from gpukit.engine.cluster.passes import ClusterPasses
from gpukit.engine.selection import Selection


@pytest.mark.parametrize(("n_workers", "trips"), [(1, 3), (2, 4)])
def test_a_lone_worker_decomposes_its_own_gram_matrix(attach, cpu, small, n_workers, trips):
    attach(n_workers)
    ds = to_logged(small)
    with mock.patch.object(
        ClusterPasses, "_run", autospec=True, side_effect=ClusterPasses._run
    ) as run:
        ds.pca(5)
    assert run.call_count == trips


@pytest.mark.parametrize("kept", [np.s_[:], np.s_[3::2], np.s_[::-3], np.s_[-2:], np.s_[:0]])
def test_selections_travel_unchanged_and_sorted_ones_as_bits(kept):
    sent = Selection(np.arange(100_003)[kept], 100_003)
    arrived = pickle.loads(message := pickle.dumps(sent))
    np.testing.assert_array_equal(arrived.positions, sent.positions, strict=True)
    assert (arrived.extent, arrived.is_sorted) == (sent.extent, sent.is_sorted)
    assert not sent.is_sorted or len(message) < sent.extent / 7
