"""From what a user typed to a `Location`, and from a row to its bytes."""

import os
from functools import partial

from nullsift.actors.examination import Source
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.storage import Location

# Larger files are opened by the decoder, which reads of a video only what it samples.
MAX_PREFETCH_BYTES = 8 * 2**20

PathLike = str | os.PathLike[str]


def locate(path: PathLike) -> Location:
    text = os.fspath(path)
    if text[:5].lower() == "s3://":
        from nullsift.jobs.store.s3 import S3Location  # boto3 is slow to import.

        return S3Location("s3://" + text[5:].rstrip("/"))
    return DiskLocation(os.path.abspath(os.path.expanduser(text)))


def fetch(encoded: bytes, offset: int | None, size: int | None) -> Source:
    location = locate(os.fsdecode(encoded))
    size = (location.stat().size or 0) if size is None else size
    if size > MAX_PREFETCH_BYTES:
        return partial(location.open, offset or 0, size)
    return location.read() if offset is None else location.read(offset, size)
