"""`nullsift evaluate`: accuracy on labelled files, and drift on real ones."""

import json
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from nullsift.actors.outcomes import cause_of
from nullsift.actors.ranker import Threshold
from nullsift.detectors import metrics
from nullsift.detectors.calibration.aggregation import Tail
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.drift import RateCheck, check_drift
from nullsift.detectors.calibration.real_files import read_real_files
from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.identity import content_keys
from nullsift.detectors.media.alterations import DEGRADATIONS
from nullsift.detectors.media.types import Kind
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import with_variants
from nullsift.jobs.ranking.calibrations import (
    calibration_files,
    is_built_in,
    load_calibration,
    manifest_columns,
    out_of_reach,
    scoring_stages,
)
from nullsift.jobs.reports.evaluation import Evaluation, KindResults
from nullsift.jobs.reports.pages import HISTOGRAM_BINS, render
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import FORMAT, claim, read_run, write_run
from nullsift.jobs.store.parts import read_parts

MAX_CURVES = 7


def evaluate(
    input: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    alpha: float = 0.01,
    degrade: bool = False,
    resources: Resources = Resources(),
) -> Evaluation:
    """Write `index.html` and `metrics.json`. An input with no labels at all counts as real."""
    source, folder, loaded = locate(input), locate(out), load_calibration(calibration)
    stages = scoring_stages(loaded, Threshold(alpha), resources, DEGRADATIONS)
    known = _known_files(loaded, calibration)
    variants = range(
        1
        + degrade
        * max(len(DEGRADATIONS[kind]) for each in loaded.statistics for kind in each.kinds)
    )
    needed = manifest_columns(loaded.statistics, loaded.segment_by)
    labelled = list_labelled(source, folder, real_if_unlabelled=True, keep=needed)
    settings = {"input": str(source), "calibration": loaded.id, "alpha": alpha}
    listing = (copy for listed in labelled for copy in with_variants(listed, variants))
    inventory = Inventory.of(listing, source)
    with claim(folder, "evaluate", settings) as lease:
        if (read_run(folder) or {})["format"] < FORMAT:  # Its rows were ranked in another way.
            (folder / "_scores").clear()
            write_run(folder, format=FORMAT)
        inventory.mirror(folder / "_scores", stages, lease, "Scoring")
        parts = (
            part.drop_columns(["evidence", "evidence_box", "judged_box"])
            for part in read_parts(folder / "_scores")
        )
        rows = pd.concat([part.to_pandas() for part in parts], ignore_index=True)
        report = _report(rows, loaded, known, alpha)
        (folder / "metrics.json").write(json.dumps(asdict(report), indent=1).encode())
        (folder / "index.html").write(render("evaluation.html", report=report))
    return report


def _known_files(calibration: Calibration, folder: PathLike | None) -> dict[str, np.ndarray]:
    """The content keys of files that would flatter the calibration, by the reason why."""
    known = {}
    if calibration.models:
        trained_on = [model.trained_on for model in calibration.models]
        known["in a model's training data"] = np.concatenate(trained_on)
    if (own := read_real_files(calibration, calibration_files(folder), ["key"])) is not None:
        known["among the calibration's own files"] = own["key"].to_numpy()
    return known


