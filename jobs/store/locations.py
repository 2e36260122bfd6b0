"""From what a user typed to a `Location`."""

import os
import re
from urllib.parse import unquote

from nullsift.detectors.errors import UsageError
from nullsift.jobs.store.disk import DiskLocation
from nullsift.jobs.store.storage import Location

# Larger files are opened by the decoder, which reads of a video only what it samples.
MAX_PREFETCH_BYTES = 8 * 2**20
# Hadoop and Spark write s3a:// and file:/name.
URL = re.compile(
    r"(?P<s3>s3[an]?://)|(?P<file>file:(//(localhost)?)?(?=/(?!/)))|\w[\w+.-]+://", re.I
)

PathLike = str | os.PathLike[str]


def locate(path: PathLike, version_id: str | None = None) -> Location:
    text = os.fspath(path)
    url = URL.match(text)
    if not url:
        return DiskLocation(os.path.abspath(os.path.expanduser(text)))
    if url["file"]:
        return locate(unquote(text[url.end() :], errors="surrogateescape"))
    if url["s3"]:
        from nullsift.jobs.store.s3 import S3Location  # boto3 is slow to import.

        return S3Location("s3://" + text[url.end() :].rstrip("/"), version_id)
    raise UsageError(f"not a path on a disk or in s3: {text}")
