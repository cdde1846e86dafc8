"""Budgets and threads of workers on machines that the tests do not have."""

import pytest

import gpukit as gk
from gpukit.engine.cluster.budgets import choose_workers, update_free_memory
from gpukit.engine.cluster.machines import Machine, WorkerGpu

GB = 10**9
NODE = Machine("node", "job", 16, frozenset(range(16)), 100 * GB, 100 * GB, resident=GB, held=0)


def card(identity, free=80 * GB, held=0, **pool):
    return WorkerGpu(identity, "H100", free, held, **pool)


def members(*changes, memory_limit=0):
    return [
        NODE._replace(address=f"worker{n}", name=str(n), memory_limit=memory_limit, **change)
        for n, change in enumerate(changes)
    ]


def choose(found, free=None):
    update_free_memory(free := {} if free is None else free, found)
    return choose_workers(free, found)


def divided(found, free=None):
    return choose(found, free)[0]


def test_only_those_on_one_gpu_or_host_share_it():
    found = members(*({"gpu": card(it)} for it in "aab"), {"gpu": card("a"), "host": "other"})
    workers = divided(found)
    assert [it.budget.device // GB for it in workers] == [36, 36, 72, 72]
    assert [it.budget.host // GB for it in workers] == [26, 26, 26, 80]
    assert [it.threads for it in workers] == [5, 5, 5, 16]
    with gk.settings.override(device_budget="100GB"):
        assert [it.budget.device // GB for it in divided(found)] == [40, 40, 80, 80]


def test_slurm_jobs_on_one_node_keep_their_own_cores_and_memory():
    jobs = [
        {"group": f"job{n}", "cores": 4, "affinity": frozenset(range(n, n + 4))} for n in (0, 4)
    ]
    workers = divided(members(*({**job, "free_in_group": 10 * GB} for job in jobs)))
    assert [(it.budget.host, it.threads) for it in workers] == [(8 * GB, 4)] * 2


def test_a_budget_stays_under_where_dask_would_pause_the_worker():
    with gk.settings.override(host_budget="50GB"):
        (worker,) = divided(members({}, memory_limit=10 * GB))
    assert worker.budget.host == 6 * GB


def test_blocks_that_are_held_and_small_changes_move_no_budget():
    free = {}
    empty = divided(members(*[{"gpu": card("a")}] * 2), free)
    loaded = [{"gpu": card("a", 47 * GB, held * GB), "free_on_host": 95 * GB} for held in (30, 0)]
    assert divided(members(*loaded), free) == empty
    crowded = divided(members(*[{"gpu": card("a", 20 * GB)}] * 2), free)
    assert crowded[0].budget.device == 9 * GB


def test_a_large_pool_of_the_users_is_drawn_on_or_else_pointed_out():
    pool = {"free": 10 * GB, "pool": 70 * GB}
    (worker,), warnings = choose(members({"gpu": card("a", **pool, cupy_uses_pool=True)}))
    assert not warnings
    assert (worker.settings["allocator"], worker.budget.device) == ("keep", 63 * GB)
    (worker,), (warning,) = choose(members({"gpu": card("a", **pool)}))
    assert "RMM pool holds 70 GB" in warning
    assert (worker.settings["allocator"], worker.budget.device) == ("async", 9 * GB)


def test_a_cluster_never_mixes_backends():
    found = members({"gpu": card("a")}, {"obstacle": "no NVIDIA GPU was found."})
    workers, (warning,) = choose(found)
    assert [(it.name, it.backend) for it in workers] == [("0", "cuda")]
    assert "worker1: no NVIDIA GPU" in warning
    with gk.settings.override(backend="cpu"):
        assert [it.backend for it in divided(found)] == ["cpu", "cpu"]
    with gk.settings.override(backend="cuda"), pytest.raises(gk.DeviceError, match="worker1"):
        choose(found[1:])
