"""The driver plans tasks and counts their results. No row passes through it."""

import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from nullsift.jobs.engine.admission import list_shard, load_measurements, load_part
from nullsift.jobs.engine.commits import Commit, merge, score_rows, score_tar
from nullsift.jobs.engine.crew import Crew
from nullsift.jobs.engine.job import Job, Report, Tally
from nullsift.jobs.engine.ledger import CHANGED, NEW, SLOT
from nullsift.jobs.engine.matching import Settlement
from nullsift.jobs.engine.pace import FailureAlarm, Pace
from nullsift.jobs.engine.worker import Task
from nullsift.jobs.inputs.tables import Shard
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.parts import list_parts
from nullsift.jobs.store.storage import Location

STAGED = "_staged"
LISTINGS_PER_WORKER = 8
# With so many rows waiting, the listing is in no hurry.
LEAD_PER_WORKER = 5_000


class Driver:
    def __init__(self, job: Job, shards: Iterable[Shard | pa.Table], crew: Crew, pace: Pace):
        self.job, self.crew, self.pace = job, crew, pace
        self.parts = list_parts(job.folder)
        self.measurements = Measurements(job.folder)
        self.report, self.alarm = Report(), FailureAlarm()
        self.tallies: dict[Location, Tally] = {}

        self.shards = deque(shards)
        self.listings = self.listed = 0
        self.settlement: Settlement | None = None

        self.tars: deque[pa.Table] = deque()
        self.spooled, self.taken = {NEW: 0, CHANGED: 0}, {NEW: 0, CHANGED: 0}
        self.streamed = 0
        # For each part's number, the staged parts that hold replacements for its rows.
        self.staged: dict[int, list[Location]] = defaultdict(list)
        run = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self.names = (f"part-{run}-{number:06}.parquet" for number in count())

    @property
    def pending(self) -> int:
        """The rows to process, as far as they are known."""
        return sum(self.spooled.values()) + self.streamed

    def load(self) -> None:
        """Tell the ledger what is committed."""
        rows = {partial(load_part, number=n, part=part): part for n, part in enumerate(self.parts)}
        names = self.measurements.names() if self.job.keeps_measurements else []
        contents = (partial(load_measurements, name=name) for name in names)
        self.crew.light += [*rows, *contents]
        for task, tally in self.crew.finish():
            if task in rows:
                self.tallies[rows[task]] = tally
        self.crew.ledger.seal()

    def survey(self) -> None:
        """List and match, and score nothing yet."""
        while not self.settlement:
            self._plan_listing()
            self._collect()

    def sample(self, size: int) -> list[pa.Table]:
        """Some of the pending rows, drawn at random."""
        drawn = np.random.default_rng(0).choice(self.pending, min(size, self.pending), False)
        new = self.spooled[NEW]
        places = [(NEW, row) if row < new else (CHANGED, row - new) for row in drawn.tolist()]
        rows = (self.crew.ledger.rows(spool, row, row + 1) for spool, row in places)
        return [each.select([name for name in each.column_names if name != SLOT]) for each in rows]

    def score(self, advance: Callable[[int, str, int], None]) -> None:
        """List, match and score at once, until every row is in a part or staged for one."""
        shown = 0
        while True:
            self._plan_listing()
            while self.crew.has_room() and (task := self._next_batch()):
                self.crew.heavy.append(task)
            note = "" if self.settlement else "still listing"
            note = note if self.crew.size else "waiting for a worker"
            advance(self.report.processed - shown, note, self.pending)
            shown = self.report.processed
            if not self.crew.is_busy:
                return
            if self.settlement:
                self.alarm.check(self.settlement.usable, self.settlement.retried)
            elif not self.parts:  # Otherwise many committed rows may yet turn out to be fine.
                self.alarm.check(0, 0)
            self._collect()

    def merge(self) -> Report:
        """Rewrite the parts whose rows change or leave, and clear away what the run staged."""
        assert self.settlement
        started = time.perf_counter()
        self.crew.heavy += (
            partial(merge, number=number, part=self.parts[number], staged=self.staged[number])
            for number in sorted({*self.staged, *self.settlement.shrinking})
        )
        for _, commit in self.crew.finish():
            self.tallies[commit.part] = commit.tally
            self.report.kept += commit.kept
        self.job.check_lease()
        (self.job.folder / STAGED).clear()
        living = {part.name for part, tally in self.tallies.items() if tally}
        for name in set(self.measurements.names()) - living:
            self.measurements.delete(name)

        self._add_seconds({"merge": time.perf_counter() - started})
        self.report.usable += self.settlement.usable
        self.report.pruned, self.report.others = self.settlement.pruned, self.settlement.others
        self.report.tally = sum(self.tallies.values(), Counter())
        return self.report

    def _plan_listing(self) -> None:
        self._read_news()
        # Listing starts narrow, and stays so while it is ahead, or it would slow the first rows.
        is_ahead = self.pending - self.report.processed > self.crew.size * LEAD_PER_WORKER
        width = 1 if is_ahead else min(1 + self.listed, LISTINGS_PER_WORKER * self.crew.size)
        while self.shards and self.listings - self.listed < max(1, width):
            self.crew.light.append(
                partial(list_shard, number=self.listings, shard=self.shards.popleft())
            )
            self.listings += 1
        if self.listings == self.listed and not self.settlement:
            started, source = time.perf_counter(), self.job.source
            # An input with no files prunes nothing: it is far more likely a mistake.
            prune = self.job.prune and self.report.named > 0
            self.settlement = self.crew.ledger.settle(prune, str(source) if source else None)
            self._add_seconds({"match": time.perf_counter() - started})
            self._read_news()

    def _read_news(self) -> None:
        news = self.crew.ledger.news()
        self.shards += news.shards
        self.tars += news.tars
        self.spooled, self.report.named = news.spooled, news.named

    def _next_batch(self) -> Task | None:
        if self.tars:
            part = self.job.folder / next(self.names)
            return partial(score_tar, part=part, shard=self.tars.popleft())
        for spool, folder in ((NEW, self.job.folder), (CHANGED, self.job.folder / STAGED)):
            if waiting := self.spooled[spool] - self.taken[spool]:
                start = self.taken[spool]
                self.taken[spool] = stop = start + self.pace.rows(waiting, self.crew.size)
                part = folder / next(self.names)
                return partial(score_rows, part=part, spool=spool, start=start, stop=stop)
        return None

    def _collect(self) -> None:
        for task, result in self.crew.wait() if self.crew.is_busy else ():
            if isinstance(result, Commit):
                self._count(result, is_tar=task.func is score_tar)  # type: ignore[attr-defined]
            else:
                self.listed += 1
                self._add_seconds({"list": result})

    def _count(self, commit: Commit, is_tar: bool) -> None:
        self.report.processed += commit.tally.total()
        self.streamed += is_tar * commit.tally.total()
        for (status, cause, _), rows in commit.tally.items():
            if status == "error":
                self.report.failures[cause or ""] += rows
            else:
                self.report.usable += rows
        for number in commit.homes:
            self.staged[number].append(commit.part)
        if not commit.homes:
            self.tallies[commit.part] = commit.tally
        self._add_seconds(commit.seconds)
        self.pace.note(commit.tally, sum(commit.seconds.values()), commit.size)
        self.alarm.note(commit.tally, commit.refused)

    def _add_seconds(self, seconds: dict[str, float]) -> None:
        for stage, each in seconds.items():
            self.report.seconds[stage] = self.report.seconds.get(stage, 0.0) + each
