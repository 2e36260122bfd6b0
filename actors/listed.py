"""A file before it is decoded: the row that lists it, and what fetching it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

LISTED = pa.schema(
    {
        "row_id": pa.string(),  # Changes with the location, the size or the version.
        "path": pa.string(),
        "location": pa.binary(),  # Bytes, since a file's name need not be valid Unicode.
        "version_id": pa.string(),  # Which of an S3 object's versions to fetch.
        "offset": pa.int64(),  # Only for the member of a tar shard.
        "size": pa.int64(),
        "version": pa.string(),  # Changes when the bytes do. Null until storage has been asked.
        "variant": pa.int16(),
        "role": pa.string(),
        "error": pa.string(),  # Why there is nothing to fetch.
    }
)
# The roles. A tar shard stands for its members, and an unlisted entry may hide any files below it.
FILE, TAR, UNLISTED = "file", "tar", "unlisted"
# A struct of the user's own columns, in which their names can't collide with ours.
CARRIED = "carried"

# A small file's content, or a way to open a large one for reading by ranges.
Source = bytes | Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Fetched:
    """`version` is what a listing will give for as long as the file stays the same."""

    content: Source
    size: int
    version: str
