"""What a worker keeps from one task to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.ledger import Ledger
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.store.measurements import Measurements


@dataclass
class Worker:
    job: Job
    ledger: Ledger

    @cached_property
    def measurer(self) -> Measurer:
        return Measurer(self.job.pipeline)

    @cached_property
    def measurements(self) -> Measurements:
        return Measurements(self.job.folder)


# Picklable, and harmless if it runs twice.
Task = Callable[[Worker], Any]
