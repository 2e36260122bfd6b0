"""Where stages go on clusters that the tests can't start."""

import pytest

from nullsift.jobs.engine.pools import plan_pools
from nullsift.jobs.engine.stages import Stage

STAGES = [Stage(("decode",), False), Stage(("a",), True), Stage(("b", "rank"), True)]


@pytest.mark.parametrize("gpus", [0, 1, 8])
@pytest.mark.parametrize(("cpus", "nodes"), [(1, 1), (2, 1), (3, 3), (10, 1), (64, 1), (600, 20)])
def test_every_step_is_placed_and_ray_keeps_a_cpu(cpus, nodes, gpus):
    pools = plan_pools(STAGES, cpus, gpus, nodes)
    assert [step for pool in pools for step in pool.stage.steps] == ["decode", "a", "b", "rank"]
    assert len(pools) == (3 if gpus else 1)
    assert sum(pool.size * pool.cpus for pool in pools) <= cpus - nodes
    assert sum(pool.size * pool.gpus for pool in pools) == gpus
    assert pools[0].grows or pools[0].size * pools[0].threads >= cpus
