"""Exactly once: bring a folder of parts up to date with an inventory."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa

from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.media.types import NOT_MEDIA
from nullsift.jobs.engine.console import progress_bar
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.session import has_cluster, ray_session
from nullsift.jobs.engine.shards import write_shards
from nullsift.jobs.engine.stages import Stage, single_worker
from nullsift.jobs.store.output import Lease
from nullsift.jobs.store.parts import PartWriter
from nullsift.jobs.store.storage import Location

# So few are done before Ray would have started.
MAX_FILES_IN_PROCESS = 64
FAILURES_BEFORE_STOPPING = 200


def synchronise(
    inventory: Inventory, folder: Location, stages: Sequence[Stage], lease: Lease, activity: str
) -> int:
    """Give each listed file exactly one row in `folder`. Returns how many it had to process."""
    difference = inventory.compare(folder)
    pending = int(np.count_nonzero(difference.pending))
    lease.check()
    difference.drop_stale()
    if not pending:
        return 0

    writer = PartWriter(folder, before_commit=lease.check)
    alarm = FailureAlarm(
        pending, inventory.count - pending, int(np.count_nonzero(difference.stale))
    )
    results = _process(inventory.tables(difference.pending), pending, stages, folder / "_pending")
    with progress_bar(activity, pending) as advance, closing(results), ExitStack() as on_exit:
        on_exit.callback(writer.commit)
        for table in results:
            writer.add(table)
            advance(len(table))
            alarm.watch(table)
    if alarm.left:
        raise NullsiftError(f"{alarm.left:,} rows did not arrive: run the same command again")
    return pending


def _process(
    listed: Iterator[pa.Table], count: int, stages: Sequence[Stage], shard_folder: Location
) -> Generator[pa.Table, None, None]:
    if count <= MAX_FILES_IN_PROCESS and not has_cluster():
        worker = single_worker(stages)
        for table in listed:
            yield from worker(table)
        return

    shards = write_shards(listed, count, shard_folder)
    with ray_session():
        from nullsift.jobs.engine.pools import stream  # Ray reads the session's settings on import.

        yield from stream(shards, count, stages)
    shard_folder.clear()


class FailureAlarm:
    """Stops a job in which nearly every file fails, instead of writing errors for a week."""

    def __init__(self, pending: int, done_before: int, tried_again: int) -> None:
        self.left, self.fine = pending, done_before
        self.causes: Counter[str] = Counter()
        # Files that storage refused in an earlier run may well come in a row.
        self.streak, self.streak_limit = 0, FAILURES_BEFORE_STOPPING + tried_again

    def watch(self, table: pa.Table) -> None:
        self.left -= len(table)
        columns = (table[name].to_pylist() for name in ("status", "reason", "row_id"))
        for status, reason, row_id in zip(*columns, strict=True):
            self.streak = self.streak + 1 if row_id is None else 0
            if status == "error" and reason != NOT_MEDIA:
                self.causes[cause_of(reason)] += 1
            else:
                self.fine += 1
        nearly_all = self.causes.total() >= max(FAILURES_BEFORE_STOPPING, 50 * self.fine)
        if self.left and (nearly_all or self.streak >= self.streak_limit):
            cause, count = self.causes.most_common(1)[0]
            raise NullsiftError(
                f"stopped, because nearly every file fails ({count:,} with: {cause}). "
                "Once that is mended, the same command continues."
            )


def cause_of(reason: str) -> str:
    """A reason without the details that follow its colon."""
    return reason.partition(":")[0]
