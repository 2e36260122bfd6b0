"""Fitting the probe from moments that workers merge."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import ray

from nullsift.detectors.calibration.whitening import Moments
from nullsift.detectors.models import Head, Layout
from nullsift.detectors.ridge import labelled_moments, solve_ridge
from nullsift.detectors.statistics.probe import ProbeFeatures
from nullsift.jobs.store.parts import list_parts, read_part
from nullsift.jobs.store.storage import Location
from nullsift.jobs.training.examples import Examples, validation_results

# Each returns a matrix of hundreds of megabytes.
MAX_WORKERS = 8
PARTS_PER_WORKER = 4


def fit_probe(layout: Layout, examples: Examples, penalty: float) -> Head:
    """One ridge for each view, averaged: moments of all views together would take gigabytes."""
    rows, column = examples.of_kind(layout.kind), ProbeFeatures(layout).raw_column
    parts = list_parts(examples.store)
    count = min(MAX_WORKERS, -(-len(parts) // PARTS_PER_WORKER))
    shares = [parts[start::count] for start in range(count)]
    training, validation = (
        ray.put(rows.loc[rows["validates"] == side, ["fake", "weight"]]) for side in (False, True)
    )

    views = len(layout.views)
    fits = []
    for view in range(views):
        pending = [_moments.remote(share, column, training, view, views) for share in shares]
        found = (moments for each in pending if (moments := ray.get(each)))
        fits.append(solve_ridge(reduce(operator.add, found), penalty))
    coefficients = np.concatenate([each for each, _ in fits]).astype(np.float32) / views
    intercept = np.mean([each for _, each in fits], keepdims=True)

    scores = pd.concat(
        ray.get([_scores.remote(share, column, validation, coefficients) for share in shares])
    )
    weights = {"coefficients": coefficients, "intercept": intercept}
    return Head(
        "probe",
        layout,
        weights,
        validation_results(rows, scores + intercept[0]),
        name="probe" if layout.kind == "image" else "video_probe",
    )


def _features(
    parts: Sequence[Location], column: str, rows: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    for part in parts:
        table = read_part(part, ["row_id", column]).to_pandas()
        table = table[table["row_id"].isin(rows.index)]
        if len(table):
            yield (
                rows.loc[table["row_id"]],
                np.stack([np.frombuffer(cell, np.float32) for cell in table[column]]),
            )


@ray.remote
def _moments(
    parts: Sequence[Location], column: str, rows: pd.DataFrame, view: int, views: int
) -> Moments | None:
    total = None
    for own, features in _features(parts, column, rows):
        more = labelled_moments(
            np.hsplit(features, views)[view], own["fake"].to_numpy(), own["weight"].to_numpy()
        )
        total = total + more if total else more
    return total


@ray.remote
def _scores(
    parts: Sequence[Location], column: str, rows: pd.DataFrame, coefficients: np.ndarray
) -> pd.Series:
    found = (
        pd.Series(features.astype(float) @ coefficients, own.index)
        for own, features in _features(parts, column, rows)
    )
    return pd.concat([pd.Series(dtype=float), *found])
