"""Making an output ready for result rows, and summing it up afterwards."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from nullsift.actors.listed import CARRIED
from nullsift.actors.ranker import Ranker, Threshold
from nullsift.actors.rows import DECODED
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.jobs.engine.job import Report
from nullsift.jobs.ranking.calibrations import (
    EARLIER_FOLDER,
    built_in_id,
    is_built_in,
    load_calibration,
    out_of_reach,
)
from nullsift.jobs.store.columns import widened
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import read_run, write_run
from nullsift.jobs.store.parts import write_table
from nullsift.jobs.store.results import CALIBRATION_FOLDER, HEADER_FILE, OWN_COLUMNS, Results
from nullsift.jobs.store.storage import Location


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
    threshold: Threshold
    # Files that could not be read this time, whose earlier rows stay.
    kept: int = 0
    pruned: int = 0
    # Rows that stay though this input does not name their paths.
    others: int = 0
    notes: list[str] = field(default_factory=list)


def summarise(
    report: Report, calibration: Calibration, threshold: Threshold, notes: list[str]
) -> ScoreSummary:
    unscored: Counter[tuple[str, str]] = Counter()
    for (status, cause, _), rows in report.tally.items():
        if status != "scored":
            unscored[status, cause or ""] += rows
    return ScoreSummary(
        report.tally.total(),
        report.processed,
        report.tally.total() - unscored.total(),
        sum(rows for (_, _, flagged), rows in report.tally.items() if flagged),
        dict(unscored.most_common()),
        calibration,
        threshold,
        report.kept,
        report.pruned,
        report.others,
        [*notes, *out_of_reach(calibration, threshold)],
    )


def calibration_for(results: Location, given: PathLike | None) -> Calibration:
    """Results that an earlier release's built-in calibration ranked continue with that one."""
    described = (read_run(results) or {}).get("calibration", {})
    if given is None and described.get("built_in") and described["id"] != built_in_id():
        earlier = locate(EARLIER_FOLDER) / described["id"]
        folder = Results.of(results).calibration_folder or earlier
        given = folder.text if (folder / "calibration.json").is_file() else None
    return load_calibration(given)


def settings_of(calibration: Calibration, threshold: Threshold) -> dict[str, Any]:
    return {"calibration": calibration.id, **asdict(threshold)}


def keep_calibration(results: Location, calibration: Calibration) -> None:
    """A copy, and what a review needs to know of it."""
    folder = results / CALIBRATION_FOLDER
    header = folder / "calibration.json"
    if not (header.is_file() and header.read() == calibration.files[header.name]):
        folder.clear()
        for name, data in sorted(calibration.files.items(), key=lambda e: e[0] == header.name):
            (folder / name).write(data)
    description = {
        "id": calibration.id,
        "built_in": is_built_in(calibration),
        "references": calibration.segment_sizes,
        "lenders": calibration.lenders,
        "selection": {name: asdict(e.selection) for name, e in calibration.references.items()},
    }
    write_run(results, finished=False, calibration=description)


def add_columns(results: Results, ranker: Ranker, carried: pa.StructType | None) -> None:
    """Before any row has them, so that the folder reads as one table whenever the job stops."""
    schema, names = result_columns(ranker, carried)
    if results.parts and results.schema != schema:
        header, united = results.folder / HEADER_FILE, widened(results.schema, schema)
        if united != results.schema or not header.is_file():
            write_table(header, united.empty_table())
    write_run(results.folder, columns=results.user_columns | names)


def result_columns(
    ranker: Ranker, carried: pa.StructType | None
) -> tuple[pa.Schema, dict[str, str]]:
    """The schema of the rows, and by which names the user's columns go in it."""
    given = list(carried.names) if carried else []
    measured = pa.schema([*DECODED, *OWN_COLUMNS, *([(CARRIED, carried)] if given else [])])
    (rows,) = ranker(measured.empty_table())
    names = rows.column_names[rows.num_columns - len(given) :]
    return rows.schema, dict(zip(names, given, strict=True))
