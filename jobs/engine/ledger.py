"""The one place that knows what is committed and what waits. Workers write to it and ask it."""

import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from cachetools import FIFOCache

from nullsift.detectors.errors import NullsiftError
from nullsift.jobs.engine.matching import SLOTS_PER_PART, Matching, Settlement
from nullsift.jobs.engine.spool import Spool
from nullsift.jobs.inputs.tables import Shard
from nullsift.jobs.store.measurements import GROUP_ROWS

# How many of this run's contents are remembered, so that later copies need no model.
RECENT_CONTENTS = 250_000
SLOT = "slot in the results"
# The spools: rows for new parts, and rows that take the slots of committed ones.
NEW, CHANGED = "new", "changed"


@dataclass
class Entry:
    """A piece of a listing, sorted by what is to be done with it."""

    # Equal when a shard that is listed again gives the same piece again.
    digest: str
    shards: list[Shard] = field(default_factory=list)
    new: pa.Table | None = None
    # Rows whose paths have committed rows: `path`, `row_id`, and the listed row, `packed`.
    known: pa.Table | None = None
    schema: pa.Schema | None = None
    # Tar shards: those to stream, the ids of those that are done, and those listed by members.
    tars: list[pa.Table] = field(default_factory=list)
    whole_tars: list[str] = field(default_factory=list)
    opened: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class News:
    shards: list[Shard]
    tars: list[pa.Table]
    named: int
    spooled: dict[str, int]


class Ledger:
    """Any call may be repeated, since a task may run twice."""

    def __init__(self, scratch: Path) -> None:
        self.matching = Matching(scratch)
        self.spools = {name: Spool(scratch / name) for name in (NEW, CHANGED)}
        self.loaded: set[int] = set()
        self.tar_paths: set[str] = set()
        self.tar_rows: Counter[str] = Counter()
        self.measurement_files: list[str] = []
        self.recent: FIFOCache[int, int] = FIFOCache(RECENT_CONTENTS)
        self.digests: dict[tuple[int, int], str] = {}
        self.shards: list[Shard] = []
        self.tars: list[pa.Table] = []
        self.named = 0
        self.schema: pa.Schema | None = None

    def load_rows(self, number: int, rows: pa.Table, tar_paths: set[str]) -> None:
        if number not in self.loaded:
            self.loaded.add(number)
            slots = number * SLOTS_PER_PART + np.arange(len(rows))
            self.matching.add("committed", rows.append_column("slot", [slots]))
            self.tar_paths |= tar_paths
            self.tar_rows.update(rows["tar_id"].filter(rows["row_id"].is_valid()).to_pylist())

    def load_contents(self, name: str, keys: np.ndarray) -> None:
        self.matching.add("contents", pa.table({"key": keys, "place": self._places(name, keys)}))

    def seal(self) -> None:
        self.matching.seal()
        counts = {key.partition(":")[::2]: rows for key, rows in self.tar_rows.items() if key}
        self.whole = {tar: f"{tar}:{n}" for (tar, n), rows in counts.items() if rows >= int(n)}

    def knows(self, paths: pa.ChunkedArray) -> np.ndarray:
        """Which paths have committed rows."""
        return self.matching.knows(paths) if self.loaded else np.zeros(len(paths), bool)

    def tar_states(self, paths: list[str], ids: list[str]) -> list[tuple[bool, str | None]]:
        """Whether each shard has rows at all, and their `tar_id` if they are all up to date."""
        return [(p in self.tar_paths, self.whole.get(i)) for p, i in zip(paths, ids, strict=True)]

    def enter(self, listing: int, number: int, entry: Entry) -> None:
        if (listing, number) in self.digests:
            if self.digests[listing, number] != entry.digest:
                raise NullsiftError(
                    "a worker was lost while it listed a part of the input, which has changed "
                    "since: run the same command again"
                )
            return
        self.digests[listing, number] = entry.digest
        self.shards += entry.shards
        self.tars += entry.tars
        self.named += len(entry.tars) + sum(int(t.partition(":")[2]) for t in entry.whole_tars)
        if entry.new is not None:
            self.named += len(entry.new)
            self.spools[NEW].append(entry.new)
        if entry.known is not None:
            self.named, self.schema = self.named + len(entry.known), entry.schema
            self.matching.add("named", entry.known)
        for name in ("whole_tars", "opened", "unlisted"):
            self.matching.add(name, pa.table({name: pa.array(getattr(entry, name), pa.string())}))

    def news(self) -> News:
        """For the driver. Each shard is given once."""
        shards, tars, self.shards, self.tars = self.shards, self.tars, [], []
        return News(shards, tars, self.named, {name: len(s) for name, s in self.spools.items()})

    def settle(self, prune: bool, source: str | None) -> Settlement:
        """The listing is complete. Spool the rows that were held back and are not up to date."""
        settlement = self.matching.settle(prune, source)
        for table in self.matching.unmatched():
            rows = [pickle.loads(each) for each in table["packed"].to_pylist()]
            listed = pa.Table.from_pylist(rows, self.schema)
            has_slot = table["slot"].is_valid()
            self.spools[NEW].append(listed.filter(table["slot"].is_null()))
            self.spools[CHANGED].append(listed.append_column(SLOT, table["slot"]).filter(has_slot))
        return settlement

    def rows(self, spool: str, start: int, stop: int) -> pa.Table:
        return self.spools[spool].rows(start, stop)

    def leaving(self, part_number: int) -> np.ndarray:
        return self.matching.leaving(part_number)

    def remember(self, name: str, keys: np.ndarray) -> None:
        self.recent.update(zip(keys.tolist(), self._places(name, keys).tolist(), strict=True))

    def locate(self, keys: np.ndarray) -> list[tuple[str, int]]:
        """The files and row groups in which to look for these contents' measurements."""
        stored = zip(keys.tolist(), self.matching.contents.find(keys).tolist(), strict=True)
        places = {self.recent.get(key, place) for key, place in stored} - {-1}
        groups = (divmod(place, SLOTS_PER_PART) for place in sorted(places))
        return [(self.measurement_files[file], group) for file, group in groups]

    def _places(self, name: str, keys: Sequence[int] | np.ndarray) -> np.ndarray:
        self.measurement_files.append(name)
        file = len(self.measurement_files) - 1
        return file * SLOTS_PER_PART + np.arange(len(keys)) // GROUP_ROWS
