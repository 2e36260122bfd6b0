"""The rows that a review may come to use, copied once to the local disk and numbered."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.jobs.reports.archive import Archive

# A row's number is its part's times this, plus its place among those kept of the part.
PART_STRIDE = 2**32


class Excerpt:
    """All columns of the rows with a p-value up to `highest`, and of those that declare AI."""

    def __init__(self, archive: Archive, folder: Path) -> None:
        self.archive, self.folder, self.highest = archive, folder, 0.0

    def filling(self, highest: float) -> Iterator[tuple[int, pa.Table]]:
        """Each whole part of the archive in turn, once its rows are copied."""
        wanted = (pc.field("p_value") <= highest) | pc.field("provenance").is_valid()
        for part, table in self.archive.scan(self.archive.schema.names):
            with pa.ipc.new_stream(str(self._file(part)), table.schema) as writer:
                writer.write_table(table.filter(wanted).combine_chunks())
            yield part, table
        self.highest = highest

    def reach(self, highest: float) -> None:
        if highest > self.highest:
            deque(self.filling(highest), maxlen=0)

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        return ((part, self._read(part, columns)) for part in range(self.archive.part_count))

    def take(
        self, rows: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Some rows, a part at a time, each with its index in `rows`."""
        order = np.argsort(rows)
        parts, starts = np.unique(rows[order] // PART_STRIDE, return_index=True)
        for part, indices in zip(parts, np.split(order, starts[1:]), strict=False):
            yield indices, self._read(part, columns).take(rows[indices] % PART_STRIDE)

    def table(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Some rows, in the order given."""
        if not len(rows):
            return self.archive.schema.empty_table().select(columns)
        indices, tables = zip(*self.take(rows, columns), strict=True)
        return pa.concat_tables(tables).take(np.argsort(np.concatenate(indices)))

    def _file(self, part: int) -> Path:
        return self.folder / f"{part}.arrow"

    def _read(self, part: int, columns: Sequence[str]) -> pa.Table:
        with pa.memory_map(str(self._file(part))) as file:  # Only the columns used are read.
            return pa.ipc.open_stream(file).read_all().select(columns)
