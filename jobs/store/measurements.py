"""Each part has a file of the same name beside it, with what was measured of its contents."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nullsift.detectors.errors import MissingError
from nullsift.jobs.store.columns import stacked
from nullsift.jobs.store.parts import list_parts, read_part, write_table
from nullsift.jobs.store.storage import Location

# Finding one content again costs reading its group.
GROUP_ROWS = 128
CACHED_FILES, CACHED_GROUPS = 8, 16


class Measurements:
    """Tables with a row for each `sha256`: decoded facts, raw statistics and heat maps."""

    def __init__(self, results: Location) -> None:
        self.folder = results / "_measurements"
        self._opened = lru_cache(CACHED_FILES)(self._open)
        self.read_group = lru_cache(CACHED_GROUPS)(self._read_group)

    def names(self) -> list[str]:
        return [file.name for file in list_parts(self.folder)]

    @property
    def size(self) -> int:
        return sum(entry.size or 0 for entry in self.folder.walk())

    def read(self, name: str, columns: list[str] | None = None) -> pa.Table | None:
        try:
            return read_part(self.folder / name, columns)
        except MissingError:
            return None

    def write(self, name: str, measured: pa.Table) -> None:
        if len(measured):
            write_table(self.folder / name, measured, GROUP_ROWS)
        else:
            self.delete(name)

    def delete(self, name: str) -> None:
        (self.folder / name).delete()

    def _open(self, name: str) -> pq.ParquetFile:
        return pq.ParquetFile((self.folder / name).open())

    def _read_group(self, name: str, group: int) -> pa.Table:
        return self._opened(name).read_row_group(group, use_threads=False)


def of_contents(tables: Iterable[pa.Table | None], hashes: pa.ChunkedArray) -> pa.Table:
    """The first row that the tables have for each of these hashes."""
    found = [table for table in tables if table is not None]
    if not found:
        return pa.table({"sha256": pa.array([], pa.string())})
    measured = stacked(found)
    places = pc.index_in(hashes.drop_null(), measured["sha256"].combine_chunks()).drop_null()
    return measured.take(np.unique(places))
