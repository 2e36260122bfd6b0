"""Feeding committed statistics to the reducer actor, part by part."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import ray

from nullsift.actors.outcomes import cause_of
from nullsift.actors.reducer import HELD_OUT, Reducer, Split, file_keys, part_moments, part_summary
from nullsift.actors.summaries import column_numbers, segment_column, segments
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import Canary
from nullsift.detectors.calibration.contamination import contamination_warnings
from nullsift.detectors.calibration.reference import MIN_FILES, Vote, fitting_share
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.media.types import Kind
from nullsift.detectors.models import Model
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.column import Column
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.ranking.calibrations import manifest_columns
from nullsift.jobs.settings import CalibrationSettings
from nullsift.jobs.store.parts import list_parts, read_part, read_parts
from nullsift.jobs.store.storage import Location
from nullsift.jobs.wording import counted

# `adapt` ranks among the references that keep their features: 2 KB each with the built-in model.
MAX_REFERENCES_WITH_FEATURES = 50_000

Stores = Mapping[Location, Sequence[Statistic]]


@ray.remote
def _on_part(function: Callable[..., Any], part: Location, *arguments: Any) -> Any:
    return function(read_part(part), *arguments)


class Fitting:
    def __init__(
        self,
        settings: CalibrationSettings,
        statistics: Sequence[Statistic],
        models: Sequence[Model],
    ) -> None:
        self.settings, self.statistics, self.models = settings, statistics, tuple(models)
        self.trained_on = np.concatenate(
            [np.empty(0, np.int64), *(model.trained_on for model in models)]
        )
        self.notes: list[str] = []

    def run(self, inventory: Inventory, stores: Stores) -> tuple[Calibration, bytes]:
        """The calibration, and the content of its `real_files.parquet`."""
        reducer: Any = ray.remote(num_cpus=0)(Reducer).remote()
        split = self._split(stores)
        parts = [(store, part) for store in stores for part in list_parts(store)]
        _drain(
            reducer.add_moments.remote(
                part.name, _on_part.remote(part_moments, part, stores[store], split)
            )
            for store, part in parts
            if any(each.whitened for each in stores[store])
        )
        whitenings = reducer.whitenings.remote()
        segment_by = self.settings.segment_by
        _drain(
            reducer.add_summary.remote(
                store.name,
                part.name,
                _on_part.remote(part_summary, part, stores[store], split, whitenings, segment_by),
            )
            for store, part in parts
        )
        votes = {kind: self._votes(kind) for kind in split.cutoffs}
        arguments = (
            votes,
            self.settings.aggregate,
            split,
            self._manifest_values(inventory),
            self.trained_on,
        )
        references, real_files = ray.get(reducer.references.remote(*arguments))
        if not references:
            raise UsageError(
                f"fewer than {MIN_FILES} files have a finite number for every statistic"
            )

        names = {name for reference in references.values() for name in reference.votes}
        kept = tuple(each for each in self.statistics if each.name in names)
        columns = {each.raw_column for each in kept}
        records = ray.get(reducer.records.remote())
        calibration = Calibration(
            kept,
            self.models,
            references,
            {name: each for name, each in ray.get(whitenings)[HELD_OUT].items() if name in names},
            {name: each[0] for name, each in records.items() if name.partition("/")[2] in columns},
            segment_by,
            (*self.notes, *contamination_warnings(kept, references)),
            real_files=fingerprint_bytes(real_files),
        )
        compare_workers(calibration, records)
        return calibration, real_files

    def _split(self, stores: Stores) -> Split:
        """Count the usable files of each kind, and note what is left out."""
        cutoffs: dict[Kind, int] = {}
        counts: dict[Kind, int] = {}
        last_with_features = 0
        for kind in ("image", "video"):
            store = next(
                (s for s, held in stores.items() if any(kind in each.kinds for each in held)), None
            )
            if store is None:
                continue
            keys = self._usable_keys(store, kind, with_errors=not counts)
            counts[kind] = len(keys)
            if len(keys) >= MIN_FILES:
                cutoffs[kind] = int(keys[fitting_share(len(keys))])
                if kind == "image":
                    kept = keys[: fitting_share(len(keys)) + MAX_REFERENCES_WITH_FEATURES]
                    last_with_features = int(kept[-1])
            elif len(keys):
                self.notes.append(
                    f"No {kind} reference: it needs {MIN_FILES} {kind}s, not {len(keys)}."
                )
        if not cutoffs:
            found = " and ".join(counted(count, kind) for kind, count in counts.items())
            needs = f"calibrating needs at least {MIN_FILES} distinct, readable files of one kind"
            raise UsageError(" ".join([f"{needs}, and found {found}.", *self.notes]))
        return Split(cutoffs, last_with_features)

    def _usable_keys(self, store: Location, kind: Kind, with_errors: bool) -> np.ndarray:
        """Sorted content keys."""
        left_out: Counter[str] = Counter()
        found, declared = [], 0
        for part in read_parts(
            store, ["row_id", "sha256", "kind", "status", "reason", "provenance"]
        ):
            own = part.filter(
                (pc.field("kind") == kind) | (pc.field("kind").is_null() & pc.scalar(with_errors))
            )
            scored = own.filter(pc.field("status") == "scored")
            left_out.update(map(cause_of, own["reason"].drop_null().to_pylist()))
            declared += len(scored["provenance"].drop_null())
            found.append(file_keys(scored))
        distinct = np.unique(np.concatenate(found))
        keys = np.setdiff1d(distinct, self.trained_on)
        left_out["duplicate"] = sum(map(len, found)) - len(distinct)
        left_out["in a model's training data"] = len(distinct) - len(keys)
        self.notes += [
            f"Left out {counted(count, kind)}: {cause}."
            for cause, count in left_out.items()
            if count
        ]
        if declared:
            self.notes.append(
                f"Warning: the metadata of {counted(declared, kind)} declares the use of AI."
            )
        return keys

    def _votes(self, kind: Kind) -> dict[str, Vote]:
        weights, prefer = self.settings.weights, self.settings.prefer
        return {
            each.name: Vote(
                each.tail,
                weights.get(each.name, each.weight),
                each.always_kept,
                each.name in prefer,
            )
            for each in self.statistics
            if kind in each.kinds
        }

    def _manifest_values(self, inventory: Inventory) -> pd.DataFrame | None:
        """Read from the listing, not the stores, so that editing a manifest costs no model pass."""
        segment_by = self.settings.segment_by
        if not manifest_columns(self.statistics, segment_by):
            return None

        def values(listed: pa.Table) -> pd.DataFrame:
            numbers = {
                f"stat_{e.name}": column_numbers(listed, e.column)
                for e in self.statistics
                if isinstance(e, Column)
            }
            classes = (
                {"segment": segments(listed, segment_by)} if segment_column(segment_by) else {}
            )
            return pd.DataFrame({"row_id": listed["row_id"].to_pylist(), **numbers, **classes})

        return pd.concat(map(values, inventory.tables))


def compare_workers(calibration: Calibration, records: Mapping[str, list[np.ndarray]]) -> None:
    for canary in calibration.live_canaries():
        assert isinstance(canary, Canary)
        for record in records[f"{canary.kind}/{canary.statistic.raw_column}"][1:]:
            if fault := canary.compare(record):
                raise NullsiftError(
                    f"the files were not all measured alike: on one worker or in one run, {fault}. "
                    "Calibrate into a new folder, on one kind of machine or with --precision fp32."
                )


def _drain(calls: Iterable[ray.ObjectRef]) -> None:
    """Wait for all calls, with few enough under way that their results never pile up."""
    limit = 2 * int(ray.cluster_resources().get("CPU", 1))
    waiting: deque[ray.ObjectRef] = deque()
    for call in calls:
        waiting.append(call)
        if len(waiting) > limit:
            ray.get(waiting.popleft())
    ray.get(list(waiting))
