"""Running a pipeline on some files. Each distinct content is decoded and measured once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.decoder import Decoder, File
from nullsift.actors.listed import CARRIED
from nullsift.jobs.engine.reading import read_files
from nullsift.jobs.engine.stages import Pipeline, Step
from nullsift.jobs.engine.stopwatch import Stopwatch

# Enough for a model that stops early on most pictures to fill its later batches.
CPU_ROWS_PER_THREAD, GPU_ROWS = 16, 512
# Files are held until so many have been looked up at once.
LOOKUP_FILES, LOOKUP_BYTES = 32, 16 * 2**20
OWN_COLUMNS = ["row_id", "path", "variant", "tar_id", CARRIED]

# From decoded batches to measured ones.
Models = Callable[[Iterable[pa.Table]], Iterator[pa.Table]]


class Memory(Protocol):
    """Measurements that outlast the batch."""

    def recall(self, hashes: Sequence[str]) -> Iterable[pa.Table]: ...

    def checkpoint(self, measured: Sequence[pa.Table]) -> None: ...


class LocalModels:
    """A pipeline's models in this process. They load on first use."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    @cached_property
    def steps(self) -> list[Step]:
        return [stage.start() for stage in self.pipeline.models]

    def __call__(self, decoded: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for batch in decoded:
            batches: Iterable[pa.Table] = [batch]
            for step in self.steps:
                batches = chain.from_iterable(map(step, batches))
            yield from (each.drop_columns(self.pipeline.recipe.pixel_columns) for each in batches)


class Measurer:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.decoder = Decoder(pipeline.recipe, pipeline.resources.decode_seconds)
        self.local_models = LocalModels(pipeline)
        self.models: Models = self.local_models
        self.stopwatch = Stopwatch()

    def __call__(self, listed: pa.Table) -> pa.Table:
        """The pipeline's row for each listed one, in order."""
        return self.ranked(with_listed(*self.measure(read_files(listed)), listed))

    def decoded(self, listed: pa.Table) -> Iterator[pa.Table]:
        """Only the first stage: each listed row with its facts and pixels, in order."""
        start = 0
        for batch in self.decoder(read_files(listed), self.batch_rows):
            yield with_own_columns(batch, listed.slice(start, len(batch)))
            start += len(batch)

    def measure(
        self, files: Iterable[File], memory: Memory | None = None
    ) -> tuple[pa.Table, pa.Table]:
        """A row for each distinct content, and a row for each file that names its content."""
        measured: list[pa.Table] = []
        named: list[tuple[str, str, str]] = []

        def unknown_files() -> Iterator[File]:
            seen: set[str] = set()
            for group in self.stopwatch.over("fetch", _grouped(files)):
                by_content = {file.content_id: file for file in group}
                named.extend((f.content_id, f.row["row_id"], f.row["path"]) for f in group)
                fresh = {key: file for key, file in by_content.items() if key not in seen}
                seen.update(fresh)
                if memory and (hashes := [file.sha256 for file in fresh.values() if file.sha256]):
                    for recalled in self.stopwatch.over("recall", memory.recall(hashes)):
                        measured.append(recalled)
                        for key in recalled["content_id"].to_pylist():
                            del fresh[key]
                yield from fresh.values()

        decoded = self.stopwatch.over("decode", self.decoder(unknown_files(), self.batch_rows))
        for batch in self.stopwatch.over("model", self.models(decoded)):
            measured.append(batch)
            if memory:
                memory.checkpoint(measured)
        columns = [pa.array(column, pa.string()) for column in zip(*named, strict=True)]
        return (
            pa.concat_tables(measured, promote_options="default").combine_chunks(),
            pa.table(columns, ["content_id", "row_id", "path"]),
        )

    def ranked(self, measured: pa.Table) -> pa.Table:
        with self.stopwatch.timing("rank"):
            return pa.concat_tables(self._ranker(measured)) if self._ranker else measured

    @property
    def batch_rows(self) -> int:
        is_local = self.models is self.local_models
        usual = CPU_ROWS_PER_THREAD * self.decoder.width if is_local else GPU_ROWS
        return max(usual, self.pipeline.resources.batch_size or 0)

    @cached_property
    def _ranker(self) -> Step | None:
        return self.pipeline.ranking() if self.pipeline.ranking else None


def with_listed(measured: pa.Table, files: pa.Table, listed: pa.Table) -> pa.Table:
    """Each listed row with its content's measurements. `files` has a row for each, in order."""
    places = pc.index_in(files["content_id"], measured["content_id"].combine_chunks())
    return with_own_columns(measured.take(places), listed)


def with_own_columns(measured: pa.Table, listed: pa.Table) -> pa.Table:
    """A row without an id matches no input, so the next run tries a passing failure again."""
    own = {name: listed[name] for name in OWN_COLUMNS if name in listed.column_names}
    own["row_id"] = pc.if_else(measured["final"], own["row_id"], None)
    return pa.table(own | dict(zip(measured.column_names, measured.columns, strict=True)))


def _grouped(files: Iterable[File]) -> Iterator[list[File]]:
    group: list[File] = []
    size = 0
    for file in files:
        group.append(file)
        size += len(file.content) if isinstance(file.content, bytes) else 0
        if len(group) == LOOKUP_FILES or size > LOOKUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
