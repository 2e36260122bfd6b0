"""Holds one backbone, and turns views into raw statistics beside it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch
from cachetools import LRUCache

from nullsift.actors import rows
from nullsift.actors.summaries import EVIDENCE_SIDE, EVIDENCE_TYPE
from nullsift.detectors.backbones import Precision
from nullsift.detectors.calibration.artefact import Canary
from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.extraction import Extraction, Measured
from nullsift.detectors.media.types import Kind
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.detectors.views import Cut

CANARY_FRAMES = 2
CANARY_VALUES = 16
RECENT_WINDOWS = 512

# A row of the batch, and a run of its frames.
Piece = tuple[int, slice]
# By raw column.
Results = dict[str, Measured]


class Extractor:
    def __init__(
        self,
        statistics: Sequence[Statistic],
        spent_columns: Collection[str],
        expected: Mapping[str, Canary] | None,
        precision: Precision,
        batch_size: int | None,
    ) -> None:
        """Check this worker against the `expected` canaries; without them, record its own."""
        self.statistics = list({each.raw_column: each for each in statistics}.values())
        self.spent_columns, self.expected = list(spent_columns), expected
        self.extraction = Extraction(precision)
        self.batch_size = batch_size
        self.canaries: dict[str, np.ndarray] = {}
        self.recent: LRUCache[tuple[bytes, int, int], Results] = LRUCache(RECENT_WINDOWS)

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        pieces: dict[tuple[str, int], list[Measured]] = defaultdict(list)
        for kind in ("image", "video"):
            for row, results in self._measure_kind(batch, kind):
                for column, measured in results.items():
                    pieces[column, row].append(measured)

        status, reason = batch["status"].to_pylist(), batch["reason"].to_pylist()
        for statistic in self.statistics:
            column = statistic.raw_column
            measured_rows = [pieces[column, row] for row in range(len(batch))]
            values = [_joined([piece.values for piece in row]) for row in measured_rows]
            for row, vector in enumerate(values):
                if vector is not None and not np.isfinite(vector).all():
                    status[row], reason[row] = "error", f"{statistic.name} is not finite"
            batch = batch.append_column(column, _packed(values, statistic.dtype))
            if self.expected is None:
                name, dtype = rows.canary_column(column), statistic.dtype
                extra = [self.canaries[column] if row else None for row in measured_rows]
            else:
                name, dtype = rows.evidence_column(column), EVIDENCE_TYPE
                extra = [
                    _joined([_coarse(piece.evidence) for piece in row]) for row in measured_rows
                ]
            batch = batch.append_column(name, _packed(extra, dtype))
        yield rows.with_outcomes(batch, status, reason).drop_columns(self.spent_columns)

    def _measure_kind(self, batch: pa.Table, kind: Kind) -> Iterator[tuple[int, Results]]:
        """Each window's results, in order. Pixels that were measured lately are not run again."""
        statistics = [each for each in self.statistics if kind in each.kinds]
        if not statistics:
            return
        windows, hashes = batch["windows"].to_pylist(), batch["pixel_hash"].to_pylist()
        pieces = [
            ((hashes[row], run.start, run.stop), (row, run))
            for row in rows.readable(batch, kind)
            for run in rows.window_slices(windows[row])
        ]
        known = {key: self.recent[key] for key, _ in pieces if key in self.recent}
        if new := {key: piece for key, piece in pieces if key not in known}:
            measured = self._measure(batch, kind, statistics, list(new.values()))
            known |= zip(new, measured, strict=True)
            self.recent.update(known)
        yield from ((row, known[key]) for key, (row, _) in pieces)

    def _measure(
        self, batch: pa.Table, kind: Kind, statistics: list[Statistic], todo: list[Piece]
    ) -> Iterator[Results]:
        cuts = {needed.view.cut for each in statistics for needed in each.passes}
        if any(each.raw_column not in self.canaries for each in statistics):
            self._check_canaries(statistics, cuts)
        self.batch_size = self.batch_size or self.extraction.batch_size()
        while todo:
            # A clip's statistics compare its frames, so each window is a batch of its own.
            chunk = todo[: self.batch_size if kind == "image" else 1]
            try:
                results = self.extraction.measure(
                    statistics, {cut: _frames(batch, cut, chunk) for cut in cuts}
                )
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                self.batch_size = len(chunk) // 2
                continue
            for index in range(len(chunk)):
                yield {
                    column: measured.frame(index) if kind == "image" else measured
                    for column, measured in results.items()
                }
            del todo[: len(chunk)]

    def _check_canaries(self, statistics: list[Statistic], cuts: set[Cut]) -> None:
        pictures = [synthetic_picture(seed) for seed in range(CANARY_FRAMES)]
        pixels = {cut: [np.asarray(cut(picture)) for picture in pictures] for cut in cuts}
        results = self.extraction.measure(statistics, pixels)
        for statistic in statistics:
            column = statistic.raw_column
            self.canaries[column] = values = results[column].values.ravel()[:CANARY_VALUES]
            canary = (self.expected or {}).get(column)
            if canary and (gap := np.abs(values - canary.values).mean()) > canary.tolerance:
                raise NullsiftError(
                    f"on this worker {statistic.name} is off by {gap:.3g} on fixed test inputs, "
                    f"where {canary.tolerance:.3g} is allowed, so its p-values would not hold. Try "
                    "--precision fp32, or calibrate on the hardware and code that will score."
                )


def _frames(batch: pa.Table, cut: Cut, pieces: list[Piece]) -> list[np.ndarray]:
    return [
        frame
        for row, run in pieces
        for frame in rows.frames_of(batch, cut.column, row, cut.size)[run]
    ]


def _joined(arrays: list[np.ndarray | None]) -> np.ndarray | None:
    present = [array.ravel() for array in arrays if array is not None]
    return np.concatenate(present) if present else None


def _packed(vectors: list[np.ndarray | None], dtype: type[np.floating]) -> pa.Array:
    cells = [None if each is None else each.astype(dtype).tobytes() for each in vectors]
    return pa.array(cells, pa.binary())


def _coarse(evidence: np.ndarray | None) -> np.ndarray | None:
    """A window's evidence as one small grid."""
    if evidence is None:
        return None
    side = math.isqrt(evidence.shape[1])
    grid = torch.from_numpy(evidence.mean(axis=0)).view(1, side, side)
    return torch.nn.functional.adaptive_avg_pool2d(grid, EVIDENCE_SIDE).numpy()
