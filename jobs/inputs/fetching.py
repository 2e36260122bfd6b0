"""From a listed row to its bytes, or to its present version."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from nullsift.actors.listed import CARRIED, LISTED, Fetched, Source
from nullsift.detectors.errors import MissingError, StorageError, UnreadableError
from nullsift.jobs.inputs.tables import (
    Row,
    as_table,
    entry_row,
    is_stated,
    listed_row,
    location_of,
    version_token,
)
from nullsift.jobs.inputs.tars import members
from nullsift.jobs.store.locations import MAX_PREFETCH_BYTES, locate
from nullsift.jobs.store.storage import Location

STAT_THREADS = 32
REFUSALS_BEFORE_GIVING_UP = 100


def fetch(row: Mapping[str, Any]) -> Fetched:
    """One request at most. Raises `StorageError`, or `MissingError` if the file is not there."""
    if row.get("error"):
        raise StorageError(row["error"])
    location, offset, size = location_of(row), row.get("offset"), row["size"]
    if (size or 0) > MAX_PREFETCH_BYTES:
        return Fetched(partial(location.open, offset or 0, size), size, row["version"])
    if offset is not None:
        return Fetched(location.read(offset, size), size, row["version"])
    entry, content = location.read_if_small(MAX_PREFETCH_BYTES)
    return Fetched(
        partial(location.open, 0, entry.size) if content is None else content,
        entry.size or 0,
        row["version"] if is_stated(row["version"]) else version_token(entry.size, entry.version),
    )


def fetch_paths(paths: Iterable[str]) -> Iterator[tuple[str, Source | StorageError]]:
    """The content at each of these results' paths, or why there is none. In no order.

    A path may lie inside a tar shard, which is then read once for all of them.
    """
    by_shard: dict[str, set[str]] = {}
    for path in paths:
        inside = re.match(r".*?\.tar(?=/)", path, re.IGNORECASE | re.DOTALL)
        by_shard.setdefault(inside[0] if inside else path, set()).add(path)
    for shard, wanted in by_shard.items():
        try:
            if wanted != {shard} and locate(shard).is_file():
                yield from _taken_from(locate(shard), wanted)
        except StorageError as error:
            yield from ((path, error) for path in wanted)
        else:
            yield from ((path, _content_or_error(path)) for path in wanted)


def with_versions(listed: pa.Table) -> pa.Table:
    """Ask storage about the rows with no version. It stays null where there is no answer."""
    if not listed["version"].null_count:
        return listed
    refusals, answered = 0, False

    def ask(row: Row) -> Row:
        nonlocal refusals, answered
        is_hopeless = refusals >= REFUSALS_BEFORE_GIVING_UP and not answered
        if row["version"] or row["error"] or is_hopeless:
            return row
        try:
            row = row | entry_row(location_of(row).stat())
        except MissingError:
            pass
        except StorageError:
            refusals += 1
            return row
        answered = True
        return row

    rows = listed.select(LISTED.names).to_pylist()
    if all(os.path.isabs(row["location"]) for row in rows):
        table = as_table([ask(row) for row in rows])  # On a disk, threads cost more than they save.
    else:
        with ThreadPoolExecutor(STAT_THREADS) as threads:
            table = as_table(list(threads.map(ask, rows)))
    return (
        table.append_column(CARRIED, listed[CARRIED]) if CARRIED in listed.schema.names else table
    )


def _taken_from(shard: Location, wanted: set[str]) -> Iterator[tuple[str, Source]]:
    """Takes from `wanted` the paths that it finds."""
    with suppress(UnreadableError):
        for row, content in members(listed_row(shard)):
            if row["path"] in wanted:
                wanted.remove(row["path"])
                yield row["path"], content
            if not wanted:
                return


def _content_or_error(path: str) -> Source | StorageError:
    try:
        return fetch(listed_row(locate(path))).content
    except StorageError as error:
        return error
