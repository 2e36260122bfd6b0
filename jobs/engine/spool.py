"""Rows that wait on disk, so that a listing may run far ahead of the scoring."""

from bisect import bisect_right
from pathlib import Path

import pyarrow as pa

COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd")


class Spool:
    """Rows keep their numbers, so a task that runs twice gets the same ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.starts = [0]
        folder.mkdir()

    def __len__(self) -> int:
        return self.starts[-1]

    def append(self, table: pa.Table) -> None:
        if len(table):
            path = str(self.folder / str(len(self)))
            with pa.ipc.new_stream(path, table.schema, options=COMPRESSED) as writer:
                writer.write_table(table)
            self.starts.append(len(self) + len(table))

    def rows(self, start: int, stop: int) -> pa.Table:
        first, last = (bisect_right(self.starts, row) - 1 for row in (start, stop - 1))
        tables = []
        for number in self.starts[first : last + 1]:
            with pa.OSFile(str(self.folder / str(number))) as file:
                tables.append(pa.ipc.open_stream(file).read_all())
        wanted = pa.arange(start - self.starts[first], stop - self.starts[first])
        return pa.concat_tables(tables).take(wanted)
