"""Builds a calibration from committed parts. Embeddings stay with the tasks that read the parts."""

import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from nullsift.actors import rows
from nullsift.actors.summaries import POPULATIONS, Windows, segments
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.aggregation import Rule
from nullsift.detectors.calibration.canary import sample_frames
from nullsift.detectors.calibration.reference import Reference, Vote
from nullsift.detectors.calibration.segments import MIN_REFERENCES
from nullsift.detectors.calibration.whitening import Moments, Whitening
from nullsift.detectors.identity import content_keys
from nullsift.detectors.media.types import Kind
from nullsift.detectors.statistics.base import Statistic

FOLDS = 5
# In place of a fold, for a file that only ranks.
HELD_OUT = -1
MIN_FITTING_FILES = 20

Whitenings = Mapping[str, Whitening]


@dataclass(frozen=True)
class Split:
    """Files with a content key under their kind's cutoff shape the score; the rest rank it."""

    cutoffs: Mapping[Kind, int]
    # Images with a key up to this keep their features, which bounds the calibration's size.
    last_with_features: int

    def folds(self, kind: Kind, keys: np.ndarray) -> np.ndarray:
        return np.where(keys < self.cutoffs.get(kind, 0), keys % FOLDS, HELD_OUT)


@dataclass(frozen=True)
class PartSummary:
    # By population: `row_id`, `window`, `key`, `segment`, statistics and features.
    files: Mapping[str, pd.DataFrame]
    # How often workers left each record of the canary, by "KIND/RAW_COLUMN" and type.
    records: Counter[tuple[str, type[np.floating], bytes]]


def file_keys(part: pa.Table) -> np.ndarray:
    """0 for a file that could not be fetched."""
    return content_keys(part["sha256"].fill_null("0").to_pylist())


def part_moments(
    part: pa.Table, statistics: Sequence[Statistic], split: Split
) -> dict[tuple[str, int], Moments]:
    """The moments of each whitened statistic in each fold."""
    windows = Windows.of(part)
    keys = file_keys(part)[windows.row]
    samples = defaultdict(list)
    for each in (each for each in statistics if each.whitened):
        for kind, frames in POPULATIONS.values():
            folds = split.folds(kind, keys)
            own = (windows.kind == kind) & (windows.frames == frames) & (folds != HELD_OUT)
            if kind in each.kinds and own.any():
                for fold, series in zip(folds[own], windows[own].series(each, frames), strict=True):
                    samples[each.name, int(fold)].append(each.whitening_rows(series))
    return {key: Moments.of(np.concatenate(sample)) for key, sample in samples.items()}


def part_summary(
    part: pa.Table,
    statistics: Sequence[Statistic],
    split: Split,
    whitenings: Mapping[int, Whitenings],
    segment_by: str,
) -> PartSummary:
    """Each file's statistics, under a whitening that the file had no part in."""
    windows, keys = Windows.of(part), file_keys(part)
    # A slideshow stands for one image: its first moment.
    first = np.arange(len(windows)) - windows.number
    windows = windows[windows.start_seconds == windows.start_seconds[first]]
    row_ids, classes = np.array(part["row_id"], object), segments(part, segment_by)
    measured = [each for each in statistics if each.passes]
    # A store may still hold a kind for which it no longer keeps up with the input.
    kinds = {kind for each in statistics for kind in each.kinds} & set(split.cutoffs)
    files = {}
    for population, (kind, _) in POPULATIONS.items():
        if kind not in kinds or not len(own := windows[windows.fits(population)]):
            continue
        columns = {
            "row_id": row_ids[own.row],
            "window": own.number,
            "key": keys[own.row],
            "segment": classes[own.row],
        }
        folds = split.folds(kind, keys[own.row])
        for each in (each for each in measured if kind in each.kinds):
            columns[f"stat_{each.name}"] = values = np.empty(len(own))
            for fold in np.unique(folds):
                chosen = folds == fold
                values[chosen] = own[chosen].summaries(each, population, whitenings[fold])
            if each.has_features and kind == "image":
                cells = [row.tobytes() for row in own.series(each, 1).astype(each.dtype)]
                is_kept = keys[own.row] <= split.last_with_features
                columns[each.raw_column] = np.where(
                    is_kept, np.array(cells, object), np.array(None)
                )
        files[population] = pd.DataFrame(columns)

    records = Counter(
        (f"{row['kind']}/{column}", dtype, row[rows.canary_column(column)])
        for column, dtype in {each.raw_column: each.dtype for each in measured}.items()
        for row in part.select(["kind", rows.canary_column(column)]).drop_null().to_pylist()
    )
    return PartSummary(files, records)


