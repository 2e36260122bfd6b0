"""The tasks that write parts: scoring a batch into a new one, and merging changes into an old one.

Measurements are written before the rows that need them, and trimmed after.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.outcomes import NOT_FOUND
from nullsift.detectors.identity import content_keys
from nullsift.jobs.engine.admission import tar_ids
from nullsift.jobs.engine.job import Tally, tally_of
from nullsift.jobs.engine.ledger import SLOT
from nullsift.jobs.engine.matching import SLOTS_PER_PART
from nullsift.jobs.engine.measurer import with_listed
from nullsift.jobs.engine.reading import read_files, read_tar
from nullsift.jobs.engine.stopwatch import Stopwatch
from nullsift.jobs.engine.worker import Worker
from nullsift.jobs.inputs.listing import covering_carried
from nullsift.jobs.store.columns import stacked
from nullsift.jobs.store.measurements import of_contents
from nullsift.jobs.store.parts import read_part, write_table
from nullsift.jobs.store.storage import Location

CHECKPOINT_SECONDS = 600
MERGED_BY = b"merged by"


@dataclass(frozen=True)
class Commit:
    part: Location
    tally: Tally
    seconds: dict[str, float] = field(default_factory=dict)
    # Of its measurements, in bytes.
    size: int = 0
    # Whether storage refused every file.
    refused: bool = False
    # For a staged part, the numbers of the parts whose rows it replaces.
    homes: Sequence[int] = ()
    # For a merge, the finished rows that a passing failure did not replace.
    kept: int = 0


def score_rows(worker: Worker, part: Location, spool: str, start: int, stop: int) -> Commit:
    return _score(worker, part, worker.ledger.rows(spool, start, stop), is_tar=False)


def score_tar(worker: Worker, part: Location, shard: pa.Table) -> Commit:
    return _score(worker, part, shard, is_tar=True)


def _score(worker: Worker, part: Location, listed: pa.Table, is_tar: bool) -> Commit:
    if part.is_file():  # An earlier try got this far, perhaps before an outage began.
        return _commit_of(part, read_part(part), {}, 0)
    measurer = worker.measurer
    measurer.stopwatch = stopwatch = Stopwatch()
    memory = _Memory(worker, part.name) if worker.job.keeps_measurements else None
    measured, files = measurer.measure((read_tar if is_tar else read_files)(listed), memory)
    if is_tar:
        listed = _members(listed, files)
    if listed["row_id"].null_count:
        listed = covering_carried(listed.set_column(0, "row_id", files["row_id"]))
    rows = measurer.ranked(with_listed(measured, files, listed))
    if SLOT in listed.column_names:
        rows = rows.append_column(SLOT, listed[SLOT])

    with stopwatch.timing("commit"):
        worker.job.check_lease()
        if memory:
            memory.keep(measured)
        write_table(part, rows)
    return _commit_of(part, rows, dict(stopwatch.seconds), measured.nbytes)


def _members(shard: pa.Table, files: pa.Table) -> pa.Table:
    listed = shard.take(np.zeros(len(files), int))
    listed = listed.set_column(0, "row_id", pa.nulls(len(files), pa.string()))
    listed = listed.set_column(listed.column_names.index("path"), "path", files["path"])
    return listed.append_column("tar_id", tar_ids(shard, len(files)))


def _commit_of(part: Location, rows: pa.Table, seconds: dict[str, float], size: int) -> Commit:
    tally = tally_of(rows)
    was_fetched = rows["sha256"].null_count < len(rows)
    refused = not was_fetched and all(cause != NOT_FOUND for _, cause, _ in tally)
    slots = rows[SLOT].to_numpy() if SLOT in rows.column_names else np.empty(0, int)
    return Commit(part, tally, seconds, size, refused, np.unique(slots // SLOTS_PER_PART).tolist())


class _Memory:
    """The output's stored measurements, and those of the batch at hand."""

    def __init__(self, worker: Worker, name: str) -> None:
        self.worker, self.name = worker, name
        self.due = time.monotonic() + CHECKPOINT_SECONDS

    def recall(self, hashes: Sequence[str]) -> Iterator[pa.Table]:
        if places := self.worker.ledger.locate(content_keys(hashes)):
            wanted = pa.chunked_array([hashes], pa.string())
            groups = (self.worker.measurements.read_group(*place) for place in places)
            found = of_contents((of_contents([each], wanted) for each in groups), wanted)
            usable = self.worker.job.pipeline.usable(found)
            yield usable.append_column("content_id", usable["sha256"])

    def checkpoint(self, measured: Sequence[pa.Table]) -> None:
        """A batch that takes far longer than planned need not be measured again after a stop."""
        if time.monotonic() > self.due:
            self.worker.job.check_lease()
            self._write(stacked(measured))
            self.due = time.monotonic() + CHECKPOINT_SECONDS

    def keep(self, measured: pa.Table) -> None:
        hashes = self._write(measured)["sha256"].to_pylist()
        self.worker.ledger.remember(self.name, content_keys(hashes))

    def _write(self, measured: pa.Table) -> pa.Table:
        final = measured.filter(measured["final"]).drop_columns("content_id")
        if len(final):
            self.worker.measurements.write(self.name, final)
        return final


