"""The queue as files: Parquet for programs, CSV for spreadsheets."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from nullsift.jobs.reports.archive import as_text
from nullsift.jobs.reports.database import Database, streaming
from nullsift.jobs.reports.excerpt import Excerpt
from nullsift.jobs.reports.ranking import Ranking

ADDED = pa.schema({"q_value": pa.float64(), "copy_of": pa.string()})
IN_SPREADSHEET = ["path", "p_value", "q_value", "copy_of", "flagged", "segment", "provenance"]
BATCH_ROWS = 2**16
# With its header, as many as Excel and LibreOffice open.
SPREADSHEET_ROWS = 2**20 - 1
BYTE_ORDER_MARK = "\ufeff".encode()  # Without it, Excel does not read UTF-8.
FORMULA_START = r"^([\t\r\n]|\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"


def write_queue(database: Database, excerpt: Excerpt, ranking: Ranking, folder: Path) -> None:
    """Every row that passes, in order and with all its columns."""
    own = excerpt.archive.schema
    names = [_free_name(name, own.names) if name in ADDED.names else name for name in own.names]
    schema = pa.schema([*zip(names, own.types, strict=True), *ADDED])
    with pq.ParquetWriter(folder / "queue.parquet", schema, compression="zstd") as writer:
        if ranking.queue_rows:
            for table in _in_order(database, _queue_rows(excerpt, ranking), schema):
                writer.write_table(table)
    columns = [
        *IN_SPREADSHEET,
        *(names[own.names.index(name)] for name in excerpt.archive.user_columns),
    ]
    with pq.ParquetFile(folder / "queue.parquet") as queue:
        batches = queue.iter_batches(BATCH_ROWS, columns=columns)
        write_spreadsheet(folder / "queue.csv", columns, batches)


def write_spreadsheet(
    file: Path, columns: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> None:
    """A CSV file in which no text is taken for a formula."""
    header = _without_formulas(pa.array(columns)).to_pylist()
    schema, left = pa.schema([(name, pa.string()) for name in header]), SPREADSHEET_ROWS
    with file.open("wb") as stream:
        stream.write(BYTE_ORDER_MARK)
        with pyarrow.csv.CSVWriter(stream, schema) as writer:
            for batch in batches:
                cells = [_without_formulas(batch[name][:left]) for name in columns]
                writer.write_table(pa.table(cells, schema=schema))
                if (left := left - len(batch)) <= 0:
                    break


def _without_formulas(column: pa.Array) -> pa.Array:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    if any(is_number(column.type) for is_number in kinds):
        return as_text(column)
    return pc.replace_substring_regex(as_text(column), FORMULA_START, r"'\1", max_replacements=1)


def _free_name(name: str, taken: Sequence[str]) -> str:
    return _free_name(f"input_{name}", taken) if name in taken else name


def _queue_rows(excerpt: Excerpt, ranking: Ranking) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """The place and the columns of each row, a part at a time."""
    originals = ranking.originals[: ranking.queue_rows]
    is_copy = originals != np.arange(len(originals))
    copied = np.unique(originals[is_copy])
    paths = excerpt.table(ranking.rows[copied], ["path"])["path"].combine_chunks()
    for places, table in excerpt.take(
        ranking.rows[: ranking.queue_rows], excerpt.archive.schema.names
    ):
        among_copied = pa.array(np.searchsorted(copied, originals[places]), mask=~is_copy[places])
        yield places, [*table.columns, pa.array(ranking.q_values[places]), paths.take(among_copied)]


def _in_order(
    database: Database, pieces: Iterator[tuple[np.ndarray, list[pa.Array]]], schema: pa.Schema
) -> Iterator[pa.Table]:
    names = ["place", *(f"column_{number}" for number in range(len(schema)))]
    tables = (pa.table([places, *map(_opaque, columns)], names) for places, columns in pieces)
    with streaming(database, "queue", tables):
        ordered = database.sql("SELECT * EXCLUDE (place) FROM queue ORDER BY place")
        for batch in ordered.to_arrow_reader(BATCH_ROWS):
            yield pa.table(list(map(_restored, batch.columns, schema.types)), schema=schema)


def _carrier(kind: pa.DataType) -> pa.DataType:
    """DuckDB would round or refuse some times and numbers, so they pass through it as bytes."""
    kinds = (pa.types.is_temporal, pa.types.is_decimal, pa.types.is_float16)
    return pa.binary(kind.byte_width) if any(is_kind(kind) for is_kind in kinds) else kind


def _opaque(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if (carrier := _carrier(column.type)) == column.type:
        return column
    return pa.chunked_array([chunk.view(carrier) for chunk in column.chunks], carrier)


def _restored(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(len(column))
    typed = column.cast(_carrier(kind))
    return typed if typed.type == kind else typed.view(kind)
