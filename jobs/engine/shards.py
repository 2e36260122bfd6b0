"""Laying out the rows to process, so that copies of a file reach one worker together."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from nullsift.jobs.inputs.manifests import BATCH_ROWS
from nullsift.jobs.store.parts import write_table
from nullsift.jobs.store.storage import Location

ROWS_PER_SORT = 250_000


def write_shards(listed: Iterable[pa.Table], count: int, folder: Location) -> list[Location]:
    folder.clear()
    shards = []
    for number, table in enumerate(by_likeness(listed, count)):
        shards.append(folder / f"{number}.parquet")
        write_table(shards[-1], table)
    return shards


def by_likeness(listed: Iterable[pa.Table], count: int) -> Iterator[pa.Table]:
    """Rows of equal `likeness` side by side, through buckets on disk that each fit in memory."""
    with tempfile.TemporaryDirectory(prefix="nullsift-") as scratch:
        buckets = [Path(scratch, str(number)) for number in range(1 + 2 * count // ROWS_PER_SORT)]
        for table in _gathered(listed):
            _deal(table, buckets)
        for bucket in buckets:
            # In pieces, since files of one size can overfill a bucket.
            for table in _gathered(_read(bucket)):
                ordered = table.sort_by([("likeness", "ascending"), ("variant", "ascending")])
                yield from (ordered.slice(n, BATCH_ROWS) for n in range(0, len(table), BATCH_ROWS))
            bucket.unlink()


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if rows >= ROWS_PER_SORT:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if rows:
        yield pa.concat_tables(held)


def _deal(table: pa.Table, buckets: list[Path]) -> None:
    """Appends a stream to each bucket in turn: they can outnumber the limit on open files."""
    numbers = table["likeness"].to_numpy() % len(buckets)
    ordered, start = table.take(np.argsort(numbers, kind="stable")), 0
    for bucket, length in zip(buckets, np.bincount(numbers, minlength=len(buckets)), strict=True):
        with bucket.open("ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(ordered.slice(start, length))
        start += length


def _read(bucket: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(bucket)) as file:
        while file.tell() < file.size():
            yield pa.ipc.open_stream(file).read_all()
