"""Committed Parquet parts. A part appears whole or not at all, and is replaced whole."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.jobs.store.storage import Location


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
