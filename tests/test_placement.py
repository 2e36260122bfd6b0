"""How work is divided on clusters that the tests can't start."""

from collections import Counter

import pytest

from nullsift.jobs.engine import pace
from nullsift.jobs.engine.cluster import threads_for
from nullsift.jobs.engine.datasets import plan_pools


@pytest.mark.parametrize(
    ("nodes", "threads"), [([], 1), ([2], 1), ([10], 2), ([15, 15], 3), ([16, 8], 4), ([64, 2], 1)]
)
def test_workers_fill_every_node(nodes, threads):
    assert threads_for(nodes) == threads


@pytest.mark.parametrize("gpus", [0, 1, 8])
@pytest.mark.parametrize(("cpus", "nodes"), [(1, 1), (2, 1), (3, 3), (10, 1), (64, 1), (600, 20)])
def test_a_datasets_pools_leave_ray_a_cpu(cpus, nodes, gpus):
    pools = plan_pools(True, cpus, gpus, nodes)
    assert sum(pool.size * pool.cpus for pool in pools) <= cpus - nodes
    assert sum(pool.size * pool.gpus for pool in pools) == gpus
    assert pools[0].grows or pools[0].size * pools[0].threads >= cpus


def test_a_long_job_writes_large_parts_and_ends_with_small_ones(monkeypatch):
    workers, rate, waiting, now, sizes = 250, 16, 100_000_000, 0.0, []
    monkeypatch.setattr(pace.time, "monotonic", lambda: now)
    batches = pace.Pace()
    while waiting:
        sizes.append(rows := batches.rows(waiting, workers))
        batches.note(Counter({("scored", None, False): rows}), rows / rate)
        waiting, now = waiting - rows, now + rows / rate / workers
    assert len(sizes) < 50_000
    assert max(sizes) / rate <= pace.MAX_SECONDS
    assert max(sizes[:10] + sizes[-workers:]) / rate <= pace.MIN_SECONDS
