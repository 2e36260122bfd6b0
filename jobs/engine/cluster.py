"""Running tasks on Ray actors that come and go with the cluster's nodes."""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nullsift.detectors.errors import NullsiftError
from nullsift.jobs.engine.crew import Crew
from nullsift.jobs.engine.gpus import GpuHost, NoGpuLeftError, RemoteModels, Watched
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.ledger import Ledger
from nullsift.jobs.engine.worker import Task, Worker

MAX_THREADS = 4
LIGHT_TASKS = 8
POLL_SECONDS, SURVEY_SECONDS = 0.25, 2
MAX_TRIES = 6


def threads_for(node_cpus: Sequence[int]) -> int:
    """The size of a worker: one that fills every node, with at least two on each."""
    common, half = math.gcd(*node_cpus), min(node_cpus, default=0) // 2
    return max(n for n in range(1, MAX_THREADS + 1) if n == 1 or (common % n == 0 and n <= half))


def whole_percent(share: float) -> float:
    return math.floor(100 * share) / 100


def use_threads(threads: int) -> None:
    # The decoder follows these. So does PyTorch, unless a user's statistic imported it already.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


class WorkerHost(Watched):
    def __init__(self, job: Job, ledger: Ledger, threads: int) -> None:
        use_threads(threads)
        self.worker = Worker(job, ledger)

    def run(self, task: Task) -> Any:
        return task(self.worker)

    def run_heavy(self, task: Task, gpus: list[Any]) -> Any:
        measurer = self.worker.measurer
        measurer.models = RemoteModels(gpus) if gpus else measurer.local_models
        return task(self.worker)


class Proxy:
    """Calls an actor's methods as if it were in this process."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments: ray.get(getattr(self._actor, name).remote(*arguments))


@dataclass(eq=False)
class Member:
    actor: Any
    # 0 for a GPU.
    threads: int
    is_ready: bool = False
    # By whether they are heavy.
    running: Counter[bool] = field(default_factory=Counter)


class RayCrew(Crew):
    def __init__(self, job: Job, scratch: Path, can_grow: bool) -> None:
        super().__init__()
        # Beside the driver, since neither is of any use without the other.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        host = ray.remote(num_cpus=0, scheduling_strategy=here)(Ledger)
        self.ledger_actor = host.remote(scratch)
        self.ledger = Proxy(self.ledger_actor)  # type: ignore[assignment]
        self.job, self.has_models, self.can_grow = ray.put(job), bool(job.pipeline.models), can_grow
        self.members: list[Member] = []
        # What each call under way is: an actor's start, the watch for its end, or a task.
        self.signals: dict[ray.ObjectRef, Member] = {}
        self.calls: dict[ray.ObjectRef, tuple[Member, Task, bool]] = {}
        self.tries: Counter[Task] = Counter()
        self.failed_starts = self.gpus = 0
        self.threads, self.surveyed = 1, 0.0
        self._follow_cluster()

    @property
    def size(self) -> int:
        return len(self._ready(gpu=False))

    @property
    def is_busy(self) -> bool:
        return bool(self.light or self.heavy or self.calls)

    def has_room(self) -> bool:
        return len(self.heavy) < max(1, sum(not m.running[True] for m in self._ready(gpu=False)))

    def wait(self) -> list[tuple[Task, Any]]:
        if time.monotonic() > self.surveyed + SURVEY_SECONDS:
            self._follow_cluster()
        self._dispatch()
        waiting = [*self.signals, *self.calls]
        if not waiting or not ray.wait(waiting, timeout=POLL_SECONDS)[0]:
            time.sleep(0 if waiting else POLL_SECONDS)
            return []
        ended = []
        for call in ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]:
            if call in self.signals:
                self._take_signal(call)
            elif call in self.calls:
                ended += self._take_result(call)
        return ended

    def dismiss(self) -> None:
        for actor in (*(member.actor for member in self.members), self.ledger_actor):
            ray.kill(actor)

    def _ready(self, gpu: bool) -> list[Member]:
        return [each for each in self.members if each.is_ready and gpu == (not each.threads)]

    def _follow_cluster(self) -> None:
        """An actor for all that the nodes have. A few more wait, which an autoscaler answers."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        self.threads, self.surveyed = threads_for(cpus), time.monotonic()
        self.gpus = self.has_models * sum(int(node.get("GPU", 0)) for node in nodes)
        for member in list(self.members):
            if member.threads not in (0, self.threads) and not member.running.total():
                self._drop(member)
        workers = sum(cpus) // self.threads
        grows = self.can_grow and bool(self.heavy or not workers)
        for threads, wanted in (
            (self.threads, workers + grows * max(1, workers // 4)),
            (0, self.gpus + (grows and self.gpus > 0)),
        ):
            for _ in range(wanted - sum(each.threads == threads for each in self.members)):
                self._hire(threads)

    def _hire(self, threads: int) -> None:
        if threads:
            host = ray.remote(num_cpus=threads, max_concurrency=LIGHT_TASKS + 2)(WorkerHost)
            actor = host.remote(self.job, self.ledger, threads)
        else:
            actor = ray.remote(num_cpus=0, num_gpus=1, max_concurrency=2)(GpuHost).remote(self.job)
        self.members.append(member := Member(actor, threads))
        self.signals[actor.start.remote()] = member

    def _drop(self, member: Member) -> None:
        if member in self.members:
            self.members.remove(member)
            ray.kill(member.actor)

    def _dispatch(self) -> None:
        gpus = [each.actor for each in self._ready(gpu=True)]
        for member in self._ready(gpu=False):
            is_retiring = member.threads != self.threads
            if self.heavy and not (member.running[True] or is_retiring) and (gpus or not self.gpus):
                task = self.heavy.popleft()
                self._track(member.actor.run_heavy.remote(task, gpus), member, task, is_heavy=True)
        while self.light and (ready := self._ready(gpu=False)):
            member = min(ready, key=lambda each: each.running.total())
            if member.running[False] == LIGHT_TASKS:
                break
            task = self.light.popleft()
            self._track(member.actor.run.remote(task), member, task, is_heavy=False)

    def _track(self, call: ray.ObjectRef, member: Member, task: Task, is_heavy: bool) -> None:
        member.running[is_heavy] += 1
        self.calls[call] = member, task, is_heavy

    def _take_signal(self, call: ray.ObjectRef) -> None:
        member = self.signals.pop(call)
        if member not in self.members:
            return
        try:
            ray.get(call)
        except RayTaskError:
            raise
        except RayError as error:
            self._drop(member)
            self.failed_starts += not member.is_ready
            if self.failed_starts >= MAX_TRIES and not self._ready(gpu=not member.threads):
                raise NullsiftError(f"no worker can start: {_last_line(error)}") from error
        else:
            member.is_ready, self.failed_starts = True, 0
            self.signals[member.actor.watch.remote()] = member

    def _take_result(self, call: ray.ObjectRef) -> list[tuple[Task, Any]]:
        member, task, is_heavy = self.calls.pop(call)
        member.running[is_heavy] -= 1
        try:
            return [(task, ray.get(call))]
        except RayError as error:
            if not isinstance(error, RayTaskError):
                self._drop(member)
            elif not isinstance(error.cause, NoGpuLeftError):
                raise
            self.tries[task] += 1
            if self.tries[task] == MAX_TRIES:
                raise
            (self.heavy if is_heavy else self.light).appendleft(task)
            return []


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
