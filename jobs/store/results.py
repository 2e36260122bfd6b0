"""Reading an output of `score`: its rows, their measurements, and the calibration that it kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors import rows
from nullsift.actors.listed import CARRIED
from nullsift.detectors.errors import UsageError
from nullsift.jobs.store.columns import conformed
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.output import read_run
from nullsift.jobs.store.parts import list_parts, read_part, read_schema
from nullsift.jobs.store.storage import Location

CALIBRATION_FOLDER = "_calibration"
# A Parquet reader takes a folder's columns from its first file. Where the parts differ, this file
# with no rows comes first and has the columns of all.
HEADER_FILE = "columns.parquet"
# What tells a row from another with the same content.
OWN_COLUMNS = pa.schema({"path": pa.string(), "row_id": pa.string(), "tar_id": pa.string()})


@dataclass(frozen=True)
class Results:
    folder: Location
    run: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Location) -> Self:
        results = cls.of(folder)
        if results.run.get("command") != "score" or "calibration" not in results.run:
            raise UsageError(f"{folder} holds no results of `nullsift score`")
        return results

    @classmethod
    def of(cls, folder: Location) -> Self:
        """For its writer, to whom it may still be empty."""
        return cls(folder, read_run(folder) or {})

    @cached_property
    def parts(self) -> list[Location]:
        return list_parts(self.folder)

    @cached_property
    def schema(self) -> pa.Schema:
        header = self.folder / HEADER_FILE
        first = [header] if header.is_file() else self.parts
        return read_schema(first[0]) if first else pa.schema([])

    @cached_property
    def user_columns(self) -> dict[str, str]:
        """The columns that came from manifests, each with the name that it had there."""
        if "columns" in self.run:
            return {n: given for n, given in self.run["columns"].items() if n in self.schema.names}
        names = self.schema.names  # In format 1 they are those after `row_id`.
        return {name: name for name in names[names.index("row_id") + 1 :]} if names else {}

    @property
    def carried(self) -> pa.StructType | None:
        """The user's columns as a listing has them."""
        types = {given: self.schema.field(name).type for name, given in self.user_columns.items()}
        return pa.struct(types) if types else None

    @property
    def calibration_folder(self) -> Location | None:
        folder = self.folder / CALIBRATION_FOLDER
        return folder if (folder / "calibration.json").is_file() else None

    def require_measurements(self) -> Location:
        """Gives the folder of the calibration that they were made for."""
        if not (self.calibration_folder and Measurements(self.folder).names()):
            raise UsageError(
                f"{self.folder} holds no measurements, because release 0.1 or --no-measurements "
                "wrote it. Run `nullsift score` into a new --out."
            )
        return self.calibration_folder

    def read(self, part: Location, columns: Sequence[str] | None = None) -> pa.Table:
        """Every part gives the same columns. Those that it lacks are null."""
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        # With `status`, since a part that has none of the columns still has its length.
        return conformed(read_part(part, columns and list({*columns, "status"})), schema)

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.read(part, columns) for part in self.parts)

    def measured(self, part: Location, raw_columns: Sequence[str]) -> pa.Table:
        """The part's rows that have stored measurements, as the `Ranker` takes them."""
        results = read_part(part)
        wanted = [*raw_columns, *map(rows.evidence_column, raw_columns)]
        stored = Measurements(self.folder).read(part.name, [*rows.DECODED.names, *wanted])
        schema = pa.schema([*rows.DECODED, *((name, pa.binary()) for name in wanted)])
        return self.joined(results, schema.empty_table() if stored is None else stored)

    def joined(self, results: pa.Table, measured: pa.Table) -> pa.Table:
        """Each result row for whose content there is a measured row, in order."""
        results = results.filter(is_among(results, measured))
        places = pc.index_in(results["sha256"], measured["sha256"].combine_chunks())
        return self.with_own_columns(measured.take(places), results)

    def with_own_columns(self, measured: pa.Table, results: pa.Table) -> pa.Table:
        own = conformed(results, OWN_COLUMNS)
        columns = dict(zip(measured.column_names, measured.columns, strict=True))
        columns |= dict(zip(own.column_names, own.columns, strict=True))
        if names := [name for name in self.user_columns if name in results.column_names]:
            given = [self.user_columns[name] for name in names]
            arrays = [results[name].combine_chunks() for name in names]
            columns[CARRIED] = pa.StructArray.from_arrays(arrays, given)
        return pa.table(columns)


def is_among(results: pa.Table, measured: pa.Table) -> pa.ChunkedArray:
    """Which rows are finished, and have their content measured."""
    is_measured = pc.is_in(results["sha256"], measured["sha256"].combine_chunks())
    return pc.and_(is_measured, results["row_id"].is_valid())
