"""Placing a pipeline's stages on Ray Data actor pools."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, DataContext, Dataset
from ray.data._internal.execution.execution_callback import ExecutionCallback

from nullsift.jobs.engine.stages import MakeStep, Stage, Worker, joined
from nullsift.jobs.store.parts import read_part
from nullsift.jobs.store.storage import Location

MAX_MODEL_THREADS = 4
# From here up, actors book the CPUs that they use and Ray balances and grows the pools.
AUTOSCALING_CPUS = 16
# A GPU needs large blocks to fill its batches.
CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 4 * 2**20, 64 * 2**20
GPU_BATCH_ROWS = 64
# Ray's scheduler looks this often, so an actor needs enough tasks in hand to last that long.
SCHEDULING_SECONDS = 0.1
CPU_TASKS_IN_HAND, GPU_TASKS_IN_HAND = 2, 8
# Many blocks keep every CPU busy to the end. A stop loses those under way, so slow ones stay short.
BLOCKS_PER_CPU = 64
MIN_BLOCK_ROWS, MAX_SLOW_BLOCK_ROWS, MAX_BLOCK_ROWS = 4, 64, 512


@dataclass(frozen=True)
class Pool:
    stage: Stage
    size: int
    grows: bool
    cpus: float
    gpus: float = 0
    threads: int = 1


def plan_pools(stages: Sequence[Stage], cpus: int, gpus: int, nodes: int = 1) -> list[Pool]:
    grows = nodes > 1 and cpus >= AUTOSCALING_CPUS
    models = sum(stage.holds_model for stage in stages)

    def share(actors: int) -> float:
        """Leaves a whole CPU on some node, without which Ray's tasks stall."""
        return whole_percent(max(0, cpus - nodes) / 2 / actors)

    if not (gpus and models):
        # One pool runs every step: no pixels cross the object store, and no step idles a core.
        threads = int(np.clip(cpus // nodes // 2, 1, MAX_MODEL_THREADS)) if models else 1
        size = max(1, cpus // (2 * threads)) if grows else -(-cpus // threads)
        return [Pool(joined(stages), size, grows, threads if grows else share(size), 0, threads)]

    booking = share(cpus + models * gpus)
    return [
        Pool(stage, gpus, grows, 1 / models if grows else booking, whole_percent(1 / models))
        if stage.holds_model
        else Pool(stage, cpus // 8 if grows else cpus, grows, 1 if grows else booking)
        for stage in stages
    ]


def whole_percent(share: float) -> float:
    return math.floor(100 * share) / 100


class PoolWorker(Worker):
    def __init__(self, steps: Sequence[MakeStep], threads: int) -> None:
        # The decoder follows these. So does PyTorch, unless a user's statistic imported it already.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
        super().__init__(steps)


class Pacing(ExecutionCallback):
    """Ray's scheduler would spin on a whole core while a consumer, such as training, lags."""

    last_step = 0.0

    def on_execution_step(self, executor: object) -> None:
        time.sleep(max(0.0, self.last_step + SCHEDULING_SECONDS - time.monotonic()))
        self.last_step = time.monotonic()


def through_pools(
    listed: Dataset, stages: Sequence[Stage], block_rows: int, booked_cpus: int = 0
) -> Dataset:
    """`booked_cpus` are taken by others, such as training workers."""
    resources = ray.cluster_resources()
    nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
    pools = plan_pools(
        stages,
        max(1, int(resources.get("CPU", 0)) - booked_cpus),
        int(resources.get("GPU", 0)),
        max(1, nodes),
    )
    dataset = listed.repartition(target_num_rows_per_block=block_rows)
    for pool in pools:
        compute = ActorPoolStrategy(
            min_size=pool.size,
            max_size=None if pool.grows else pool.size,
            max_tasks_in_flight_per_actor=GPU_TASKS_IN_HAND if pool.gpus else CPU_TASKS_IN_HAND,
        )
        dataset = dataset.map_batches(
            PoolWorker,
            fn_constructor_args=(pool.stage.steps, pool.threads),
            batch_format="pyarrow",
            batch_size=GPU_BATCH_ROWS if pool.gpus else None,
            compute=compute,
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
    context = dataset.context
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Pacing]
    return dataset


def stream(shards: Sequence[Location], count: int, stages: Sequence[Stage]) -> Iterator[pa.Table]:
    """Run `count` listed rows through the stages. Ray hands each row to the driver once."""

    def read_shards(batch: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        return (yield from (read_part(folder / names[index]) for index in batch["id"]))

    folder, names = shards[0].parent, [shard.name for shard in shards]
    context = DataContext.get_current().copy()
    has_gpus = "GPU" in ray.cluster_resources()
    context.target_max_block_size = GPU_BLOCK_BYTES if has_gpus else CPU_BLOCK_BYTES
    context.enable_progress_bars = False
    cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
    most = MAX_SLOW_BLOCK_ROWS if joined(stages).holds_model and not has_gpus else MAX_BLOCK_ROWS
    block_rows = int(np.clip(count // (cpus * BLOCKS_PER_CPU), MIN_BLOCK_ROWS, most))
    with DataContext.current(context):
        listed = ray.data.range(len(shards), override_num_blocks=len(shards)).map_batches(
            read_shards, batch_size=None
        )
        dataset = through_pools(listed, stages, block_rows)
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
