"""For jobs that must see their whole input before they start: calibrate, train, evaluate, pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from nullsift.detectors.errors import UsageError
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.running import run
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.storage import Location


@dataclass(frozen=True)
class Inventory:
    tables: list[pa.Table]

    @classmethod
    def of(cls, listing: Iterable[pa.Table], source: object) -> Self:
        if not (tables := [table for table in listing if len(table)]):
            raise UsageError(f"no files to use in {source}")
        return cls(tables)

    @property
    def count(self) -> int:
        return sum(map(len, self.tables))

    def mirror(self, folder: Location, pipeline: Pipeline, lease: Lease, activity: str) -> None:
        """Leave one row for each listed file as it is now: one that is gone must not count."""
        run(Job(pipeline, folder, lease, prune=True, keeps_finished=False), self.tables, activity)
