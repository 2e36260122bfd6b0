"""Committed Parquet parts. A part appears whole or not at all, and is replaced whole."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.jobs.store.storage import Location

PART_BYTES = 64 * 2**20
COMMIT_SECONDS = 10.0


def list_parts(folder: Location) -> list[Location]:
    return [
        file
        for file in folder.children()
        if file.name.startswith("part-") and file.name.endswith(".parquet")
    ]


def read_part(part: Location, columns: Sequence[str] | None = None) -> pa.Table:
    """Of the columns asked for, those that the part has."""
    with pa.BufferReader(part.read()) if columns is None else part.open() as file:
        parquet = pq.ParquetFile(file)
        names = parquet.schema_arrow.names
        return parquet.read(columns and [name for name in columns if name in names])


def read_parts(folder: Location, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    return (read_part(part, columns) for part in list_parts(folder))


def read_schema(part: Location) -> pa.Schema:
    with part.open() as file:
        return pq.read_schema(file).remove_metadata()


def write_table(file: Location, table: pa.Table, group_rows: int | None = None) -> None:
    buffer = pa.BufferOutputStream()
    # Small groups are there to be found by number. Statistics for each would swell the footer.
    small = {"write_statistics": False, "use_dictionary": False} if group_rows else {}
    pq.write_table(table.combine_chunks(), buffer, group_rows, compression="zstd", **small)
    file.write(buffer.getvalue().to_pybytes())


class PartWriter:
    """Commits often, by replacing the open part with a longer one: parts still end up large."""

    def __init__(self, folder: Location, before_commit: Callable[[], None]) -> None:
        self.folder, self.before_commit = folder, before_commit
        self.due = time.monotonic() + COMMIT_SECONDS / 5
        self.committed: list[pa.Table]
        self.fresh: list[pa.Table]
        self.size: int
        self._open_part()

    def add(self, table: pa.Table) -> None:
        # A copy, since the rows of a Ray block would pin its place in the object store.
        self.fresh.append(table.take(pa.arange(0, len(table))))
        self.size += table.nbytes
        if self.size >= PART_BYTES or time.monotonic() >= self.due:
            self.commit()

    def commit(self) -> None:
        if not self.fresh:
            return
        started = time.monotonic()
        self.before_commit()
        self.committed = [pa.concat_tables([*self.committed, *self.fresh]).combine_chunks()]
        self.fresh = []
        write_table(self.part, self.committed[0])
        # Rewriting takes at most a fiftieth of the time.
        self.due = time.monotonic() + max(COMMIT_SECONDS, 50 * (time.monotonic() - started))
        if self.size >= PART_BYTES:
            self._open_part()

    def _open_part(self) -> None:
        self.part = self.folder / f"part-{uuid.uuid4().hex}.parquet"
        self.committed, self.fresh, self.size = [], [], 0
