"""Decodes fetched files in sandboxes, and emits their facts and uint8 views."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from queue import SimpleQueue
from typing import TypeVar

import pyarrow as pa

from nullsift.actors.examination import Recipe, examine
from nullsift.actors.listed import Source
from nullsift.actors.outcomes import Row, failure
from nullsift.actors.rows import DECODED
from nullsift.actors.sandbox import Sandbox
from nullsift.detectors.errors import StorageError, UnreadableError

MAX_SANDBOXES = 4
FILES_AHEAD_PER_SANDBOX = 4
# Clips are far larger than images, so a batch also ends at this many bytes for each row asked for.
BATCH_BYTES_PER_ROW = 2**19
# The column by which both halves of a pair get the same augmentation.
SOURCE_HASH = "source_sha256"

Item = TypeVar("Item")


@dataclass(frozen=True)
class File:
    """A listed row, with what fetching it gave."""

    row: Row
    content: Source | StorageError
    sha256: str | None = None
    seed: str | None = None

    @property
    def content_id(self) -> str:
        """Equal for files that decode to the same row."""
        if self.sha256 is None:
            return repr(failure(self.content))  # type: ignore[arg-type]
        variant = self.row["variant"]
        return f"{self.sha256} {variant} {self.seed}" if variant else self.sha256


class Decoder:
    """Works ahead of its consumer, so that decoding overlaps a model in the same process."""

    def __init__(self, recipe: Recipe, time_limit_seconds: int) -> None:
        self.recipe, self.time_limit_seconds = recipe, time_limit_seconds
        own_cpus = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
        self.width = min(own_cpus, MAX_SANDBOXES)
        self.threads = ThreadPoolExecutor(self.width)
        self.schema = pa.schema(
            [*DECODED, *((name, pa.large_binary()) for name in recipe.pixel_columns)]
        )

    def __call__(self, files: Iterable[File], batch_rows: int) -> Iterator[pa.Table]:
        """A row for each file, in order."""
        decoding = (self.threads.submit(self._decode, self._idle, file) for file in files)
        rows: list[Row] = []
        held_bytes, pixel_columns = 0, self.recipe.pixel_columns
        for decoded in ahead(decoding, FILES_AHEAD_PER_SANDBOX * self.width):
            rows.append(decoded.result())
            held_bytes += sum(len(rows[-1].get(name, b"")) for name in pixel_columns)
            if len(rows) == batch_rows or held_bytes > batch_rows * BATCH_BYTES_PER_ROW:
                yield pa.Table.from_pylist(rows, self.schema)
                rows, held_bytes = [], 0
        if rows:
            yield pa.Table.from_pylist(rows, self.schema)

    @cached_property
    def _idle(self) -> SimpleQueue[Sandbox]:
        idle: SimpleQueue[Sandbox] = SimpleQueue()
        for _ in range(self.width):
            idle.put(Sandbox(self.time_limit_seconds))
        return idle

    def _decode(self, idle: SimpleQueue[Sandbox], file: File) -> Row:
        identity = {"content_id": file.content_id, "sha256": file.sha256}
        if isinstance(file.content, StorageError):
            return identity | failure(file.content).as_row()
        arguments = file.content, self.recipe, file.row["variant"], file.seed or file.sha256
        sandbox = idle.get()
        try:
            return identity | sandbox.run(partial(examine, *arguments))
        except UnreadableError as error:
            return identity | failure(error).as_row()
        finally:
            idle.put(sandbox)


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The same items, each drawn `count` places before it is given."""
    drawn: deque[Item] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > count:
            yield drawn.popleft()
    yield from drawn
