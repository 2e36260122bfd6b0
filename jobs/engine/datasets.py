"""Running a pipeline on a caller's Ray dataset, in Ray Data's actor pools."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset

from nullsift.jobs.engine.cluster import MAX_THREADS, use_threads, whole_percent
from nullsift.jobs.engine.gpus import require_cuda
from nullsift.jobs.engine.measurer import GPU_ROWS, Measurer
from nullsift.jobs.engine.stages import Pipeline

# From here up, actors book the CPUs that they use and Ray balances and grows the pools.
AUTOSCALING_CPUS = 16
CPU_TASKS_IN_HAND, GPU_TASKS_IN_HAND = 2, 4


class Whole:
    """Without GPUs one pool runs every step, so that no pixels cross the object store."""

    def __init__(self, pipeline: Pipeline, threads: int) -> None:
        use_threads(threads)
        self.measurer = Measurer(pipeline)

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        if len(batch):
            yield self.measurer(batch)


class Decoding(Whole):
    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        yield from self.measurer.decoded(batch)


class OnGpu(Whole):
    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        require_cuda()
        yield from map(self.measurer.ranked, self.measurer.models([batch]))


@dataclass(frozen=True)
class Pool:
    actor: type[Whole]
    size: int
    grows: bool
    cpus: float
    gpus: int = 0
    threads: int = 1


def plan_pools(has_models: bool, cpus: int, gpus: int, nodes: int) -> list[Pool]:
    grows = not cpus or (nodes > 1 and cpus >= AUTOSCALING_CPUS)

    def share(actors: int) -> float:
        """Leaves a whole CPU on some node, without which Ray's tasks stall."""
        return whole_percent(max(0, cpus - nodes) / 2 / actors)

    if gpus and has_models:
        booking = 1 if grows else share(cpus + gpus)
        decoders = max(1, cpus // 8) if grows else cpus
        return [Pool(Decoding, decoders, grows, booking), Pool(OnGpu, gpus, grows, booking, 1)]
    threads = max(1, min(cpus // max(1, nodes) // 2, MAX_THREADS)) if has_models else 1
    size = max(1, cpus // (2 * threads)) if grows else -(-cpus // threads)
    return [Pool(Whole, size, grows, threads if grows else share(size), 0, threads)]


def through_pools(listed: Dataset, pipeline: Pipeline, block_rows: int) -> Dataset:
    resources = ray.cluster_resources()
    nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
    cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
    dataset = listed.repartition(target_num_rows_per_block=block_rows)
    for pool in plan_pools(bool(pipeline.models), cpus, gpus, nodes):
        compute = ActorPoolStrategy(
            min_size=pool.size,
            max_size=None if pool.grows else pool.size,
            max_tasks_in_flight_per_actor=GPU_TASKS_IN_HAND if pool.gpus else CPU_TASKS_IN_HAND,
        )
        dataset = dataset.map_batches(
            pool.actor,
            fn_constructor_args=(pipeline, pool.threads),
            batch_format="pyarrow",
            batch_size=max(GPU_ROWS, pipeline.resources.batch_size or 0) if pool.gpus else None,
            compute=compute,
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
    return dataset
