"""Ranks raw statistics among the references, and gives the rows that users read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors import rows
from nullsift.actors.summaries import (
    EVIDENCE_TYPE,
    POPULATIONS,
    Windows,
    folds_of,
    is_equal,
    segments,
    unpacked,
)
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.reference import Reference, highest_of_each
from nullsift.detectors.statistics.adapted import ADAPTED
from nullsift.detectors.statistics.base import EVIDENCE_SIDE, Statistic
from nullsift.detectors.views import Cut

# Only rows that a person may come to review keep their heat map.
EVIDENCE_UP_TO_P = 0.1
LEADING = ["path", "sha256", "kind", "width", "height"]
TRAILING = [
    "format",
    "bytes",
    "provenance",
    "provenance_source",
    "perceptual_hash",
    "tar_id",
    "row_id",
]

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Threshold:
    alpha: float = 0.01
    confidence: float | None = None


class Ranker:
    """A pure function of decoded facts, raw columns and the user's columns, a batch at a time."""

    def __init__(
        self, calibration: Calibration, threshold: Threshold, with_variant: bool = False
    ) -> None:
        self.calibration, self.threshold = calibration, threshold
        self.trailing = ["variant"] * with_variant + TRAILING
        self.statistics = {each.name: each for each in calibration.statistics}
        names = [*self.statistics, *[ADAPTED] * bool(calibration.folds)]
        self.numbers = ["score", *(f"{part}_{name}" for name in names for part in ("stat", "p"))]

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        columns = {name: batch[name] for name in LEADING} | self.verdicts(batch)
        columns |= {name: batch[name] for name in self.trailing if name in batch.column_names}
        yield pa.table(columns | _carried_columns(batch, taken=list(columns)))

    def verdicts(self, batch: pa.Table) -> dict[str, pa.Array]:
        """The result columns that ranking decides, from each file's most suspicious window."""
        windows, ranked = self._rank_windows(Windows.of(batch))
        # A window without a number spoils its file. Otherwise by p-value, then by score.
        order = np.lexsort((-ranked["score"], np.nan_to_num(ranked["p_value"], nan=-1)))
        judged = highest_of_each(windows.row, -np.argsort(order))
        spoilt = np.isnan(ranked["p_value"][judged])
        status, reason = self._outcomes(
            batch, windows.row[judged], windows.row[judged[spoilt]], ranked["fault"][judged[spoilt]]
        )
        judged = judged[~spoilt]
        windows, ranked = windows[judged], {name: each[judged] for name, each in ranked.items()}

        def column(values: np.ndarray, type: pa.DataType, where: Any = slice(None)) -> pa.Array:
            return _scattered(values[where], type, windows.row[where], len(batch))

        is_clip = (windows.kind == "video") | is_equal(batch["format"], "video")[windows.row]
        is_clip |= ranked["tests"] > 1  # An animation of a few stills.
        has_map, maps, boxes = self._evidence(windows, ranked["p_value"] <= EVIDENCE_UP_TO_P)
        return {
            "status": status,
            "reason": reason,
            "p_value": column(ranked["p_value"], pa.float64()),
            "flagged": column(ranked["flagged"], pa.bool_()),
            **{name: column(ranked[name], pa.float64()) for name in self.numbers},
            "segment": column(ranked["segment"], pa.string()),
            "calibration_id": pa.repeat(self.calibration.id, len(batch)),
            "windows": column(ranked["tests"], pa.int16(), is_clip),
            "window_start": column(windows.start_seconds, pa.float64(), is_clip),
            "judged_box": column(windows.box, rows.VECTOR),
            "evidence": column(maps, rows.VECTOR, has_map),
            "evidence_box": column(boxes, rows.VECTOR, has_map),
        }

    def _rank_windows(self, windows: Windows) -> tuple[Windows, Columns]:
        """The windows that have a reference, each ranked in the longest population that it fits."""
        references = self.calibration.references
        names = [name for name in POPULATIONS if name in references]
        population = np.select([windows.fits(name) for name in names], names, "")
        windows, population = windows[population != ""], population[population != ""]
        ranked: Columns = {
            **{name: np.full(len(windows), np.nan) for name in ("p_value", *self.numbers)},
            "flagged": np.zeros(len(windows), bool),
            "fault": np.full(len(windows), None),
            "segment": segments(windows.batch, self.calibration.segment_by)[windows.row],
            # A reference counts with the highest picture of one moment. So each moment of a clip or
            # a slideshow is a test, and Bonferroni keeps the smallest p valid.
            "tests": _moments(windows),
        }
        for name in names:
            for own, reference, statistics in self._judges(
                name, windows, np.flatnonzero(population == name)
            ):
                if len(own):
                    arguments = windows[own], ranked["segment"][own], ranked["tests"][own]
                    for column, values in self._rank(
                        name, reference, statistics, *arguments
                    ).items():
                        ranked[column][own] = values
        return windows, ranked

    def _judges(
        self, population: str, windows: Windows, own: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Reference, Mapping[str, Statistic]]]:
        """Who ranks which of a population's windows. After `adapt`, an image's fold decides."""
        if population == "image" and self.calibration.folds:
            numbers = folds_of(windows.batch["sha256"].take(windows.row[own]))
            for number, fold in self.calibration.folds.items():
                yield own[numbers == number], fold.reference, self.statistics | {ADAPTED: fold.head}
            own = own[~np.isin(numbers, list(self.calibration.folds))]
        yield own, self.calibration.references[population], self.statistics

    def _rank(
        self,
        population: str,
        reference: Reference,
        statistics: Mapping[str, Statistic],
        windows: Windows,
        wanted: np.ndarray,
        tests: np.ndarray,
    ) -> Columns:
        whitenings, count = self.calibration.whitenings, len(windows)
        values, fault, faulty = {}, np.full(count, None), np.zeros(count, bool)
        for name in reference.votes:
            found = windows.summaries(statistics[name], population, whitenings)
            lacking = ~np.isfinite(found)
            fault[lacking & ~faulty] = f"{name} is not a finite number"
            faulty |= lacking
            values[name] = np.where(lacking, 0.0, found)
        scores = reference.score(values)

        p_values, flagged, labels = np.empty(count), np.empty(count, bool), np.empty(count, object)
        for group, number, members in _groups(reference, wanted, tests):
            alpha, confidence = self.threshold.alpha / number, self.threshold.confidence
            p_values[members] = np.minimum(1.0, number * reference.p_value(scores[members], group))
            flagged[members] = reference.flagged(scores[members], group, alpha, confidence)
            labels[members] = f"{population}/{group}"
        return {
            "p_value": np.where(faulty, np.nan, p_values),
            "flagged": flagged,
            "score": scores,
            "fault": fault,
            "segment": labels,
            **{f"stat_{name}": each for name, each in values.items()},
            **{f"p_{name}": reference.statistic_p_value(name, v) for name, v in values.items()},
        }

    def _outcomes(
        self, batch: pa.Table, ranked: np.ndarray, spoilt: np.ndarray, faults: np.ndarray
    ) -> tuple[pa.Array, pa.Array]:
        status, reason = (np.array(batch[name], object) for name in ("status", "reason"))
        unranked = is_equal(batch["status"], "scored")
        unranked[ranked] = False
        status[unranked] = "abstained"
        kinds = {POPULATIONS[name][0] for name in self.calibration.references}
        for kind in ("image", "video"):
            reason[unranked & is_equal(batch["kind"], kind)] = (
                "no reference for clips this short"
                if kind in kinds
                else f"no reference for {kind}s: calibrate on some, or on more"
            )
        status[spoilt], reason[spoilt] = "error", faults
        return pa.array(status, pa.string()), pa.array(reason, pa.string())

    def _evidence(
        self, windows: Windows, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which windows get a heat map, the first that a statistic offers, and where it lies."""
        batch, cells = windows.batch, EVIDENCE_SIDE**2
        found = np.zeros(len(windows), bool)
        maps, boxes = np.zeros((len(windows), cells), np.float32), windows.box.copy()
        for statistic in self.calibration.statistics:
            if (name := rows.evidence_column(statistic.raw_column)) not in batch.column_names:
                continue
            offered = np.asarray(batch[name].is_valid(), bool)[windows.row]
            own = np.flatnonzero(wanted & offered & ~found)
            stored = batch[name].take(windows.row[own])
            grids = unpacked(stored, EVIDENCE_TYPE).reshape(-1, cells)
            counts = pc.binary_length(stored).to_numpy() // (cells * grids.itemsize)
            maps[own] = grids[np.cumsum(counts) - counts + windows.number[own]]
            boxes[own] = _boxes_of_cut(statistic.passes[0].view.cut, windows[own])
            found[own] = True
        return found, maps, boxes


def _moments(windows: Windows) -> np.ndarray:
    """For each window, at how many different times the windows of its file start."""
    order = np.lexsort((windows.start_seconds, windows.row))
    row, start = windows.row[order], windows.start_seconds[order]
    is_new = (np.diff(row, prepend=-1) != 0) | (np.diff(start, prepend=-1) != 0)
    return np.bincount(row[is_new])[windows.row]


def _groups(
    reference: Reference, wanted: np.ndarray, tests: np.ndarray
) -> Iterator[tuple[str, int, np.ndarray]]:
    """The windows that share a group of references and a number of tests."""
    partition = reference.partition
    names = pa.array(list(partition.groups))
    places = pc.index_in(pa.array(wanted, pa.string()), names)
    places = places.fill_null(list(partition.groups).index(partition.leftovers)).to_numpy()
    order = np.lexsort((tests, places))
    edges = np.flatnonzero(np.diff(places[order]) | np.diff(tests[order])) + 1
    for members in np.split(order, edges):
        yield names[places[members[0]]].as_py(), int(tests[members[0]]), members


def _boxes_of_cut(cut: Cut, windows: Windows) -> np.ndarray:
    """The part of each window that a cut shows, in shares of the whole file."""
    sides = [windows.batch[side].take(windows.row).to_numpy() for side in ("width", "height")]
    corner, extent = windows.box[:, :2], windows.box[:, 2:] - windows.box[:, :2]
    sizes = np.maximum(1, np.rint(extent * np.column_stack(sides))).astype(int)
    box_at = cache(cut.box)
    inside = np.reshape([box_at(*size) for size in sizes.tolist()], (-1, 4)) / np.tile(sizes, 2)
    return np.tile(corner, 2) + inside * np.tile(extent, 2)


def _scattered(values: np.ndarray, type: pa.DataType, places: np.ndarray, length: int) -> pa.Array:
    """A column with `values` at `places`, and null elsewhere and for NaN."""
    if values.ndim == 2:
        cells = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]).cast(type)
    else:
        cells = pa.array(values, type, from_pandas=True)
    sources = np.full(length, -1)
    sources[places] = np.arange(len(places))
    return cells.take(pa.array(sources, mask=sources < 0))


def _carried_columns(batch: pa.Table, taken: list[str]) -> dict[str, pa.ChunkedArray]:
    if not (names := rows.carried_names(batch)):
        return {}
    reserved = {name.casefold() for name in (*taken, "q_value")}
    columns = {}
    for name, values in zip(names, batch[rows.CARRIED].flatten(), strict=True):
        renamed = name
        while renamed.casefold() in reserved or (renamed != name and renamed in names):
            renamed = f"input_{renamed}"
        columns[renamed] = values
    return columns
