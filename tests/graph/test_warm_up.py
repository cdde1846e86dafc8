import logging

import pytest


@pytest.mark.parametrize("work", ["_sum_by_gene", "_decompose", "_cluster", "_search", "_embed"])
def test_the_warm_up_runs_each_step_to_its_end(cuda, caplog, work):
    from gpukit.backends.cuda import warm_up
    from gpukit.backends.cuda.backend import cuda_backend

    with caplog.at_level(logging.DEBUG, "gpukit"):
        warm_up._apart(cuda_backend(0), getattr(warm_up, work))
    assert "failed" not in caplog.text