def merge(worker: Worker, number: int, part: Location, staged: Sequence[Location]) -> Commit:
    """Put staged rows into their slots in a part, and take out the rows that leave."""
    assert worker.job.lease
    run = worker.job.lease.holder["run"].encode()
    if not part.is_file():
        return Commit(part, Tally())
    old = read_part(part)
    if (old.schema.metadata or {}).get(MERGED_BY) == run:  # Its positions have moved since.
        return Commit(part, tally_of(old))

    fresh = [read_part(each) for each in staged]
    rows, kept = _replaced(old, fresh, number, worker.job.keeps_finished)
    stays = np.ones(len(rows), bool)
    stays[worker.ledger.leaving(number)] = False
    rows = rows.filter(stays)
    if not rows.select(old.column_names).equals(old):
        worker.job.check_lease()
        _replace(worker, part, old, rows.replace_schema_metadata({MERGED_BY: run}), staged)
    return Commit(part, tally_of(rows), kept=kept)


def _replaced(
    old: pa.Table, staged: Sequence[pa.Table], number: int, keeps_finished: bool
) -> tuple[pa.Table, int]:
    """The rows with their replacements in place, and how many finished ones a failure spared."""
    if not staged:
        return old, 0
    fresh = stacked(staged)
    homes, positions = np.divmod(fresh[SLOT].to_numpy(), SLOTS_PER_PART)
    own = np.flatnonzero(homes == number)
    is_guarded = np.asarray(old["row_id"].is_valid())[positions[own]] & keeps_finished
    taken = own[np.asarray(fresh["row_id"].is_valid())[own] | ~is_guarded]
    sources = np.arange(len(old))
    sources[positions[taken]] = len(old) + taken
    return stacked([old, fresh.drop_columns(SLOT)]).take(sources), len(own) - len(taken)


def _replace(
    worker: Worker, part: Location, old: pa.Table, rows: pa.Table, staged: Sequence[Location]
) -> None:
    store = worker.measurements
    had = store.read(part.name)
    both = pa.chunked_array([*old["sha256"].chunks, *rows["sha256"].chunks], pa.string())
    measured = of_contents([had, *(store.read(each.name) for each in staged)], both)
    if len(measured) and (
        had is None or not pc.all(pc.is_in(measured["sha256"], had["sha256"])).as_py()
    ):
        store.write(part.name, had := measured)
    if len(rows):
        write_table(part, rows)
    else:
        part.delete()
    if had is not None and len(needed := of_contents([had], rows["sha256"])) < len(had):
        store.write(part.name, needed)
