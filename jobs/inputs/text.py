"""Manifests that are text: CSV, JSON Lines and plain lists, each of which may be compressed."""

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
import pyarrow.json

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
        if "\0" in line:  # As in UTF-16, or in what is not text at all.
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
        is_large = self.stop is None and (self.file.stat().size or 0) > WHOLE_FILE_BYTES
        with piece._lines() as lines:
            yield from piece._scan(lines) if is_large and not self._codec else piece._parse(lines)

    def _past_header(self) -> Self:
        return self

    def _records(self, lines: Lines) -> Iterator[Any]:
        return lines

    @abstractmethod
    def _parse(self, lines: Lines) -> Iterator[pa.Table]: ...

    def _scan(self, lines: Lines) -> Iterator[Piece]:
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
            if self._codec:
                plain = io.BufferedReader(pa.CompressedInputStream(file, self._codec))
                plain.read(self.start)
            else:
                plain = file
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
                for separator in SEPARATORS:
                    if names_files(cells := next(_reader([line], separator, False), [])):
                        own = separator if len(cells) > 1 else NO_SEPARATOR
                        headings = next(_reader(chain([line], lines), own))
                        place = {"start": lines.offset, "line": lines.number}
                        return replace(self, headings=headings, separator=own, **place)
        raise UsageError(
            f"{self.file} has no header with a column named `path`. Add one, or give a plain list "
            "of paths a name that ends in .txt."
        )

    def _records(self, lines: Lines) -> Iterator[list[str]]:
        return _reader(lines, self.separator)

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        rows = (self._cells(row, lines) for row in self._records(lines) if row != self.headings)
        for batch in _batches(filter(any, rows)):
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
    """One path a line, as `find` prints them."""

    def schema(self) -> pa.Schema:
        return pa.schema({"path": pa.string()})

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        paths = (_unquoted(line.strip()) for line in lines)
        for batch in _batches(path for path in paths if path.casefold() not in ("", "path")):
            yield pa.table([batch], schema=self.schema())


@dataclass(frozen=True)
class JsonPiece(TextPiece):
    """One object a line. The first `BATCH_ROWS` of them set the columns and their types."""

    columns: pa.Schema | None = None

    def schema(self) -> pa.Schema:
        with self._lines() as lines:
            first = next(_batches(filter(str.strip, lines)), ["{}\n"])
        if not first[0].lstrip().startswith("{") or first[0].strip() == "{":
            raise UsageError(f"{self.file} is not JSON Lines: write one object on each line")
        # Arrow would take text that looks like a date for one.
        return pa.schema(
            field.with_type(pa.string())
            if pa.types.is_timestamp(field.type) or pa.types.is_null(field.type)
            else field
            for field in self._table(first, lines).schema
        )

    def _past_header(self) -> Self:
        return self if self.columns else replace(self, columns=self.schema())

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        return (self._table(batch, lines) for batch in _batches(filter(str.strip, lines)))

    def _table(self, batch: list[str], lines: Lines) -> pa.Table:
        data = "".join(batch).encode()
        try:
            return pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self.columns),
            )
        except pa.ArrowInvalid as error:
            first = lines.number - len(batch) + 1
            raise UsageError(
                f"{self.file} is cut off or not valid JSON Lines: {error} (row 0 is line {first})"
            ) from error


def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(islice(items, BATCH_ROWS)):
        yield batch


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
