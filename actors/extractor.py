"""Holds one backbone, and turns views into raw statistics beside it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa
import torch
from cachetools import LRUCache

from nullsift.actors import rows
from nullsift.actors.outcomes import OUT_OF_MEMORY
from nullsift.actors.summaries import EVIDENCE_TYPE
from nullsift.detectors.backbones import Precision
from nullsift.detectors.calibration.canary import Guard, Recorder, Sample
from nullsift.detectors.media.types import Kind
from nullsift.detectors.passes import Measured, PassRunner
from nullsift.detectors.statistics.base import EVIDENCE_SIDE, Statistic
from nullsift.detectors.views import Cut

RECENT_WINDOWS = 512
NO_ROOM = f"{OUT_OF_MEMORY}: the GPU has no room for this file"

# A window's frames under each cut.
Pixels = Mapping[Cut, Sequence[np.ndarray]]
# By raw column.
Record = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Result:
    """One window's measurements by raw column, and what the guard kept when they were made."""

    measured: Mapping[str, Measured]
    record: Record


class Extractor:
    def __init__(
        self,
        statistics: Sequence[Statistic],
        guard: Guard | None,
        precision: Precision,
        batch_size: int | None,
    ) -> None:
        self.statistics = list({each.raw_column: each for each in statistics}.values())
        self.guard = guard
        self.runner = PassRunner(precision)
        self.batch_size = batch_size
        # By kind and generation of the runner. An entry means that the guard let it pass.
        self.records: dict[tuple[Kind, int], Record] = {}
        self.recent: LRUCache[tuple[bytes, int, int], Result] = LRUCache(RECENT_WINDOWS)

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        results: dict[int, list[Result]] = defaultdict(list)
        starved = set()
        for kind in ("image", "video"):
            for row, result in self._measure_kind(batch, kind):
                if result:
                    results[row].append(result)
                else:
                    starved.add(row)

        status, reason = batch["status"].to_pylist(), batch["reason"].to_pylist()
        # Either may be the machine's fault, so the next run tries these files again.
        failed = set(starved)
        for row in starved:
            status[row], reason[row], results[row] = "error", NO_ROOM, []
        for statistic in self.statistics:
            column, dtype = statistic.raw_column, statistic.dtype
            own = [[r for r in results[row] if column in r.measured] for row in range(len(batch))]
            values = [[each.measured[column].values for each in row] for row in own]
            maps = [[_coarse(each.measured[column].evidence) for each in row] for row in own]
            for row, windows in enumerate(values):
                if not all(np.isfinite(each).all() for each in windows):
                    status[row], reason[row] = "error", f"{statistic.name} is not finite"
                    failed.add(row)
            batch = batch.append_column(column, _packed(values, dtype))
            batch = batch.append_column(rows.evidence_column(column), _packed(maps, EVIDENCE_TYPE))
            if isinstance(self.guard, Recorder):
                records = _packed(list(_new_records(own, column)), dtype)
                batch = batch.append_column(rows.canary_column(column), records)
        yield _to_try_again(rows.with_outcomes(batch, status, reason), failed)

    def _measure_kind(self, batch: pa.Table, kind: Kind) -> Iterator[tuple[int, Result | None]]:
        """Each window's result, in order. Pixels that were measured lately are not run again."""
        if not (cuts := self._cuts(kind)):
            return
        windows, hashes = batch["windows"].to_pylist(), batch["pixel_hash"].to_pylist()
        pieces = [
            ((hashes[row], run.start, run.stop), row, run)
            for row in rows.readable(batch, kind)
            for run in rows.window_slices(windows[row])
        ]
        known = {key: self.recent[key] for key, _, _ in pieces if key in self.recent}
        new = {
            key: {cut: list(rows.frames_of(batch, cut.column, row, cut.size)[run]) for cut in cuts}
            for key, row, run in pieces
            if key not in known
        }
        for key, result in zip(new, self._guarded(kind, list(new.values())), strict=True):
            if result:
                known[key] = self.recent[key] = result
        yield from ((row, known.get(key)) for key, row, _ in pieces)

    def _guarded(self, kind: Kind, todo: list[Pixels]) -> Iterator[Result | None]:
        """`None` stands for a window that the device has no room for."""
        while todo:
            try:
                record = self._pass_guard(kind)
                measured = self._measure_some(kind, todo)
            except torch.OutOfMemoryError:
                yield None
                del todo[0]
            else:
                yield from (Result(each, record) for each in measured)
                del todo[: len(measured)]

    def _pass_guard(self, kind: Kind) -> Record:
        # The guard's own frames may be the ones that move a network to its compiled path.
        while (key := (kind, self.runner.generation)) not in self.records:
            measure = cache(partial(self._measure_sample, kind))
            self.records[key] = self.guard(self._of_kind(kind), kind, measure) if self.guard else {}
        return self.records[key]

    def _measure_sample(self, kind: Kind, sample: Sample) -> Record:
        frames = sample.frames()
        windows = [[frame] for frame in frames] if kind == "image" else [frames]
        todo: list[Pixels] = [
            {cut: [np.asarray(cut(frame)) for frame in window] for cut in self._cuts(kind)}
            for window in windows
        ]
        found: list[Mapping[str, Measured]] = []
        while len(found) < len(todo):
            found += self._measure_some(kind, todo[len(found) :], gates_open=True)
        joined = {name: np.concatenate([each[name].values for each in found]) for name in found[0]}
        return {name: values.reshape(len(values), -1) for name, values in joined.items()}

    def _measure_some(
        self, kind: Kind, todo: list[Pixels], gates_open: bool = False
    ) -> list[Mapping[str, Measured]]:
        """The first windows: as many as the device has room for, and at least one."""
        self.batch_size = self.batch_size or self.runner.batch_size()
        while True:
            # A clip's statistics compare its frames, so each window is a batch of its own.
            chunk = todo[: self.batch_size if kind == "image" else 1]
            pixels = {cut: [frame for each in chunk for frame in each[cut]] for cut in chunk[0]}
            try:
                measured = self.runner.measure(self._of_kind(kind), pixels, gates_open=gates_open)
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                self.batch_size = len(chunk) // 2
                continue
            if kind == "video":
                return [measured]
            return [
                {column: each.frame(index) for column, each in measured.items()}
                for index in range(len(chunk))
            ]

    def _of_kind(self, kind: Kind) -> list[Statistic]:
        return [each for each in self.statistics if kind in each.kinds]

    def _cuts(self, kind: Kind) -> set[Cut]:
        return {needed.view.cut for each in self._of_kind(kind) for needed in each.passes}


