"""What the engine is asked to do, and what it reports."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nullsift.actors.outcomes import cause_of
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.storage import Location

# Rows by status, cause and whether they are flagged.
Tally = Counter[tuple[str, str | None, bool]]
TALLIED = ["status", "reason", "flagged"]


@dataclass(frozen=True)
class Job:
    """Bring a folder of parts up to date with an input. Every worker gets a copy."""

    pipeline: Pipeline
    folder: Location
    lease: Lease | None
    # Whether rows go whose paths the input does not name.
    prune: bool = False
    # Whether a finished row stays when its file can't be read this time.
    keeps_finished: bool = True
    keeps_measurements: bool = False
    # The input. A failure below it that it no longer names has nothing left to try again.
    source: Location | None = None

    def check_lease(self) -> None:
        assert self.lease
        self.lease.check()


@dataclass
class Report:
    started: float = field(default_factory=time.time)
    # The input's entries, among which a tar shard counts once until it is streamed.
    named: int = 0
    # Its rows that are no error.
    usable: int = 0
    processed: int = 0
    # Files that could not be read this time, whose finished rows stay.
    kept: int = 0
    pruned: int = 0
    # Rows that stay though the input does not name their paths.
    others: int = 0
    # The errors of this run, by cause.
    failures: Counter[str] = field(default_factory=Counter)
    # Summed over the workers, by stage.
    seconds: dict[str, float] = field(default_factory=dict)
    # All of the folder's rows, whichever run wrote them.
    tally: Tally = field(default_factory=Counter)


def tally_of(rows: pa.Table) -> Tally:
    names: Sequence[str] = [name for name in TALLIED if name in rows.column_names]
    tally: Tally = Counter()
    for group in rows.group_by(names).aggregate([([], "count_all")]).to_pylist():
        cause = group["reason"] and cause_of(group["reason"])
        tally[group["status"], cause, bool(group.get("flagged"))] += group["count_all"]
    return tally
