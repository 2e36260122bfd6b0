"""Listing a folder on a disk. It splits as it is explored."""

import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from nullsift.detectors.errors import StorageError
from nullsift.jobs.inputs.tables import BATCH_ROWS, Shard, as_table, entry_row, unlisted_row
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.storage import Location

BRANCHES = 8

# A file or a folder, and the device and inode of each folder above it.
Visit = tuple[DiskLocation, frozenset[tuple[int, int]]]


@dataclass(frozen=True)
class FolderShard(Shard):
    """Visits up to `BATCH_ROWS` entries, and deals those that it only saw to further shards."""

    visits: tuple[Visit, ...]
    skip: Location | None

    def __str__(self) -> str:
        return str(self.visits[0][0])

    def list(self) -> Iterator[pa.Table | Shard]:
        waiting, rows = deque(self.visits), []
        for _ in range(BATCH_ROWS):
            if not waiting:
                break
            place, above = waiting.pop()
            try:
                status = place.status()
                if not stat.S_ISDIR(status.st_mode):
                    rows.append(entry_row(place.entry(status)))
                elif (identity := (status.st_dev, status.st_ino)) not in above:  # Not in circles.
                    yield from self._enter(place, above | {identity}, waiting)
            except StorageError as error:
                if not above:
                    raise
                rows.append(unlisted_row(place, error))
        yield from self._deal(tuple(waiting))
        if rows:
            yield as_table(rows)

    def _enter(
        self, folder: DiskLocation, above: frozenset[tuple[int, int]], waiting: deque[Visit]
    ) -> Iterator[Shard]:
        """A huge folder is passed on in parts: reading names is quick, asking about each is not."""
        visits = ((child, above) for child in folder.scan() if child != self.skip)
        waiting.extend(islice(visits, BATCH_ROWS))
        while more := tuple(islice(visits, BATCH_ROWS)):
            yield replace(self, visits=more)

    def _deal(self, visits: tuple[Visit, ...]) -> Iterator[Shard]:
        for branch in range(min(BRANCHES, len(visits))):
            yield replace(self, visits=visits[branch::BRANCHES])
