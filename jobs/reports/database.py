"""DuckDB, for grouping and sorting more rows than fit in memory.

It is handed streams of Arrow under names of ours, so that it opens no file or address, and no text
of the user's enters a query.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa

Database = duckdb.DuckDBPyConnection

SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "preserve_insertion_order": False,
    "memory_limit": "350MB",
    # Each needs its share of that memory.
    "threads": min(4, pa.cpu_count()),
}


@contextmanager
def open_database(scratch: Path) -> Iterator[Database]:
    with duckdb.connect(config=SETTINGS | {"temp_directory": str(scratch / "spill")}) as database:
        database.execute("SET enable_progress_bar = false")
        yield database


@contextmanager
def streaming(database: Database, name: str, tables: Iterator[pa.Table]) -> Iterator[None]:
    """Offer at least one table to a single query. An error in reading them keeps its type."""
    first, failures = next(tables), []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in chain([first], tables):
                yield from table.to_batches(2**16)
        except Exception as error:
            failures.append(error)

    database.register(name, pa.RecordBatchReader.from_batches(first.schema, batches()))
    yield
    database.unregister(name)
    if failures:
        raise failures[0]
