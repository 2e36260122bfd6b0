"""From listed rows to files that are fetched and hashed."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from nullsift.actors.decoder import SOURCE_HASH, File, ahead
from nullsift.actors.identity import content_hash
from nullsift.actors.listed import CARRIED, Source
from nullsift.actors.outcomes import Row
from nullsift.actors.rows import carried_values
from nullsift.detectors.errors import MissingError, NullsiftError, StorageError, UnreadableError
from nullsift.jobs.inputs.fetching import fetch
from nullsift.jobs.inputs.tables import row_id_of
from nullsift.jobs.inputs.tars import members

FETCH_THREADS, FILES_AHEAD = 8, 32
# In an outage each request takes its retries, and a batch would go on failing for hours.
OUTAGE_FILES, OUTAGE_SECONDS = 32, 60
# A column for files that the caller holds in memory.
CONTENT = "content"


def read_files(listed: pa.Table) -> Iterator[File]:
    """A file for each row, in order."""
    rows = zip(_rows(listed), carried_values(listed, SOURCE_HASH), strict=True)
    refusals, answered = 0, time.monotonic()
    with ThreadPoolExecutor(FETCH_THREADS) as threads:
        for reading in ahead((threads.submit(_read, *each) for each in rows), FILES_AHEAD):
            file = reading.result()
            if file.sha256 or isinstance(file.content, MissingError):
                refusals, answered = 0, time.monotonic()
            elif (refusals := refusals + 1) > OUTAGE_FILES and (
                time.monotonic() > answered + OUTAGE_SECONDS
            ):
                raise NullsiftError(
                    f"stopped, because storage does not answer ({file.content!s}). Once it does, "
                    "the same command continues."
                )
            yield file


def read_tar(listed: pa.Table) -> Iterator[File]:
    """The members of one tar shard, from one pass over it. If that fails, the shard has a row."""
    (shard,) = _rows(listed)
    try:
        for row, content in members(shard):
            yield _hashed(row, content, None)
    except (StorageError, UnreadableError) as error:
        yield File(shard, StorageError(str(error)))


def _rows(listed: pa.Table) -> list[Row]:
    return list(
        listed.select([name for name in listed.column_names if name != CARRIED]).to_pylist()
    )


def _read(row: Row, seed: str | None) -> File:
    if row.get(CONTENT) is not None:
        return _hashed(row, row[CONTENT], seed)
    try:
        fetched = fetch(row)
    except StorageError as error:
        return File(row, error)
    found = {"row_id": row_id_of(row, fetched.size, fetched.version)}
    return _hashed(row | found, fetched.content, seed)


def _hashed(row: Row, content: Source, seed: str | None) -> File:
    try:
        return File(row, content, content_hash(content), seed)
    except StorageError as error:
        return File(row, error)
