"""Manifests that are text: reading them by stretches, and CSV and plain lists."""

import csv
import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any, Self

import pyarrow as pa

from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.pieces import Piece, names_files
from nullsift.jobs.inputs.tables import BATCH_ROWS, SHARD_ROWS

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
SEPARATORS = ",;\t|"
# With one column there is no separator, and a comma belongs to the file's name.
NO_SEPARATOR = "\x1f"
MAX_TITLE_LINES = 50
MAX_LINE_CHARACTERS = 2**24
WHOLE_FILE_BYTES = 2**22
STRETCHES_PER_SCAN = 8


class Lines:
    """An iterator that knows how many bytes and lines of its file have been taken."""

    def __init__(self, text: io.TextIOWrapper, offset: int, number: int, stop: int | None) -> None:
        self.text, self.offset, self.number, self.stop = text, offset, number, stop
        self.last = ""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = "" if self.offset == self.stop else self.text.readline(MAX_LINE_CHARACTERS)
        if not line:
            raise StopIteration
        if not self.number and "\0" in line:  # As in UTF-16, or in what is not text at all.
            raise UnicodeError
        if len(line) == MAX_LINE_CHARACTERS:
            raise csv.Error(f"line {self.number + 1} is longer than 16 million characters")
        self.offset += len(line.encode())
        self.number += 1
        self.last = line
        return line.removeprefix("\ufeff")


@dataclass(frozen=True)
class TextPiece(Piece):
    """The records from byte `start`, before which lie `line` lines, to byte `stop`.

    Only a pass from a record's start can tell a line break from one inside quotes. So a large file
    is scanned, which is quick, and the stretches found are parsed side by side.
    """

    start: int = 0
    line: int = 0
    stop: int | None = None

    def read(self) -> Iterator[pa.Table | Piece]:
        piece = self._past_header()
        is_whole = self.stop is None and not self._codec
        is_large = is_whole and (self.file.stat().size or 0) > WHOLE_FILE_BYTES
        with piece._lines() as lines:
            yield from piece._scan(lines) if is_large else piece._parse(lines)

    def _past_header(self) -> "TextPiece":
        return self

    def _records(self, lines: Lines) -> Iterator[Any]:
        return lines

    @abstractmethod
    def _parse(self, lines: Lines) -> Iterator[pa.Table]: ...

    def _scan(self, lines: Lines) -> Iterator[pa.Table | Piece]:
        records = self._records(lines)
        for _ in range(STRETCHES_PER_SCAN if self.line > SHARD_ROWS else 2):  # Quick to begin.
            start, line = lines.offset, lines.number
            if not sum(1 for _ in islice(records, SHARD_ROWS)):
                return
            yield replace(self, start=start, line=line, stop=lines.offset)
        yield replace(self, start=lines.offset, line=lines.number)

    @property
    def _codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.file.name).suffix.lower())

    @contextmanager
    def _lines(self) -> Iterator[Lines]:
        with self.file.stream() as file:
            plain = file
            if self._codec:
                plain = io.BufferedReader(pa.CompressedInputStream(file, self._codec))
                plain.read(self.start)
            else:
                plain.seek(self.start)
            with io.TextIOWrapper(plain, "utf-8", newline="") as text:
                lines = Lines(text, self.start, self.line, self.stop)
                try:
                    yield lines
                except csv.Error as error:
                    raise csv.Error(f"line {lines.number}: {error}") from error


@dataclass(frozen=True)
class CsvPiece(TextPiece):
    """Every cell stays text, so that an id such as 007 comes back as it was."""

    headings: Sequence[str] = ()
    separator: str = ","

    def schema(self) -> pa.Schema:
        return pa.schema((name, pa.string()) for name in self._past_header().headings)

    def _past_header(self) -> Self:
        if self.headings:
            return self
        with self._lines() as lines:
            for line in islice(lines, MAX_TITLE_LINES):
                if separator := _header_separator(line):
                    headings = next(_reader(chain([line], lines), separator))
                    rest = replace(self, start=lines.offset, line=lines.number)
                    return replace(rest, headings=headings, separator=separator)
        raise UsageError(
            f"{self.file} has no header with a column named `path`. Add one, or give a plain list "
            "of paths a name that ends in .txt."
        )

    def _records(self, lines: Lines) -> Iterator[list[str]]:
        return _reader(lines, self.separator)

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        rows = (self._cells(row, lines) for row in self._records(lines) if row != self.headings)
        for batch in batches(filter(any, rows)):
            columns = [pa.array(column, pa.string()) for column in zip(*batch, strict=True)]
            yield pa.table(columns, list(self.headings))

    def _cells(self, row: list[str], lines: Lines) -> list[str | None]:
        cells, width = [cell.strip() or None for cell in row], len(self.headings)
        if len(cells) == width:
            return cells
        if any(cells[width:]):
            raise UsageError(
                f"{self.file}, line {lines.number}: more cells than the header has. Put quotes "
                f"around values that contain {self.separator!r}."
            )
        if len(cells) < width and any(cells) and not lines.last.endswith(("\n", "\r")):
            raise UsageError(
                f"{self.file} seems cut off: it ends in the middle of line {lines.number}. If it "
                "is whole, end it with a line break."
            )
        return [*cells, *[None] * width][:width]


@dataclass(frozen=True)
class ListPiece(TextPiece):
    """One path a line, as `find` prints them. With a header, it is a CSV by another name."""

    def schema(self) -> pa.Schema:
        piece = self._past_header()
        return pa.schema({"path": pa.string()}) if piece is self else piece.schema()

    def _past_header(self) -> TextPiece:
        if not self.start:
            with self._lines() as lines:
                if _header_separator(next(lines, "")):
                    return CsvPiece(self.file)._past_header()
        return self

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        for batch in batches(filter(None, (_unquoted(line.strip()) for line in lines))):
            yield pa.table({"path": batch})


def _header_separator(line: str) -> str | None:
    """None unless the line is a header."""
    for separator in SEPARATORS:
        if names_files(cells := next(_reader([line], separator, strict=False), [])):
            return separator if len(cells) > 1 else NO_SEPARATOR
    return None


def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(islice(items, BATCH_ROWS)):
        yield batch


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
