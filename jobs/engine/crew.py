"""Where tasks run. This is the simplest place: the calling process."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.ledger import Ledger
from nullsift.jobs.engine.worker import Task, Worker


class Crew(ABC):
    """A worker runs one heavy task at a time, and beside it light ones, which wait on storage."""

    ledger: Ledger

    def __init__(self) -> None:
        self.heavy: deque[Task] = deque()
        self.light: deque[Task] = deque()

    @property
    @abstractmethod
    def size(self) -> int:
        """How many workers there are now."""

    @property
    @abstractmethod
    def is_busy(self) -> bool: ...

    @abstractmethod
    def has_room(self) -> bool:
        """Whether a heavy task would be the next to start."""

    @abstractmethod
    def wait(self) -> list[tuple[Task, Any]]:
        """Start what can start, and give the tasks that end soon, with their results."""

    def finish(self) -> Iterator[tuple[Task, Any]]:
        while self.is_busy:
            yield from self.wait()


class LocalCrew(Crew):
    size = 1

    def __init__(self, job: Job, scratch: Path, ledger: type[Ledger] = Ledger) -> None:
        super().__init__()
        self.ledger = ledger(scratch)
        self.worker = Worker(job, self.ledger)

    @property
    def is_busy(self) -> bool:
        return bool(self.light or self.heavy)

    def has_room(self) -> bool:
        return not self.heavy

    def wait(self) -> list[tuple[Task, Any]]:
        task = (self.heavy or self.light).popleft()
        return [(task, task(self.worker))]
