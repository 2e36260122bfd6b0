"""Locations on a disk or in S3, behind one interface. A key is never turned into a URL."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Self

from nullsift.detectors.errors import MissingError, StorageError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

RANGE_BYTES = 2**20


@dataclass(frozen=True)
class Entry:
    """A file as a listing saw it. `version` changes when the content does."""

    location: "Location"
    size: int | None
    version: str


@dataclass(frozen=True)
class Location(ABC):
    text: str

    def __str__(self) -> str:
        """Printable, even where the name is not valid Unicode."""
        return os.fsencode(self.text).decode(errors="backslashreplace")

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.text.rpartition("/")[0] or "/")

    def contains(self, other: "Location") -> bool:
        return other.text.startswith(f"{self.text}/")

    @abstractmethod
    def stat(self) -> Entry:
        """Raises `MissingError` unless this is a file."""

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """Every file below, in no order."""

    @abstractmethod
    def children(self) -> list[Self]:
        """The files directly below."""

    @abstractmethod
    def read(self, offset: int = 0, size: int | None = None) -> bytes: ...

    @abstractmethod
    def stream(self) -> IO[bytes]:
        """A seekable file for reading mostly forwards, which takes one request."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Write only if there is no such file, and tell whether there was none."""

    @abstractmethod
    def delete(self) -> None: ...

    def is_file(self) -> bool:
        try:
            self.stat()
        except MissingError:
            return False
        return True

    def read_if_small(self, most_bytes: int) -> tuple[Entry, bytes | None]:
        entry = self.stat()
        return entry, self.read() if (entry.size or 0) <= most_bytes else None

    def clear(self) -> None:
        for entry in list(self.walk()):
            entry.location.delete()

    def open(self, offset: int = 0, size: int | None = None) -> IO[bytes]:
        """A seekable file, or slice of one, that transfers only what is read."""
        size = (self.stat().size or 0) if size is None else size
        return io.BufferedReader(_Ranges(self, offset, size), RANGE_BYTES)


class _Ranges(io.RawIOBase):
    def __init__(self, location: Location, offset: int, size: int) -> None:
        self.location, self.offset, self.size, self.position = location, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._take(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self.size)

    def _take(self, most: int) -> bytes:
        count = min(most, self.size - self.position)
        data = self.location.read(self.offset + self.position, count) if count > 0 else b""
        self.position += len(data)
        return data


def storage_error(location: Location, missing: bool, cause: object) -> StorageError:
    return (
        MissingError(f"{location} was not found")
        if missing
        else StorageError(f"{cause}: {location}")
    )