class Reducer:
    """Parts arrive under their names, so a task that ran twice still counts once."""

    def __init__(self) -> None:
        self.moments: dict[tuple[str, int], Moments] = {}
        self.merged_parts: set[str] = set()
        self.summaries: dict[str, dict[str, PartSummary]] = defaultdict(dict)

    def add_moments(self, part_name: str, moments: Mapping[tuple[str, int], Moments]) -> None:
        if part_name not in self.merged_parts:
            self.merged_parts.add(part_name)
            for key, more in moments.items():
                self.moments[key] = self.moments[key] + more if key in self.moments else more

    def whitenings(self) -> dict[int, Whitenings]:
        """For each fold, whitenings fitted without it; for `HELD_OUT`, fitted on all folds."""

        def fit(name: str, without: int) -> Whitening:
            shares = [
                each
                for (own, fold), each in self.moments.items()
                if own == name and fold != without
            ]
            whitening = Whitening.fit(reduce(operator.add, shares))
            return Whitening(whitening.mean, whitening.matrix.astype(np.float32))

        names = sorted({name for name, _ in self.moments})
        return {
            fold: {name: fit(name, fold) for name in names} for fold in (*range(FOLDS), HELD_OUT)
        }

    def add_summary(self, store: str, part_name: str, summary: PartSummary) -> None:
        self.summaries[store][part_name] = summary

    def records(self) -> dict[str, list[np.ndarray]]:
        """The distinct values that workers measured on the canary's samples, commonest first."""
        counts = (part.records for store in self.summaries.values() for part in store.values())
        total: Counter[tuple[str, type[np.floating], bytes]] = sum(counts, Counter())
        records = defaultdict(list)
        for name, dtype, cell in sorted(total, key=lambda each: (-total[each], each[2])):
            frames = sample_frames("image" if name.startswith("image/") else "video")
            records[name].append(np.frombuffer(cell, dtype).reshape(frames, -1))
        return records

    def references(
        self,
        votes: Mapping[Kind, Mapping[str, Vote]],
        rule: Rule,
        split: Split,
        columns: pd.DataFrame | None,
        excluded: np.ndarray,
    ) -> tuple[dict[str, Reference], bytes]:
        """The references, and the content of `real_files.parquet`.

        `columns` are the manifest's values, by `row_id`. `excluded` are content keys.
        """
        references, kept = {}, []
        for population, (kind, _) in POPULATIONS.items():
            if kind not in split.cutoffs or (files := self._files(population, columns)) is None:
                continue
            files = _usable(files[~files["key"].isin(excluded)], list(votes[kind]))
            is_fitting = files["key"] < split.cutoffs[kind]
            files = files.assign(
                population=population, side=np.where(is_fitting, "fitting", "reference")
            )
            fitting, held_out = (files["key"][side].nunique() for side in (is_fitting, ~is_fitting))
            if fitting >= MIN_FITTING_FILES and held_out >= MIN_REFERENCES:
                references[population] = real_files.fit_reference(files, votes[kind], rule)
                kept.append(files.drop(columns="row_id"))
        header = pd.DataFrame(columns=real_files.COLUMNS)
        return references, real_files.to_parquet(pd.concat(kept or [header]))

    def _files(self, population: str, columns: pd.DataFrame | None) -> pd.DataFrame | None:
        per_store = (
            [part.files[population] for part in store.values() if population in part.files]
            for store in self.summaries.values()
        )
        tables = [pd.concat(parts) for parts in per_store if parts]
        if not tables:
            return None
        return reduce(_join, tables if columns is None else [*tables, columns])


def _usable(files: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """One copy of each content that has a finite number for every window and statistic."""
    is_finite = np.isfinite(files[[f"stat_{name}" for name in names]]).all(axis=1)
    files = files[~files["row_id"].isin(files["row_id"][~is_finite])]
    return files.sort_values(["key", "row_id", "window"]).drop_duplicates(["key", "window"])


def _join(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """By `row_id`, and `window` if both have it. Of any other shared column, the right one wins."""
    on = [name for name in ("row_id", "window") if name in right]
    left = left.drop(columns=[name for name in right.columns if name not in on], errors="ignore")
    return left.drop_duplicates(["row_id", "window"]).merge(right.drop_duplicates(on), on=on)
