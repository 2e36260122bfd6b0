"""One actor for each GPU holds every model, so the GPU is shared by the work at hand."""

import random
import socket
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from nullsift.detectors.errors import NullsiftError
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.measurer import LocalModels

BATCHES_UNDER_WAY = 2


class NoGpuLeftError(Exception):
    """All the GPUs that a task was given are gone. It is tried again with those that follow."""


class Watched:
    """An actor whose start and end the driver learns of without asking."""

    def start(self) -> None:
        pass

    def watch(self) -> None:
        """Never returns, but fails when the actor is lost."""
        threading.Event().wait()


class GpuHost(Watched):
    def __init__(self, job: Job) -> None:
        self.models = LocalModels(job.pipeline)

    def start(self) -> None:
        require_cuda()

    def run(self, decoded: pa.Table) -> pa.Table:
        return pa.concat_tables(self.models([decoded]))


def require_cuda() -> None:
    """Ray also counts GPUs that PyTorch can't use, on which a model would crawl on one core."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise NullsiftError(
            f"Ray counts a GPU on {socket.gethostname()}, but PyTorch can't use it ({cause}). Mend "
            "the driver, or start Ray with RAY_OVERRIDE_RESOURCES='{\"GPU\": 0}' to use the CPUs."
        ) from None


class RemoteModels:
    """Sends decoded batches to the GPUs in turn, and decodes on meanwhile."""

    def __init__(self, gpus: list[Any]) -> None:
        self.gpus = deque(random.sample(gpus, len(gpus)))

    def __call__(self, decoded: Iterable[pa.Table]) -> Iterator[pa.Table]:
        sent: deque[tuple[pa.Table, Any, ray.ObjectRef]] = deque()
        for batch in decoded:
            sent.append(self._send(batch))
            if len(sent) == BATCHES_UNDER_WAY:
                yield self._receive(*sent.popleft())
        yield from (self._receive(*each) for each in sent)

    def _send(self, batch: pa.Table) -> tuple[pa.Table, Any, ray.ObjectRef]:
        if not self.gpus:
            raise NoGpuLeftError
        self.gpus.rotate()
        return batch, self.gpus[0], self.gpus[0].run.remote(batch)

    def _receive(self, batch: pa.Table, gpu: Any, call: ray.ObjectRef) -> pa.Table:
        try:
            measured = ray.get(call)
        except (RayActorError, OutOfMemoryError, ray.exceptions.ObjectLostError):
            self.gpus = deque(each for each in self.gpus if each is not gpu)
            return self._receive(*self._send(batch))
        # A copy, since the original would hold its place in the object store.
        return measured.take(pa.arange(0, len(measured)))
