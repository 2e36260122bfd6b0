"""`nullsift score`: one row with a p-value for every file of an archive."""

import time
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from nullsift.actors.ranker import Threshold
from nullsift.actors.rows import require_columns
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.jobs.engine.inventory import freeze
from nullsift.jobs.engine.pipeline import synchronise
from nullsift.jobs.engine.scoring import (
    is_built_in,
    load_calibration,
    manifest_columns,
    scoring_stages,
)
from nullsift.jobs.engine.stages import Resources, single_worker
from nullsift.jobs.inputs.listing import covering_carried, list_input
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim, write_run
from nullsift.jobs.store.results import count_results

ESTIMATE_SAMPLE = 40


@dataclass(frozen=True)
class ScoreSummary:
    """Counts over all of the results, whichever run wrote them."""

    files: int
    # How many this run had to process.
    processed: int
    scored: int
    flagged: int
    # By status and cause, for rows that were not scored.
    unscored: dict[tuple[str, str], int]
    calibration: Calibration


@dataclass(frozen=True)
class Estimate:
    files: int
    pending: int
    # For the pending files, on this machine.
    seconds: float


def score(
    input: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float = 0.01,
    confidence: float | None = None,
    resources: Resources = Resources(),
) -> ScoreSummary:
    """Score a file, folder, S3 prefix or manifest into Parquet parts under `out`.

    Called again, it continues after a stop and scores only files that are new or changed.
    """
    source, results = locate(input), locate(out)
    loaded, threshold = load_calibration(calibration), Threshold(alpha, confidence)
    stages = scoring_stages(loaded, threshold, resources)
    settings = {"input": str(source), "calibration": loaded.id, **asdict(threshold)}
    with freeze(map(covering_carried, list_input(source, results)), source) as inventory:
        needed = manifest_columns(loaded.statistics, loaded.segment_by)
        require_columns(needed, next(inventory.tables()))
        with claim(results, "score", settings) as lease:
            write_run(results, finished=False, calibration=_describe(loaded))
            processed = synchronise(inventory, results, stages, lease, "Scoring")
            write_run(results, finished=True)
    counts = count_results(results)
    unscored = dict(counts.unscored.most_common())
    return ScoreSummary(
        inventory.count, processed, counts.scored.total(), counts.flagged.total(), unscored, loaded
    )


def estimate(
    input: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float = 0.01,
    confidence: float | None = None,
    resources: Resources = Resources(),
) -> Estimate:
    """Count what `score` would do, and time a random sample of it here. Writes nothing."""
    source, results = locate(input), locate(out)
    stages = scoring_stages(load_calibration(calibration), Threshold(alpha, confidence), resources)
    with freeze(map(covering_carried, list_input(source, results)), source) as inventory:
        pending = inventory.compare(results).pending
        count = int(np.count_nonzero(pending))
        if not count:
            return Estimate(inventory.count, 0, 0.0)
        rng = np.random.default_rng(0)
        draws = (
            table.filter(rng.random(len(table)) < ESTIMATE_SAMPLE / count)
            for table in inventory.tables(pending)
        )
        sample = pa.concat_tables(draws)
    worker = single_worker(stages)
    # Other files load the models, since a worker remembers those that it has seen.
    warm_up = np.arange(len(sample)) % 3 == 1
    list(worker(sample.filter(warm_up)))
    timed, started = sample.filter(~warm_up), time.monotonic()
    list(worker(timed))
    return Estimate(inventory.count, count, (time.monotonic() - started) * count / len(timed))


def _describe(calibration: Calibration) -> dict[str, object]:
    """What a review needs to know, so that results stand without their calibration."""
    references = calibration.references
    return {
        "id": calibration.id,
        "built_in": is_built_in(calibration),
        "references": calibration.segment_sizes,
        "selection": {
            population: asdict(each.selection) for population, each in references.items()
        },
    }
