"""One or several outputs of `score`, read as a single table with numbered rows."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.jobs.reports.segments import Segment, segments_of
from nullsift.jobs.store.columns import conformed, widened
from nullsift.jobs.store.results import Results
from nullsift.jobs.store.storage import Location

# What older results lack reads as null.
NEWER_COLUMNS = pa.schema({"judged_box": pa.list_(pa.float32()), "perceptual_hash": pa.binary()})
# A row's number is its part's times this, plus its place in the part.
PART_STRIDE = 2**32


class Archive:
    def __init__(self, folders: Sequence[Location]) -> None:
        if not folders:
            raise UsageError("give at least one folder of results")
        self.folders = list(dict.fromkeys(folders))
        self.outputs = [Results.open(folder) for folder in self.folders]
        self.calibration = self.outputs[0].run["calibration"]
        for folder, output in zip(self.folders, self.outputs, strict=True):
            if output.run["calibration"]["id"] != self.calibration["id"]:
                raise UsageError(
                    f"{folders[0]} and {folder} were ranked by different calibrations: bring them "
                    "to the same one with `nullsift rescore`"
                )
            if not output.parts:
                raise UsageError(f"{folder} holds no rows yet")
        self.alpha: float = max(output.run["settings"]["alpha"] for output in self.outputs)
        self.user_columns: list[str] = list(
            dict.fromkeys(name for output in self.outputs for name in output.user_columns)
        )
        self.schema = reduce(widened, [*(output.schema for output in self.outputs), NEWER_COLUMNS])
        self._parts = [(n, part) for n, output in enumerate(self.outputs) for part in output.parts]
        self._versions: dict[int, str] = {}
        # A name can mean another thing in the results of another release.
        self._named = [segments_of(output.run["calibration"]) for output in self.outputs]
        self.segments = list(dict.fromkeys(s for named in self._named for s in named.values()))

    def segments_at(self, row: int) -> dict[str, Segment]:
        """By name, those of the output that a row lies in."""
        return self._named[self._parts[row // PART_STRIDE][0]]

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Every row's number and columns, a part at a time."""
        for number in range(len(self._parts)):
            if len(table := self._read(number, columns)):
                yield number * PART_STRIDE + np.arange(len(table)), table

    def take(
        self, rows: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Some rows, a part at a time, each with its index in `rows`."""
        order = np.argsort(rows)
        numbers, starts = np.unique(rows[order] // PART_STRIDE, return_index=True)
        for number, indices in zip(numbers, np.split(order, starts[1:]), strict=False):
            yield indices, self._read(number, columns).take(rows[indices] % PART_STRIDE)

    def table(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Some rows, in the order given."""
        if not len(rows):
            return self._schema_of(columns).empty_table()
        indices, tables = zip(*self.take(rows, columns), strict=True)
        return pa.concat_tables(tables).take(np.argsort(np.concatenate(indices)))

    def require_outside(self, out: Location) -> None:
        if any(folder == out or folder.contains(out) for folder in self.folders):
            raise UsageError(
                "--out must lie outside the results, or it would be read as more of them"
            )

    def _schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, columns))

    def _read(self, number: int, columns: Sequence[str]) -> pa.Table:
        owner, part = self._parts[number]
        output = self.outputs[owner]
        if number not in self._versions:
            self._versions[number] = part.stat().version
        present = [name for name in columns if name in output.schema.names]
        table = output.read(part, present or ["status"])
        if part.stat().version != self._versions[number]:  # Its rows may have moved.
            raise NullsiftError(f"{part.parent} changed while it was read: try again")
        return conformed(table, self._schema_of(columns))


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # Lists, structs, and bytes that are no text.
        values = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.chunked_array([values], pa.string())


def as_names(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Values to group or filter by: without the spaces around them, and null where blank."""
    trimmed = pc.utf8_trim_whitespace(as_text(column))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