def _to_try_again(batch: pa.Table, failed: set[int]) -> pa.Table:
    final = [each and row not in failed for row, each in enumerate(batch["final"].to_pylist())]
    return batch.set_column(batch.column_names.index("final"), "final", pa.array(final, pa.bool_()))


def _new_records(results: list[list[Result]], column: str) -> Iterator[list[np.ndarray]]:
    """For each row, its record unless an earlier row of the batch carries it. They are large."""
    seen: set[int] = set()
    for row in results:
        fresh = [each.record for each in row if id(each.record) not in seen][:1]
        seen.update(map(id, fresh))
        yield [record[column] for record in fresh]


def _packed(cells: Sequence[Sequence[np.ndarray | None]], dtype: type[np.floating]) -> pa.Array:
    """Each row's arrays end to end, or null where it has none."""
    joined = (
        b"".join(each.astype(dtype).tobytes() for each in cell if each is not None)
        for cell in cells
    )
    return pa.array([cell or None for cell in joined], pa.binary())


def _coarse(evidence: np.ndarray | None) -> np.ndarray | None:
    """A window's evidence as one small grid."""
    if evidence is None:
        return None
    side = math.isqrt(evidence.shape[1])
    grid = torch.from_numpy(evidence.mean(axis=0)).view(1, side, side)
    return torch.nn.functional.adaptive_avg_pool2d(grid, EVIDENCE_SIDE).numpy()
