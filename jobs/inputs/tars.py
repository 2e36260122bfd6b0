"""The samples in a tar shard, as WebDataset and img2dataset write them."""

import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from nullsift.actors.listed import FILE, Source
from nullsift.detectors.errors import UnreadableError
from nullsift.jobs.inputs.tables import Row, entry_row, location_of, row_id_of
from nullsift.jobs.store.locations import MAX_PREFETCH_BYTES
from nullsift.jobs.store.storage import storage_error

# What is stored beside each sample.
SIDECARS = (".json", ".txt", ".cls", ".npy")


def members(shard: Mapping[str, Any]) -> Iterator[tuple[Row, Source]]:
    """Each sample's row and content, from one pass over the shard.

    A large sample is passed over, to be read by ranges. A damaged shard raises after the samples
    that it could give.
    """
    with _opened(shard) as file:
        for row in _rows(shard, file):
            if row["size"] > MAX_PREFETCH_BYTES:
                yield row, partial(location_of(shard).open, row["offset"], row["size"])
            elif len(content := file.read(row["size"])) == row["size"]:
                yield row, content


def member_rows(shard: Mapping[str, Any]) -> Iterator[Row]:
    """The rows alone. In S3 small samples pass by all the same: a request each would be slower."""
    with _opened(shard) as file:
        yield from _rows(shard, file)


@contextmanager
def _opened(shard: Mapping[str, Any]) -> Iterator[IO[bytes]]:
    location = location_of(shard)
    try:
        with location.stream() as file:
            yield file
    except tarfile.TarError as error:
        raise UnreadableError(f"truncated or damaged tar shard: {error}") from error
    except OSError as error:
        raise storage_error(location, False, error.strerror) from error


def _rows(shard: Mapping[str, Any], file: IO[bytes]) -> Iterator[Row]:
    location = location_of(shard)
    version = shard["version"] or entry_row(location.stat())["version"]
    for member in _samples(file):
        row = dict(shard) | {
            "path": str(location / member.name),
            "offset": member.offset_data,
            "size": member.size,
            "version": version,
            "role": FILE,
        }
        yield row | {"row_id": row_id_of(row, member.size, version)}


def _samples(file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """While a sample is current, the file stands at its content."""
    is_empty = True
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            if member.isfile() and not member.name.lower().endswith(SIDECARS):
                is_empty = False
                file.seek(member.offset_data)
                yield member
        # tarfile takes a cut or a broken header for the end.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no end mark")
    if is_empty:
        raise UnreadableError("a tar shard with no samples")
