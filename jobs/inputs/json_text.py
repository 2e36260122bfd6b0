"""Manifests in JSON: one object a line, or a small one as a single array."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import pyarrow as pa
import pyarrow.json

from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.pieces import Piece
from nullsift.jobs.inputs.text import Lines, TextPiece, batches

MAX_ARRAY_CHARACTERS = 2**27


@dataclass(frozen=True)
class JsonPiece(TextPiece):
    """The first `BATCH_ROWS` objects set the columns and their types."""

    columns: pa.Schema | None = None

    def schema(self) -> pa.Schema:
        with self._lines() as lines:
            schemas = [table.schema for table in islice(self._parse(lines), 1)]
        if not schemas:
            raise UsageError(f"{self.file} is empty")
        # Arrow would take text that looks like a date for one.
        return pa.schema(
            field.with_type(pa.string())
            if pa.types.is_timestamp(field.type) or pa.types.is_null(field.type)
            else field
            for field in schemas[0]
        )

    def _past_header(self) -> Self:
        return self if self.columns else replace(self, columns=self.schema())

    def _scan(self, lines: Lines) -> Iterator[pa.Table | Piece]:
        return self._parse(lines) if _is_array(lines) else super()._scan(lines)

    def _parse(self, lines: Lines) -> Iterator[pa.Table]:
        objects: Iterator[tuple[int, str]]
        if _is_array(lines):
            unit, objects = "object", enumerate(map(json.dumps, self._array(lines)), 1)
        else:
            unit, objects = "line", ((lines.number, line) for line in lines if line.strip())
        for batch in batches(objects):
            data = "\n".join(text for _, text in batch).encode()
            try:
                yield pyarrow.json.read_json(
                    pa.BufferReader(data),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                    pyarrow.json.ParseOptions(explicit_schema=self.columns),
                )
            except pa.ArrowInvalid as error:
                cause, *row = re.split(r" in row (\d+)$", str(error))
                place = f", {unit} {batch[min(int(row[0]), len(batch) - 1)][0]}" if row else ""
                raise UsageError(
                    f"{self.file}{place} is cut off, or not an object like the others: {cause}"
                ) from error

    def _array(self, lines: Lines) -> list[object]:
        text = lines.text.read(MAX_ARRAY_CHARACTERS)
        if len(text) == MAX_ARRAY_CHARACTERS:
            raise UsageError(f"{self.file} is an array of over 128 MiB: write one object a line")
        try:
            return list(json.loads(text.removeprefix("\ufeff")))
        except json.JSONDecodeError as error:
            raise UsageError(f"{self.file} is cut off, or not valid JSON: {error}") from error


def _is_array(lines: Lines) -> bool:
    """Looks ahead, so it must come before any line is taken."""
    head = lines.text.buffer.peek()  # type: ignore[attr-defined]
    return not lines.number and head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
