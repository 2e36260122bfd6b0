"""Telling what kind of input the user gave, in a few requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from nullsift.detectors.errors import StorageError, UsageError
from nullsift.jobs.inputs.exports import plan_export, plan_manifest
from nullsift.jobs.inputs.folders import FolderShard
from nullsift.jobs.inputs.manifests import ManifestShard, format_of
from nullsift.jobs.inputs.s3_inventory import CHECKSUM, INDEX, is_inventory, plan_inventory
from nullsift.jobs.inputs.tables import Input, Shard, as_table, entry_row
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.storage import Entry, Location

# What would otherwise be taken for one unreadable picture.
ADVICE = {
    (".xlsx", ".xls", ".ods", ".numbers"): "is a spreadsheet: save it as 'CSV UTF-8'",
    (".zip", ".7z", ".rar", ".xz", ".tgz", ".tar.gz"): "is a compressed archive: unpack it first",
}


@dataclass(frozen=True)
class FileShard(Shard):
    entry: Entry

    def __str__(self) -> str:
        return str(self.entry.location)

    def list(self) -> Iterator[pa.Table]:
        yield as_table([entry_row(self.entry)])


def plan(source: Location, skip: Location | None = None) -> Input:
    """`skip` is the job's own output, which may lie inside its input."""
    if source.is_file():
        return _plan_file(source, skip)
    if isinstance(source, DiskLocation):
        _require_folder(source)
        shard: Shard = FolderShard(((source, frozenset()),), skip)
    else:
        from nullsift.jobs.inputs.prefixes import PrefixShard  # boto3 is slow to import.

        shard = PrefixShard(source, skip)  # type: ignore[arg-type]
    return _plan_described(source, skip) or Input(None, [shard])


def _plan_file(file: Location, skip: Location | None) -> Input:
    if is_inventory(file):
        return plan_inventory(file, skip)
    if form := format_of(file):
        return plan_manifest([ManifestShard(form(file), file.parent)])
    for endings, advice in ADVICE.items():
        if file.name.lower().endswith(endings):
            raise UsageError(f"{file} {advice}")
    return Input(None, [FileShard(file.stat())])


def _require_folder(folder: DiskLocation) -> None:
    try:
        next(folder.scan(), None)
    except StorageError as error:
        raise UsageError(str(error)) from error


def _plan_described(folder: Location, skip: Location | None) -> Input | None:
    """None if the folder holds the files themselves, and not an inventory or a manifest's parts."""
    entries = (each for each in folder.walk() if not (skip and skip.contains(each.location)))
    try:
        first = next(entries, None)
        if first is None:
            return None
        index = first.location.parent / INDEX
        if not (
            first.location.name in (INDEX, CHECKSUM) and index.is_file() and is_inventory(index)
        ):
            return plan_export(folder, chain([first], entries))
    except StorageError:
        if not isinstance(folder, DiskLocation):
            raise
        return None  # Listing the folder gives the entry its error row.
    if index.parent != folder:
        raise UsageError(f"{folder} holds S3 Inventory deliveries: give one of them, as in {index}")
    return plan_inventory(index, skip)
