"""From measured values to one number per window and statistic, in every job alike."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors import rows
from nullsift.detectors.calibration.adaptation import FOLDS
from nullsift.detectors.calibration.segments import POOLED
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import KEY_DIGITS
from nullsift.detectors.media.appearance import SCHEMES
from nullsift.detectors.media.types import Kind
from nullsift.detectors.media.windows import SHORT_WINDOW_FRAMES, WINDOW_FRAMES
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.column import Column

# Each has a reference of its own: its kind and the frames that it takes, longest first.
POPULATIONS: dict[str, tuple[Kind, int]] = {
    "image": ("image", 1),
    "video": ("video", WINDOW_FRAMES),
    "video-1s": ("video", SHORT_WINDOW_FRAMES),
}
NO_SEGMENTS = "none"
# A window's heat map is a square grid, stored as binary like its measured values.
EVIDENCE_TYPE = np.float16
# Any other comma is a decimal mark. This one might be either, so the cell counts as no number.
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Windows:
    """Windows of a batch's readable rows. Each array has an entry for each window."""

    batch: pa.Table
    row: np.ndarray
    # Its place among its file's windows, and among its file's frames.
    number: np.ndarray
    first_frame: np.ndarray
    frames: np.ndarray
    file_frames: np.ndarray
    kind: np.ndarray
    start_seconds: np.ndarray
    box: np.ndarray

    @classmethod
    def of(cls, batch: pa.Table) -> Self:
        readable = np.flatnonzero(is_equal(batch["status"], "scored"))
        lists = batch["windows"].combine_chunks().take(readable)
        windows, file = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        frames = windows.field("frames").to_numpy().astype(int)
        first_window, frames_before = np.searchsorted(file, file), np.cumsum(frames) - frames
        return cls(
            batch,
            readable[file],
            np.arange(len(file)) - first_window,
            frames_before - frames_before[first_window],
            frames,
            np.bincount(file, frames).astype(int)[file],
            np.where(is_equal(batch["kind"], "image"), "image", "video")[readable[file]],
            windows.field("start").to_numpy(),
            windows.field("box").flatten().to_numpy().reshape(-1, 4),
        )

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        _, *arrays = vars(self).values()
        return type(self)(self.batch, *(each[chosen] for each in arrays))

    def fits(self, population: str) -> np.ndarray:
        """Which are of its kind, and long enough."""
        kind, frames = POPULATIONS[population]
        return (self.kind == kind) & (self.frames >= frames)

    def series(self, statistic: Statistic, frames: int) -> np.ndarray:
        """The measured values of each window's first frames, as (windows, frames, width)."""
        files, first, file = np.unique(self.row, return_index=True, return_inverse=True)
        sizes = self.file_frames[first]
        values = unpacked(self.batch[statistic.raw_column].take(files), statistic.dtype)
        starts = (np.cumsum(sizes) - sizes)[file] + self.first_frame
        return widened(values.reshape(sizes.sum(), -1)[starts[:, None] + np.arange(frames)])

    def summaries(
        self, statistic: Statistic, population: str, whitenings: Mapping[str, Whitening]
    ) -> np.ndarray:
        if isinstance(statistic, Column):
            return column_numbers(self.batch, statistic.column)[self.row]
        series = self.series(statistic, POPULATIONS[population][1])
        return statistic.summarise_all(series, whitenings.get(statistic.name))


def unpacked(cells: pa.Array | pa.ChunkedArray, dtype: type[np.floating]) -> np.ndarray:
    """The numbers in binary cells, end to end. A null cell has none."""
    cells = cells.drop_null().cast(pa.large_binary())
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not len(cells):
        return np.empty(0, dtype)
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return np.frombuffer(data[start:stop], dtype)


def widened(values: np.ndarray) -> np.ndarray:
    """Half precision is for storing: sums in it would overflow."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def is_equal(column: pa.ChunkedArray, value: str) -> np.ndarray:
    return np.asarray(pc.equal(column, value).fill_null(False), bool)


def folds_of(digests: pa.ChunkedArray) -> np.ndarray:
    """Content keys modulo `FOLDS`, which the key's last hex digit decides."""
    last_digits = pc.utf8_slice_codeunits(digests, KEY_DIGITS - 1, KEY_DIGITS)
    return pc.index_in(last_digits, pa.array("0123456789abcdef")).to_numpy() % FOLDS


def segment_column(segment_by: str) -> str | None:
    """The manifest column that `segment_by` names, if it names one."""
    return None if segment_by in (*SCHEMES, NO_SEGMENTS) else segment_by


def segments(batch: pa.Table, segment_by: str) -> np.ndarray:
    if segment_by in SCHEMES:
        column = pc.struct_field(batch["appearance"], segment_by)
    else:
        column = _carried(batch, segment_column(segment_by))
    values, places = _distinct(column, segment_by)
    names = [("" if value is None else str(value)).strip().casefold() or POOLED for value in values]
    return np.array(names, object)[places]


def column_numbers(batch: pa.Table, name: str) -> np.ndarray:
    """A manifest column as floats, with NaN where a cell holds no finite number."""
    values, places = _distinct(_carried(batch, name), name)
    return np.array([_number(value) for value in values], float)[places]


def _carried(batch: pa.Table, name: str | None) -> pa.ChunkedArray:
    if name not in rows.carried_names(batch):
        return pa.chunked_array([pa.nulls(len(batch), pa.string())])
    return pc.struct_field(batch[rows.CARRIED], [name])


def _distinct(column: pa.ChunkedArray, name: str) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each cell's place among them."""
    if pa.types.is_nested(column.type):
        raise UsageError(f"the column {name!r} holds lists or records, not single values")
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    values = pc.unique(column)
    return values.to_pylist(), pc.index_in(column, values).to_numpy()


def _number(value: Any) -> float:
    if isinstance(value, str) and not THOUSANDS.fullmatch(value):
        value = value.replace(",", ".")
    try:
        number = float(value)
    except (TypeError, ValueError):
        return math.nan
    return number if math.isfinite(number) else math.nan
