"""CSV and Parquet manifests, streamed as tables with a `path` column."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.detectors.errors import UsageError
from nullsift.jobs.store.storage import Location

BATCH_ROWS = 10_000
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50


def is_manifest(location: Location) -> bool:
    return location.name.lower().endswith((".csv", ".tsv", ".parquet"))


def read_manifest(location: Location) -> Iterator[pa.Table]:
    read = _parquet_tables if location.name.lower().endswith(".parquet") else _csv_tables
    try:
        yield from read(location)
    except UnicodeError as error:
        raise UsageError(f"{location} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (csv.Error, pa.ArrowException, OSError) as error:
        raise UsageError(f"{location} is not a readable manifest: {error}") from error


def _parquet_tables(location: Location) -> Iterator[pa.Table]:
    with location.open() as file:
        parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
        names = _column_names(parquet.schema_arrow.names, location)
        for batch in parquet.iter_batches(BATCH_ROWS):
            columns = [
                c.dictionary_decode() if pa.types.is_dictionary(c.type) else c
                for c in batch.columns
            ]
            table = pa.table(columns, names)
            table.validate(full=True)
            yield table.set_column(names.index("path"), "path", table["path"].cast(pa.string()))


def _csv_tables(location: Location) -> Iterator[pa.Table]:
    """Every cell stays text, so that an id such as 007 comes back as it was."""
    with io.TextIOWrapper(location.open(), "utf-8-sig", newline="") as lines:
        skipped, header, separator = _find_header(lines, location)
        reader = csv.reader(
            chain([header], lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        headings = next(reader)
        names = _column_names(headings, location)

        def cells(row: list[str]) -> list[str | None]:
            if any(cell.strip() for cell in row[len(names) :]):
                raise UsageError(
                    f"{location}, line {skipped + reader.line_num}: more cells than the header "
                    f"has. Put quotes around values that contain {separator!r}."
                )
            padded = [*row, *[""] * len(names)][: len(names)]
            return [cell.strip() or None for cell in padded]

        filled = (row for row in map(cells, (row for row in reader if row != headings)) if any(row))
        while rows := list(islice(filled, BATCH_ROWS)):
            yield pa.table(
                [pa.array(column, pa.string()) for column in zip(*rows, strict=True)], names
            )


def _find_header(lines: Iterator[str], location: Location) -> tuple[int, str, str]:
    """The first line with a cell `path`: how many lines precede it, the line, and its separator."""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if "path" in (cell.strip().casefold() for cell in cells):
                # With one column there is no separator, and a comma belongs to the file's name.
                return number, line, separator if len(cells) > 1 else "\x1f"
    raise UsageError(f"{location} has no header with a column named `path`")


def _column_names(headings: list[str], location: Location) -> list[str]:
    """The columns that nullsift itself reads are recognised in any letter case."""
    names = [heading.strip() or f"column_{number}" for number, heading in enumerate(headings, 1)]
    names = [
        name.casefold() if name.casefold() in ("path", "label", "source") else name
        for name in names
    ]
    if "path" not in names:
        raise UsageError(f"{location} has no column named `path`; it has {', '.join(names)}")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UsageError(f"{location} has more than one column named {', '.join(repeated)}")
    return names
