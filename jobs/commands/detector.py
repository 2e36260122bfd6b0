"""Scoring from Python without a job: a few files in this process, or a caller's own dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nullsift.actors.ranker import Threshold
from nullsift.detectors.errors import UsageError
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.engine.reading import CONTENT
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.inputs.fetching import with_versions
from nullsift.jobs.inputs.listing import with_members
from nullsift.jobs.inputs.manifests import list_rows
from nullsift.jobs.inputs.objects import Item, content_of, is_pixels, items_of
from nullsift.jobs.ranking.calibrations import load_calibration, scoring_stages
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.storage import Location

if TYPE_CHECKING:
    from ray.data import Dataset

DATASET_BLOCK_ROWS = 32
# Pixels are passed on as a file, which is not the caller's.
NO_FILE = dict.fromkeys(["sha256", "format", "bytes"])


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
        self._measurer = Measurer(
            scoring_stages(self.calibration, Threshold(alpha, confidence), resources)
        )

    def score(self, paths: Item | Iterable[Item], **columns: list[Any]) -> list[dict[str, Any]]:
        """One result row for each path, bytes object, open file, PIL image or array, in order.

        `columns` stand in for a manifest's.
        """
        items = items_of(paths)
        if wrong := [name for name, values in columns.items() if len(values) != len(items)]:
            raise UsageError(f"`{wrong[0]}` must be a list with a value for each file")
        if not items:
            return []
        names = [locate(x).text if isinstance(x, str | os.PathLike) else None for x in items]
        table = pa.table({"path": pa.array(names, pa.string()), **columns})
        contents = pa.chunked_array([map(content_of, items)], pa.large_binary())
        listed = _listed(table, contents, locate("."))
        rows = [row for each in listed for row in self._measurer(each).to_pylist()]
        for number, item in enumerate(items):
            if is_pixels(item):
                rows[number] |= NO_FILE
        return rows


def add_scores(
    dataset: Dataset,
    calibration: PathLike | None = None,
    *,
    column: str | None = None,
    alpha: float = 0.01,
    confidence: float | None = None,
    resources: Resources = Resources(),
) -> Dataset:
    """Add the result columns to a dataset. Lazy, like any transform.

    The files' contents are in `column`, or in a binary column `bytes`, or else at each `path`.
    """
    from nullsift.jobs.engine.datasets import through_pools  # Imports Ray.

    stages = scoring_stages(load_calibration(calibration), Threshold(alpha, confidence), resources)
    listed = dataset.map_batches(
        _list_batch, fn_args=(column, locate(".")), batch_format="pyarrow", batch_size=None
    )
    return through_pools(listed, stages, DATASET_BLOCK_ROWS)


def _list_batch(batch: pa.Table, column: str | None, base: Location) -> Iterator[pa.Table]:
    binary = [field.name for field in batch.schema if "binary" in str(field.type)]
    if column is not None and column not in binary:
        raise UsageError(f"the dataset has no column of bytes named {column!r}")
    column = column or ("bytes" if "bytes" in binary else None)
    if "path" not in batch.column_names:
        if not column:
            raise UsageError("the dataset needs a `path` column, or a column of bytes")
        batch = batch.append_column("path", pa.nulls(len(batch), pa.string()))
    yield from _listed(batch, batch[column] if column else pa.nulls(len(batch)), base)


def _listed(table: pa.Table, contents: pa.ChunkedArray, base: Location) -> Iterator[pa.Table]:
    """A row with content is not fetched, and its path is only a name."""
    listed = list_rows(table, base)
    if contents.null_count == len(contents):
        yield from with_members(with_versions(listed))
    else:
        listed = listed.set_column(listed.column_names.index("path"), "path", table["path"])
        yield listed.append_column(CONTENT, contents)
