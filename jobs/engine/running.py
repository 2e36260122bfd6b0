"""Running a job: in this process if it is a handful of files, and on Ray otherwise."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from nullsift.jobs.engine.console import console, progress_bar
from nullsift.jobs.engine.crew import Crew, LocalCrew
from nullsift.jobs.engine.driver import Driver
from nullsift.jobs.engine.job import Job, Report
from nullsift.jobs.engine.ledger import NEW, Entry, Ledger
from nullsift.jobs.engine.pace import Pace
from nullsift.jobs.engine.session import CONTINUE, has_cluster, ray_session
from nullsift.jobs.inputs.tables import Shard
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.parts import list_parts
from nullsift.jobs.store.storage import Location

# So few are done before Ray would have started, and so many are listed and matched by then.
MAX_FILES_IN_PROCESS = 64
MAX_ROWS_MATCHED_IN_PROCESS, MAX_PARTS_IN_PROCESS = 5_000, 200
MAX_BYTES_IN_PROCESS = 2**29

Result = TypeVar("Result")
Shards = Sequence[Shard | pa.Table]


def run(job: Job, shards: Iterable[Shard | pa.Table], activity: str) -> Report:
    """Give each row of the input exactly one row in the job's folder."""
    assert job.lease
    started = time.time()
    with _stoppable(), _driver(job, list(shards)) as driver:
        with progress_bar(activity, driver.pending) as advance:
            driver.score(advance)
        report = replace(driver.merge(), started=started)
    log_run(job.lease, activity, job.source, report)
    return report


def over_parts(
    function: Callable[[Location], Result], parts: Sequence[Location], size: int
) -> Iterator[Result]:
    """For work that needs no model. `size` is the number of bytes that it reads in all."""
    if size <= MAX_BYTES_IN_PROCESS and not has_cluster():
        yield from map(function, parts)
        return
    with _stoppable(), ray_session():
        import ray

        shared, task = ray.put(function), ray.remote(_apply)
        yield from map(ray.get, [task.remote(shared, part) for part in parts])


def _apply(function: Callable[[Location], Result], part: Location) -> Result:
    return function(part)


@contextmanager
def _stoppable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        console.print(f"Stopped. {CONTINUE}")
        raise


@contextmanager
def surveyed(job: Job, shards: Iterable[Shard]) -> Iterator[Driver]:
    """List and match in this process, and write nothing."""
    with _scratch() as scratch:
        driver = Driver(job, shards, LocalCrew(replace(job, lease=None), scratch), Pace())
        driver.load()
        driver.survey()
        yield driver


@contextmanager
def _driver(job: Job, shards: Shards) -> Iterator[Driver]:
    if not has_cluster() and len(list_parts(job.folder)) <= MAX_PARTS_IN_PROCESS:
        with _scratch() as scratch:
            crew = LocalCrew(job, scratch, _SmallLedger)
            driver = Driver(job, shards, crew, Pace(MAX_FILES_IN_PROCESS))
            with suppress(_TooManyError):
                driver.load()
                driver.survey()
            if driver.settlement and driver.pending <= MAX_FILES_IN_PROCESS:
                yield driver
                return
    with _scratch() as scratch, ray_crew(job, scratch) as cluster:
        driver = Driver(job, shards, cluster, Pace())
        driver.load()
        yield driver


@contextmanager
def ray_crew(job: Job, scratch: Path) -> Iterator[Crew]:
    with ray_session() as is_embedded:
        from nullsift.jobs.engine.cluster import RayCrew  # Ray reads its settings on import.

        crew = RayCrew(job, scratch, can_grow=not is_embedded)
        try:
            yield crew
        finally:
            crew.dismiss()


class _TooManyError(Exception):
    pass


class _SmallLedger(Ledger):
    """Ends the listing as soon as it is plain that the job needs Ray."""

    def knows(self, paths: pa.ChunkedArray) -> np.ndarray:
        if self.named + len(paths) > MAX_ROWS_MATCHED_IN_PROCESS:
            raise _TooManyError
        return super().knows(paths)

    def enter(self, listing: int, number: int, entry: Entry) -> None:
        super().enter(listing, number, entry)
        if entry.tars or len(self.spools[NEW]) > MAX_FILES_IN_PROCESS:
            raise _TooManyError


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="nullsift-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def log_run(lease: Lease, activity: str, source: Location | None, report: Report) -> None:
    """Each run leaves its counts, and its seconds by stage."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(report.started))
    record = {
        "activity": activity,
        "input": source and str(source),
        "started": stamp,
        "wall_seconds": round(time.time() - report.started, 2),
        "seconds": {stage: round(each, 2) for stage, each in report.seconds.items()},
        "counts": {name: each for name, each in vars(report).items() if isinstance(each, int)},
        "failures": report.failures,
    }
    name = f"{stamp}-{lease.holder['run'][:8]}.json"
    (lease.out / "_log" / name).write(json.dumps(record, indent=1).encode())
