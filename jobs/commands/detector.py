"""Scoring from Python without a job: a few files in this process, or a caller's own dataset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nullsift.actors.ranker import Threshold
from nullsift.jobs.engine.scoring import load_calibration, scoring_stages
from nullsift.jobs.engine.stages import Resources, single_worker
from nullsift.jobs.inputs.listing import list_rows
from nullsift.jobs.store.locations import PathLike, locate

if TYPE_CHECKING:
    from ray.data import Dataset

DATASET_BLOCK_ROWS = 32


class Detector:
    """Scores a few files in this process, with no Ray. Models load on the first call."""

    def __init__(
        self,
        calibration: PathLike | None = None,
        *,
        alpha: float = 0.01,
        confidence: float | None = None,
        resources: Resources = Resources(),
    ) -> None:
        self.calibration = load_calibration(calibration)
        self._worker = single_worker(
            scoring_stages(self.calibration, Threshold(alpha, confidence), resources)
        )

    def score(
        self, paths: PathLike | Iterable[PathLike], **columns: list[Any]
    ) -> list[dict[str, Any]]:
        """One result row for each path, in order. `columns` stand in for a manifest's."""
        given = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
        manifest = pa.table(
            {"path": pa.array([locate(path).text for path in given], pa.string()), **columns}
        )
        return [
            row
            for batch in self._worker(list_rows(manifest, locate(".")))
            for row in batch.to_pylist()
        ]


def add_scores(
    dataset: Dataset,
    calibration: PathLike | None = None,
    *,
    alpha: float = 0.01,
    confidence: float | None = None,
    resources: Resources = Resources(),
) -> Dataset:
    """Add the result columns to a dataset that has a `path` column. Lazy, like any transform."""
    from nullsift.jobs.engine.pools import through_pools  # Imports Ray.

    stages = scoring_stages(load_calibration(calibration), Threshold(alpha, confidence), resources)
    base = locate(".")
    listed = dataset.map_batches(
        list_rows, fn_args=(base,), batch_format="pyarrow", batch_size=None
    )
    return through_pools(listed, stages, DATASET_BLOCK_ROWS)
