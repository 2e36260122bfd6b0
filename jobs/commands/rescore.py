"""`nullsift rescore`: stored measurements, ranked by another calibration or at another alpha."""

from nullsift.actors.ranker import Ranker, Threshold
from nullsift.detectors.errors import UsageError
from nullsift.jobs.engine.console import progress_bar
from nullsift.jobs.engine.job import Report
from nullsift.jobs.engine.running import log_run, over_parts
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.ranking.calibrations import load_calibration, scoring_stages
from nullsift.jobs.ranking.outputs import (
    ScoreSummary,
    keep_calibration,
    result_columns,
    settings_of,
    summarise,
)
from nullsift.jobs.ranking.stored import Rescoring, check_stored
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.output import claim, read_run, write_run
from nullsift.jobs.store.parts import list_parts, write_table
from nullsift.jobs.store.results import HEADER_FILE, Results
from nullsift.jobs.store.storage import Location


def rescore(
    results: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float | None = None,
    confidence: float | None = None,
) -> ScoreSummary:
    """Write what `score` would have, with no media and no backbone. `score` can continue in `out`.

    Whatever is not given stays as it is in `results`. A `confidence` of 0 turns it off.
    """
    source, folder = Results.open(locate(results)), locate(out)
    _require_apart(source, folder)
    before = source.run["settings"]
    threshold = Threshold(
        before["alpha"] if alpha is None else alpha,
        before["confidence"] if confidence is None else confidence or None,
    )
    kept = source.require_measurements()
    loaded = load_calibration(kept.text if calibration is None else calibration)
    pipeline = scoring_stages(loaded, threshold, Resources())
    notes = check_stored(source, loaded, pipeline)

    with claim(folder, "score", settings_of(loaded, threshold)) as lease:
        schema, names = result_columns(Ranker(loaded, threshold), source.carried)
        measured = source.run["measured"]
        write_run(folder, rescored_from=str(source.folder), columns=names, measured=measured)
        keep_calibration(folder, loaded)
        _remove_others(source, folder)
        if (source.folder / HEADER_FILE).is_file():
            write_table(folder / HEADER_FILE, schema.empty_table())
        report, task = Report(), Rescoring(source, pipeline, lease).part
        size = Measurements(source.folder).size
        with progress_bar("Rescoring", len(source.parts), "parts") as advance:
            for tally in over_parts(task, source.parts, size):
                report.tally += tally
                advance(1)
        report.processed = report.tally.total()
        log_run(lease, "Rescoring", source.folder, report)
        write_run(folder, finished=source.run.get("finished", False))
    return summarise(report, loaded, threshold, notes)


def _require_apart(source: Results, out: Location) -> None:
    if out == source.folder or source.folder.contains(out):
        raise UsageError("--out must lie outside the results that are read")
    if list_parts(out) and (read_run(out) or {}).get("rescored_from") != str(source.folder):
        raise UsageError(f"{out} holds other results: give an empty or a new folder as --out")


def _remove_others(source: Results, out: Location) -> None:
    """Parts that an earlier rescoring copied, and that have since been pruned from its source."""
    names = {part.name for part in source.parts}
    for part in list_parts(out):
        if part.name not in names:
            part.delete()
            Measurements(out).delete(part.name)
