"""Fitting the probe from moments that workers merge."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import ray

from nullsift.detectors import fitting
from nullsift.detectors.artefacts import Arrays
from nullsift.detectors.calibration.whitening import Moments
from nullsift.detectors.fitting import FEATURES, LOOK_FEATURES
from nullsift.detectors.models import Head, Layout
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.compact import CompactProbe
from nullsift.detectors.statistics.probe import ProbeFeatures
from nullsift.jobs.settings import TrainingSettings
from nullsift.jobs.store.parts import list_parts, read_part
from nullsift.jobs.store.storage import Location
from nullsift.jobs.training.blueprints import Blueprint
from nullsift.jobs.training.examples import Examples, validation_results

# Each returns a matrix of hundreds of megabytes, which only many rows make worth it.
MAX_WORKERS = 8
ROWS_PER_WORKER = 20_000
ROWS_AT_ONCE = 2000


class StoredFeatures:
    """The examples' features, which stay with the tasks that read them."""

    def __init__(self, examples: Examples, layout: Layout) -> None:
        self.rows = examples.of_kind(layout.kind)
        parts = list_parts(examples.store)
        count = min(MAX_WORKERS, len(parts), -(-len(self.rows) // ROWS_PER_WORKER))
        self.shares = [parts[start::count] for start in range(count)]
        self.training, self.validation = (
            ray.put(self.rows.loc[self.rows["validates"] == side, ["fake", "weight"]])
            for side in (False, True)
        )

    def moments(self, statistic: Statistic, views: int) -> Iterator[Moments]:
        for view in range(views):
            pending = [
                _moments.remote(share, statistic, self.training, view, views)
                for share in self.shares
            ]
            yield reduce(operator.add, filter(None, map(ray.get, pending)))

    def validation_scores(self, statistic: Statistic, slopes: np.ndarray, add: float) -> pd.Series:
        pending = [_scores.remote(each, statistic, self.validation, slopes) for each in self.shares]
        return pd.concat(ray.get(pending)) + add

    def fit(self, layout: Layout, penalty: float, components: int) -> tuple[Arrays, pd.Series]:
        """The weights, and the scores that they give the validation rows."""
        features = ProbeFeatures(layout)
        weights = fitting.fit_linear(self.moments(features, len(layout.views)), penalty, components)
        slopes, intercept = weights["coefficients"], weights["intercept"].item()
        return weights, self.validation_scores(features, slopes, intercept)


def fit_probe(blueprint: Blueprint, examples: Examples, settings: TrainingSettings) -> Head:
    layout, stored = blueprint.layout, StoredFeatures(examples, blueprint.layout)
    if base := blueprint.base_head:
        return replace(_fit_on_features_of(base, stored, settings.ridge), name=blueprint.name)
    if layout.kind == "video" or settings.method == "mlorc":
        weights, scores = stored.fit(layout, settings.ridge, components=0)
        results = validation_results(stored.rows, scores)
        return Head("probe", layout, weights, results, name=blueprint.name)

    look, threshold, width = None, 0.0, FEATURES
    if blueprint.look:
        look, first_scores = stored.fit(blueprint.look, settings.ridge, LOOK_FEATURES - 1)
        real_scores = first_scores[~stored.rows.loc[first_scores.index, "fake"]]
        threshold, width = real_scores.quantile(1 - settings.gate_share), FEATURES - LOOK_FEATURES
    full, scores = stored.fit(layout, settings.ridge, width - 1)
    weights = fitting.compact_weights(full, look, threshold)
    results = validation_results(stored.rows, scores)
    return Head("compact", layout, weights, results, blueprint.look, blueprint.name)


def _fit_on_features_of(base: Head, stored: StoredFeatures, penalty: float) -> Head:
    features = CompactProbe("features", base.without_gate(), "")
    (moments,) = stored.moments(features, views=1)
    heads = fitting.fit_heads(moments, features.look_width, penalty)
    scores = stored.validation_scores(features, heads["slopes"][1], heads["intercepts"][1])
    results = validation_results(stored.rows, scores)
    return replace(base, weights={**base.weights, **heads}, results=results)


def _features(
    parts: Sequence[Location], statistic: Statistic, rows: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Of each file's first window, which is its largest picture."""
    ids: list[str] = []
    vectors: list[np.ndarray] = []
    for part in parts:
        table = read_part(part, ["row_id", "windows", statistic.raw_column])
        table = table.filter(pa.array(rows.index.get_indexer(table["row_id"].to_pylist()) >= 0))
        for row_id, windows, cell in zip(*table.to_pydict().values(), strict=True):
            ids.append(row_id)
            vectors.append(np.frombuffer(cell, statistic.dtype).reshape(len(windows), -1)[0])
        if ids and (len(ids) >= ROWS_AT_ONCE or part == parts[-1]):
            yield rows.loc[ids], np.stack(vectors)
            ids, vectors = [], []


@ray.remote
def _moments(
    parts: Sequence[Location], statistic: Statistic, rows: pd.DataFrame, view: int, views: int
) -> Moments | None:
    total = None
    for own, features in _features(parts, statistic, rows):
        more = fitting.labelled_moments(
            np.hsplit(features, views)[view], own["fake"].to_numpy(), own["weight"].to_numpy()
        )
        total = total + more if total else more
    return total


@ray.remote
def _scores(
    parts: Sequence[Location], statistic: Statistic, rows: pd.DataFrame, slopes: np.ndarray
) -> pd.Series:
    found = (
        pd.Series(features.astype(float) @ slopes, own.index)
        for own, features in _features(parts, statistic, rows)
    )
    return pd.concat([pd.Series(dtype=float), *found])
