"""Files on a local or mounted disk."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from nullsift.detectors.errors import MissingError
from nullsift.jobs.store.storage import Entry, Location, storage_error


class DiskLocation(Location):
    def stat(self) -> Entry:
        return self.entry(self.status())

    def status(self) -> os.stat_result:
        with self._errors():
            return os.stat(self.text)

    def entry(self, status: os.stat_result) -> Entry:
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device might never end.
            raise MissingError(f"{self} is not a regular file")
        return Entry(self, status.st_size, str(status.st_mtime_ns))

    def walk(self, ancestors: frozenset[str] = frozenset()) -> Iterator[Entry]:
        real = os.path.realpath(self.text)
        if real in ancestors or not os.path.isdir(real):  # Links are followed, but not in circles.
            return
        with self._errors(), os.scandir(self.text) as entries:
            for entry in entries:
                child = type(self)(entry.path)
                if entry.is_dir():
                    yield from child.walk(ancestors | {real})
                    continue
                try:
                    yield child.stat()
                except MissingError:
                    yield Entry(child, None, "missing")

    def scan(self) -> Iterator[Self]:
        """The files and folders directly below, without asking about any."""
        with self._errors(), os.scandir(self.text) as entries:
            yield from (type(self)(entry.path) for entry in entries)

    def children(self) -> list[Self]:
        _, _, names = next(os.walk(self.text), ("", [], []))
        return [self / name for name in sorted(names)]

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        with self._errors(), open(self.text, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def stream(self) -> IO[bytes]:
        with self._errors():
            return open(self.text, "rb")

    def write(self, data: bytes) -> None:
        with self._draft(data) as draft:
            draft.replace(self.text)

    def create(self, data: bytes) -> bool:
        with self._errors():
            os.makedirs(self.parent.text, exist_ok=True)
            with suppress(FileExistsError), open(self.text, "xb") as file:
                file.write(data)
                return True
        return False

    def delete(self) -> None:
        with self._errors():
            Path(self.text).unlink(missing_ok=True)

    def clear(self) -> None:
        super().clear()
        for folder, _, _ in os.walk(self.text, topdown=False):
            os.rmdir(folder)

    @contextmanager
    def _draft(self, data: bytes) -> Iterator[Path]:
        draft = Path(self.parent.text, f"_draft-{uuid.uuid4().hex}")  # Parquet readers skip it.
        with self._errors():
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError | ValueError)
            raise storage_error(self, missing, getattr(error, "strerror", error)) from error
