"""From the cells of a manifest to listed rows, with no request for any of them."""

import csv
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import pyarrow as pa

from nullsift.actors.listed import CARRIED
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.jobs.inputs.json_text import JsonPiece
from nullsift.jobs.inputs.pieces import ADDRESS_COLUMNS, OrcPiece, ParquetPiece, Piece, column_names
from nullsift.jobs.inputs.tables import Row, Shard, as_table, listed_row
from nullsift.jobs.inputs.text import CODECS, CsvPiece, ListPiece
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.locations import URL, locate
from nullsift.jobs.store.storage import Location

FORMATS: dict[str, type[Piece]] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], ParquetPiece),
    **dict.fromkeys([".csv", ".tsv"], CsvPiece),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], JsonPiece),
    **dict.fromkeys([".txt", ".lst", ".list"], ListPiece),
    ".orc": OrcPiece,
}
# With one of these in a manifest, a changed file is a changed row, and no file needs a request.
VERSION_COLUMNS = {"etag", "e_tag", "version_id", "last_modified_date"}


@dataclass(frozen=True)
class ManifestShard(Shard):
    piece: Piece
    # Where relative paths start.
    base: Location
    carried: pa.StructType | None = None
    # The file's version when it was planned, without which its pieces might not fit together.
    version: str | None = None
    # The columns that a warehouse puts into the names of folders.
    partition: Mapping[str, str | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.piece.file)

    def columns(self) -> pa.Schema:
        """The user's own, as this file has them."""
        with _as_usage_errors(self.piece.file):
            return self._cells(self.piece.schema().empty_table()).schema.remove(0)

    def list(self) -> Iterator[pa.Table | Shard]:
        version = self.piece.file.stat().version
        if self.version not in (None, version):
            raise NullsiftError(f"{self} changed while it was being read: run the command again")
        with _as_usage_errors(self.piece.file):
            for found in self.piece.read():
                if isinstance(found, Piece):
                    yield replace(self, piece=found, version=version)
                elif len(cells := self._cells(found)):
                    yield list_rows(self._conformed(cells), self.base)

    def _cells(self, table: pa.Table) -> pa.Table:
        """`path`, and then the user's columns."""
        table.validate(full=True)
        columns = {
            name: column.cast(column.type.value_type)
            if pa.types.is_dictionary(column.type)
            else column
            for name, column in zip(
                column_names(table.column_names, self.piece.file), table.columns, strict=True
            )
        }
        if "path" in columns:
            paths = columns.pop("path").cast(pa.string())
        else:
            places = zip(*(columns.pop(name).to_pylist() for name in ADDRESS_COLUMNS), strict=True)
            paths = pa.array([b and key and f"s3://{b}/{key}" for b, key in places], pa.string())
        constants = {
            name: pa.repeat(pa.scalar(value, pa.string()), len(table))
            for name, value in self.partition.items()
            if name not in columns
        }
        return pa.table({"path": paths} | columns | constants)

    def _conformed(self, cells: pa.Table) -> pa.Table:
        """All rows get the columns that were planned, whichever part they come from."""
        planned = pa.schema([("path", pa.string()), *(self.carried or ())])
        if extra := [name for name in cells.column_names if name not in planned.names]:
            raise UsageError(
                f"{self} has a column {extra[0]!r} that the manifest's first rows lack: give all "
                "rows the same columns"
            )
        columns = [
            cells[name] if name in cells.column_names else pa.nulls(len(cells))
            for name in planned.names
        ]
        return pa.table(columns, planned.names).cast(planned)


def format_of(file: Location) -> type[Piece] | None:
    name = PurePosixPath(file.name.lower())
    return FORMATS.get(name.with_suffix("").suffix if name.suffix in CODECS else name.suffix)


def list_rows(manifest: pa.Table, base: Location) -> pa.Table:
    """List the rows of a table with a `path` column, whose relative paths start at `base`."""
    stating = [name for name in manifest.column_names if name.casefold() in VERSION_COLUMNS]
    versions = manifest.select(stating).to_pylist() if stating else [{}] * len(manifest)
    paths = manifest["path"].to_pylist()
    listed = as_table([_row(path, own, base) for path, own in zip(paths, versions, strict=True)])
    others = manifest.drop_columns("path")
    if not others.num_columns:
        return listed
    columns = [column.combine_chunks() for column in others.columns]
    return listed.append_column(CARRIED, pa.StructArray.from_arrays(columns, others.column_names))


def _row(path: str | None, versions: Row, base: Location) -> Row:
    if not path:
        return listed_row(DiskLocation("")) | {"error": "the manifest's row has no path"}
    try:
        location = _resolve(path, base)
    except UsageError as error:
        return listed_row(DiskLocation(path)) | {"error": str(error)}
    stated = {name.casefold(): str(value) for name, value in versions.items() if value}
    if not stated:
        return listed_row(location)
    row = listed_row(location, None, str(versions))
    return row | {"version_id": stated.get("version_id")}


def _resolve(path: str, base: Location) -> Location:
    if path.startswith(("/", "~/")) or URL.match(path):
        # A result's path inside a tar shard holds the member's name as it is, `./` and all.
        shard, marker, member = path.partition(".tar/./")
        return locate(f"{shard}.tar") / f"./{member}" if marker else locate(path)
    relative = posixpath.normpath(path.replace("\\", "/"))
    while relative.startswith("../"):
        base, relative = base.parent, relative[3:]
    return base / relative


@contextmanager
def _as_usage_errors(file: Location) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UsageError(f"{file} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (csv.Error, pa.ArrowException, OSError) as error:
        raise UsageError(f"{file} is cut off, or not a readable manifest: {error}") from error
