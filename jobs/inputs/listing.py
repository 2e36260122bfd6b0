"""Any input, streamed as tables of `rows.LISTED`."""

import hashlib
import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa

from nullsift.actors.rows import CARRIED, LISTED
from nullsift.detectors.errors import MissingError, NullsiftError, StorageError, UsageError
from nullsift.jobs.inputs.manifests import BATCH_ROWS, is_manifest, read_manifest
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.storage import Entry, Location

STAT_THREADS = 32
# With one of these in a manifest, a changed file is a changed row, and no file needs a request.
ETAG_COLUMNS = {"etag", "e_tag"}
VERSION_COLUMNS = {*ETAG_COLUMNS, "version_id", "last_modified_date"}
# What WebDataset and img2dataset store beside each sample.
SIDECARS = (".json", ".txt", ".cls", ".npy")
REFUSALS_BEFORE_STOPPING = 100


def list_input(source: Location, skip: Location | None = None) -> Iterator[pa.Table]:
    """`skip` is the job's own output, which may lie inside its input."""
    entries = source.walk()
    if source.is_file():
        if is_manifest(source):
            yield from (list_rows(table, source.parent) for table in read_manifest(source))
            return
        entries = iter([source.stat()])
    elif isinstance(source, DiskLocation) and not os.path.isdir(source.text):
        raise UsageError(f"{source} was not found")
    wanted = (entry for entry in entries if not (skip and skip.contains(entry.location)))
    while batch := list(islice(wanted, BATCH_ROWS)):
        yield _table(batch, None)


def list_rows(manifest: pa.Table, base: Location) -> pa.Table:
    """List the rows of a table with a `path` column, whose relative paths start at `base`."""
    locations = [_resolve(path, base) for path in manifest["path"].to_pylist()]
    if VERSION_COLUMNS & {name.casefold() for name in manifest.column_names}:
        versions = manifest.select(
            [n for n in manifest.column_names if n.casefold() in VERSION_COLUMNS]
        )
        entries = [
            Entry(each, None, str(row), _etag(row))
            for each, row in zip(locations, versions.to_pylist(), strict=True)
        ]
    else:
        entries = _stat_all(locations)
    others = manifest.drop_columns("path")
    return _table(entries, others.to_struct_array() if others.num_columns else None)


def with_ids(listed: pa.Table, *extras: Iterable[object]) -> pa.Table:
    """Fold further values into each row's id, so that a change in them makes a new row."""
    ids = [_row_id(*parts) for parts in zip(listed["row_id"].to_pylist(), *extras, strict=True)]
    return listed.set_column(0, "row_id", pa.array(ids, pa.string()))


def covering_carried(listed: pa.Table) -> pa.Table:
    """For outputs that repeat the user's columns."""
    if CARRIED not in listed.column_names:
        return listed
    carried = listed[CARRIED]
    return with_ids(
        listed, [str(carried.type)] * len(listed), *(c.to_pylist() for c in carried.flatten())
    )


def with_variants(listed: pa.Table, variants: Iterable[int]) -> Iterator[pa.Table]:
    """A copy of the rows for each variant. See `Recipe.alterations`."""
    for variant in variants:
        column = pa.repeat(pa.scalar(variant, pa.int16()), len(listed))
        copy = listed.set_column(LISTED.get_field_index("variant"), "variant", column)
        yield with_ids(copy, [variant] * len(listed))


def _etag(row: dict[str, object]) -> str | None:
    return next(
        (str(row[name]) for name in row if name.casefold() in ETAG_COLUMNS and row[name]), None
    )


def _resolve(path: str | None, base: Location) -> Location:
    text = path or ""
    if text.startswith("/") or text[:5].lower() == "s3://":
        return locate(text)
    relative = posixpath.normpath(text.replace("\\", "/"))
    while relative.startswith("../"):
        base, relative = base.parent, relative[3:]
    return base / relative


def _stat_all(locations: Sequence[Location]) -> list[Entry]:
    refusals: list[StorageError] = []
    answered = False

    def stat(location: Location) -> Entry:
        nonlocal answered
        if len(refusals) >= REFUSALS_BEFORE_STOPPING and not answered:
            raise NullsiftError(f"stopped, because no file can be reached: {refusals[0]}")
        try:
            entry = location.stat()
        except MissingError:
            entry = Entry(location, None, "missing")
        except StorageError as error:
            refusals.append(error)
            return Entry(location, None, "unknown")
        answered = True
        return entry

    if all(isinstance(location, DiskLocation) for location in locations):
        return list(map(stat, locations))
    with ThreadPoolExecutor(STAT_THREADS) as threads:
        return list(threads.map(stat, locations))


def _table(entries: Sequence[Entry], carried: pa.ChunkedArray | None) -> pa.Table:
    rows, origins = [], []
    for index, entry in enumerate(entries):
        for path, offset, size in _members(entry):
            location = os.fsencode(entry.location.text)
            row_id = _row_id(location, offset, size, entry.version)
            known = size, entry.etag if offset is None else None
            likeness = int((_row_id(*known) if any(known) else row_id)[:15], 16)
            rows.append((row_id, path, location, offset, size, 0, likeness))
            origins.append(index)
    table = pa.table(list(zip(*rows, strict=True)), schema=LISTED) if rows else LISTED.empty_table()
    return table if carried is None else table.append_column(CARRIED, carried.take(origins))


def _members(entry: Entry) -> list[tuple[str, int | None, int | None]]:
    """The file itself, or the samples in a tar shard: path, offset and size."""
    itself = [(str(entry.location), None, entry.size)]
    if not entry.location.text.lower().endswith(".tar"):
        return list(itself)
    members: list[tuple[str, int | None, int | None]] = []
    try:
        with (
            entry.location.open(size=entry.size) as file,
            tarfile.open(fileobj=file, mode="r:") as shard,
        ):
            for member in shard:
                if member.isfile() and not member.name.lower().endswith(SIDECARS):
                    members.append(
                        (str(entry.location / member.name), member.offset_data, member.size)
                    )
    except (tarfile.TarError, MissingError):
        return [*members, *itself]  # The shard's own row will say what is wrong with it.
    return members or list(itself)


def _row_id(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
