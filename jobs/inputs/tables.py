"""What every kind of input comes down to: shards, which list tables of `LISTED` rows."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.listed import FILE, LISTED, TAR, UNLISTED
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.storage import Entry, Location

BATCH_ROWS = 10_000
# A shard that has listed about this many rows leaves the rest to further shards.
SHARD_ROWS = 50_000

Row = dict[str, Any]


class Shard(ABC):
    """A part of an input that one worker lists. Small, and picklable."""

    @abstractmethod
    def list(self) -> Iterator["pa.Table | Shard"]:
        """Tables of 1 to `BATCH_ROWS` rows, and further shards. Raises if it can't finish."""


@dataclass(frozen=True)
class Input:
    # The user's own columns, if there are any.
    carried: pa.StructType | None
    shards: Iterable[Shard]

    def tables(self) -> Iterator[pa.Table]:
        """List every shard in this process. A manifest's rows keep their order."""
        for shard in self.shards:
            waiting = [shard]
            while waiting:
                further = []
                for found in waiting.pop().list():
                    if isinstance(found, Shard):
                        further.append(found)
                    else:
                        yield found
                waiting += reversed(further)


def listed_row(location: Location, size: int | None = None, version: str | None = None) -> Row:
    encoded = os.fsencode(location.text)
    return {
        "row_id": hash_of(encoded, None, size, version),
        "path": encoded.decode(errors="backslashreplace"),
        "location": encoded,
        "size": size,
        "version": version and version_token(size, version),
        "variant": 0,
        "role": TAR if encoded[-4:].lower() == b".tar" else FILE,
    }


def entry_row(entry: Entry) -> Row:
    return listed_row(entry.location, entry.size, entry.version)


def unlisted_row(location: Location, error: Exception) -> Row:
    return listed_row(location) | {"role": UNLISTED, "error": str(error)}


def as_table(rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(LISTED)))


def objects_table(objects: Sequence[tuple[str, int, str]]) -> pa.Table:
    """What `entry_row` gives for each S3 path, size and ETag, made by column for speed."""
    paths = pa.array([path for path, _, _ in objects], pa.string())
    columns = {
        "row_id": [hash_of(path.encode(), None, size, etag) for path, size, etag in objects],
        "path": paths,
        "location": paths.cast(pa.binary()),
        "size": [size for _, size, _ in objects],
        "version": [version_token(size, etag) for _, size, etag in objects],
        "variant": pa.repeat(pa.scalar(0, pa.int16()), len(objects)),
        "role": pc.if_else(pc.ends_with(paths, ".tar", ignore_case=True), TAR, FILE),
    }
    blank = {field.name: pa.nulls(len(objects), field.type) for field in LISTED}
    return pa.table(blank | columns, schema=LISTED)


def location_of(row: Mapping[str, Any]) -> Location:
    return locate(os.fsdecode(row["location"]), row.get("version_id"))


def version_token(size: int | None, version: str) -> str:
    """A version with no size is one that a manifest stated, not one that storage gave."""
    return f"{'' if size is None else size}:{version}"


def row_id_of(row: Mapping[str, Any], size: int | None, version: str) -> str:
    """The id that a listing gives the row once it knows this size and version."""
    known = None if is_stated(version) and row.get("offset") is None else size
    return hash_of(row["location"], row.get("offset"), known, version.partition(":")[2])


def is_stated(token: str | None) -> bool:
    return token is not None and token.startswith(":")


def hash_of(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