def _fair_rows(
    scored: pd.DataFrame, known: dict[str, np.ndarray]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Each content that the calibration has not met, once, and how many files that leaves out."""
    scored = scored.sort_values("path")
    keys = content_keys(scored["sha256"])
    causes = {cause: np.isin(keys, each) for cause, each in known.items()}
    causes["duplicate"] = scored.assign(key=keys).duplicated(["key", "variant", "fake"]).to_numpy()
    cause = np.select(list(causes.values()), list(causes), "")
    return scored[cause == ""], dict(
        Counter(cause[(cause != "") & (scored["variant"] == 0)].tolist())
    )


def _report(
    rows: pd.DataFrame, calibration: Calibration, known: dict[str, np.ndarray], alpha: float
) -> Evaluation:
    unscored = (
        rows.loc[rows["variant"] == 0, "reason"].dropna().map(cause_of).value_counts().to_dict()
    )
    scored, left_out = _fair_rows(rows[rows["status"] == "scored"], known)
    clean = scored[scored["variant"] == 0]
    if clean.empty:
        causes = "; ".join(f"{cause} ({n:,})" for cause, n in (left_out | unscored).items())
        raise NullsiftError(f"no file is left to evaluate on: {causes}")
    # The order that users get: by p-value, and by score within ties.
    order = scored.groupby(["p_value", -scored["score"]]).ngroup()
    scored = scored.assign(suspicion=-order, flagged=scored["flagged"].astype(bool))
    real = {
        str(name): group["p_value"].to_numpy()
        for name, group in clean[~clean["fake"]].groupby("segment")
    }
    overall, segments = check_drift(real, calibration.segment_sizes, alpha, calibration.lenders)
    if is_built_in(calibration):
        overall = _without_promise(overall)
        segments = {name: _without_promise(check) for name, check in segments.items()}
    kinds = {
        kind: _kind_results(kind, scored[scored["kind"] == kind], calibration, alpha)
        for kind in DEGRADATIONS
        if (clean["kind"] == kind).any()
    }
    warnings = out_of_reach(calibration, Threshold(alpha))
    return Evaluation(
        calibration.id,
        alpha,
        overall.verdict,
        overall,
        segments,
        kinds,
        unscored,
        left_out,
        warnings,
    )


def _without_promise(check: RateCheck) -> RateCheck:
    """The built-in references are public files, so no rate can be said to hold on the user's."""
    return check if check.verdict == "drifted" else replace(check, verdict="no promise")


def _kind_results(
    kind: Kind, scored: pd.DataFrame, calibration: Calibration, alpha: float
) -> KindResults:
    clean = scored[scored["variant"] == 0]
    by_statistic = {
        name: _judged_by(name, vote.tail, clean, alpha)
        for reference in calibration.references.values()
        for name, vote in reference.votes.items()
        if clean[f"p_{name}"].notna().any()
    }
    by_source = {str(name): _with_other_class(own, clean) for name, own in clean.groupby("source")}
    degraded = {
        name: scored[scored["variant"] == number]
        for number, name in enumerate(DEGRADATIONS[kind], 1)
    }
    curves = dict(list(({"aggregate": clean} | by_statistic | by_source).items())[:MAX_CURVES])
    pairs = metrics.real_against_real(clean)
    histogram, _ = np.histogram(clean.loc[~clean["fake"], "p_value"], HISTOGRAM_BINS, (0, 1))
    return KindResults(
        _measure(clean),
        {name: _measure(rows) for name, rows in by_statistic.items()},
        {name: _measure(rows) for name, rows in by_source.items()},
        {name: _measure(rows) for name, rows in degraded.items() if len(rows)},
        metrics.metadata_auc(clean),
        sorted(((auc, *pair) for pair, auc in pairs.items()), reverse=True),
        {
            name: metrics.roc_points(rows["fake"].to_numpy(), rows["suspicion"].to_numpy())
            for name, rows in curves.items()
            if rows["fake"].nunique() == 2
        },
        histogram.tolist(),
    )


def _measure(rows: pd.DataFrame) -> metrics.Metrics:
    return metrics.measure(
        *(rows[column].to_numpy() for column in ("fake", "suspicion", "flagged"))
    )


def _judged_by(name: str, tail: Tail, rows: pd.DataFrame, alpha: float) -> pd.DataFrame:
    rows = rows.dropna(subset=f"p_{name}")
    values, p_values = rows[f"stat_{name}"], rows[f"p_{name}"]
    suspicion = {"high": values, "low": -values, "both": -p_values}[tail]
    return rows.assign(suspicion=suspicion, flagged=p_values <= alpha)


def _with_other_class(own: pd.DataFrame, everything: pd.DataFrame) -> pd.DataFrame:
    """A source of one class is set against all files of the other."""
    return pd.concat([own, everything[~everything["fake"].isin(own["fake"].unique())]])
