"""One or several outputs of `score`, read as a single table."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.jobs.reports.segments import Segment, segments_of
from nullsift.jobs.store.columns import conformed, widened
from nullsift.jobs.store.results import Results
from nullsift.jobs.store.storage import Location

# What older results lack reads as null.
NEWER_COLUMNS = pa.schema({"judged_box": pa.list_(pa.float32()), "perceptual_hash": pa.binary()})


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

    @property
    def part_count(self) -> int:
        return len(self._parts)

    def segments_in(self, part: int) -> dict[str, Segment]:
        return self._named[self._parts[part][0]]

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """Each part's number and columns."""
        return ((part, self.read(part, columns)) for part in range(self.part_count))

    def read(self, part: int, columns: Sequence[str]) -> pa.Table:
        owner, file = self._parts[part]
        output = self.outputs[owner]
        if part not in self._versions:
            self._versions[part] = file.stat().version
        table = output.read(file, [name for name in columns if name in output.schema.names])
        if file.stat().version != self._versions[part]:
            raise NullsiftError(f"{output.folder} changed while it was read: try again")
        return conformed(table, pa.schema(map(self.schema.field, columns)))

    def require_column(self, name: str) -> None:
        if name not in self.user_columns:
            has = ", ".join(self.user_columns)
            raise UsageError(
                f"the results have no manifest column {name!r}: "
                + (f"they have {has}" if has else "score a manifest that has it")
            )

    def require_outside(self, out: Location) -> None:
        if any(folder == out or folder.contains(out) for folder in self.folders):
            raise UsageError(
                "--out must lie outside the results, or it would be read as more of them"
            )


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
