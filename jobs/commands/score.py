"""`nullsift score`: one row with a p-value for every file of an archive."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nullsift.actors.ranker import Ranker, Threshold
from nullsift.actors.rows import require_columns
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.jobs.engine.job import Job, Report
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.engine.running import run, surveyed
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.ranking.calibrations import built_in_id, manifest_columns, scoring_stages
from nullsift.jobs.ranking.outputs import (
    ScoreSummary,
    add_columns,
    calibration_for,
    keep_calibration,
    settings_of,
    summarise,
)
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.migration import migrate
from nullsift.jobs.store.output import FORMAT, claim, require_fit, write_run
from nullsift.jobs.store.results import Results
from nullsift.jobs.store.storage import Location

ESTIMATE_SAMPLE = 40
EARLIER_BUILT_IN = (
    "These results continue with the calibration that began them. For this release's built-in "
    "one, score into a new --out."
)


@dataclass(frozen=True)
class Estimate:
    files: int
    pending: int
    # For the pending files, on this machine.
    seconds: float
    pruned: int


def score(
    input: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float = 0.01,
    confidence: float | None = None,
    prune: bool = False,
    measurements: bool = True,
    resources: Resources = Resources(),
) -> ScoreSummary:
    """Score a file, folder, S3 prefix or manifest into Parquet parts under `out`.

    Called again, with this input or another, it scores only files that are new or changed. Rows
    whose paths the input does not name stay, unless `prune` is set.
    """
    source, folder, threshold = locate(input), locate(out), Threshold(alpha, confidence)
    loaded = calibration_for(folder, calibration)
    pipeline = scoring_stages(loaded, threshold, resources)
    listing = plan(source, skip=folder)
    require_columns(manifest_columns(loaded.statistics, loaded.segment_by), listing.carried)

    with claim(folder, "score", settings_of(loaded, threshold)) as lease:
        if (results := Results.of(folder)).run["format"] < FORMAT:
            migrate(results, loaded, threshold)
        keep_calibration(folder, loaded)
        add_columns(results, Ranker(loaded, threshold), listing.carried)
        write_run(folder, measured=pipeline.description, rescored_from=None)
        job = Job(pipeline, folder, lease, prune, keeps_measurements=measurements, source=source)
        report = run(job, listing.shards, "Scoring")
        write_run(folder, finished=True)
    _require_results(report, source, folder)
    notes = [EARLIER_BUILT_IN] * (calibration is None and loaded.id != built_in_id())
    return summarise(report, loaded, threshold, notes)


def _require_results(report: Report, source: Location, out: Location) -> None:
    if not report.named:
        raise UsageError(f"no files to use in {source}")
    if not report.usable:
        errors = (str(cause) for status, cause, _ in report.tally if status == "error")
        causes = [cause for cause, _ in report.failures.most_common(3)] or list(errors)[:3]
        rows = "Earlier rows stay as they were" if report.kept else f"The rows in {out} say more"
        raise NullsiftError(f"no file of {source} could be scored: {'; '.join(causes)}. {rows}.")


def estimate(
    input: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float = 0.01,
    confidence: float | None = None,
    prune: bool = False,
    resources: Resources = Resources(),
) -> Estimate:
    """Count what `score` would do, and time a random sample of it here. Writes nothing."""
    source, folder, threshold = locate(input), locate(out), Threshold(alpha, confidence)
    loaded = calibration_for(folder, calibration)
    pipeline = scoring_stages(loaded, threshold, resources)
    require_fit(folder, "score", settings_of(loaded, threshold))
    job = Job(pipeline, folder, None, prune, source=source)
    with surveyed(job, plan(source, skip=folder).shards) as driver:
        files, pending, sample = driver.report.named, driver.pending, driver.sample(ESTIMATE_SAMPLE)
        pruned = driver.settlement.pruned if driver.settlement else 0
    if not files:
        raise UsageError(f"no files to use in {source}")
    seconds = pending and pending * _seconds_each(Measurer(pipeline), sample)
    return Estimate(files, pending, seconds, pruned)


def _seconds_each(measurer: Measurer, sample: list[pa.Table]) -> float:
    # Other files load the models, since a worker remembers those that it has seen.
    is_warm_up = np.arange(len(sample)) % 3 == 1
    listed = pa.concat_tables(sample)
    if is_warm_up.any():
        measurer(listed.filter(is_warm_up))
    timed, started = listed.filter(~is_warm_up), time.monotonic()
    measurer(timed)
    return (time.monotonic() - started) / len(timed)
