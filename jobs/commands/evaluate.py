"""`nullsift evaluate`: accuracy on labelled files, and drift on real ones."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd

from nullsift.actors.ranker import Threshold
from nullsift.detectors import metrics
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.drift import check_drift
from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.media.alterations import DEGRADATIONS
from nullsift.detectors.media.types import Kind
from nullsift.detectors.statistics.base import Statistic
from nullsift.jobs.engine.inventory import freeze
from nullsift.jobs.engine.pipeline import cause_of, synchronise
from nullsift.jobs.engine.scoring import load_calibration, manifest_columns, scoring_stages
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import with_variants
from nullsift.jobs.reports.evaluation import Evaluation, KindResults
from nullsift.jobs.reports.pages import HISTOGRAM_BINS, render
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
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
    variants = range(
        1
        + degrade
        * max(len(DEGRADATIONS[kind]) for each in loaded.statistics for kind in each.kinds)
    )
    needed = manifest_columns(loaded.statistics, loaded.segment_by)
    labelled = list_labelled(source, folder, real_if_unlabelled=True, keep=needed)
    settings = {"input": str(source), "calibration": loaded.id, "alpha": alpha}
    listing = (copy for listed in labelled for copy in with_variants(listed, variants))
    with freeze(listing, source) as inventory, claim(folder, "evaluate", settings) as lease:
        synchronise(inventory, folder / "_scores", stages, lease, "Scoring")
        parts = (
            part.drop_columns(["evidence", "evidence_box"])
            for part in read_parts(folder / "_scores")
        )
        report = _report(
            pd.concat([part.to_pandas() for part in parts], ignore_index=True), loaded, alpha
        )
        (folder / "metrics.json").write(json.dumps(asdict(report), indent=1).encode())
        (folder / "index.html").write(render("evaluation.html", report=report))
    return report


def _report(rows: pd.DataFrame, calibration: Calibration, alpha: float) -> Evaluation:
    unscored = (
        rows.loc[rows["variant"] == 0, "reason"].dropna().map(cause_of).value_counts().to_dict()
    )
    scored = rows[rows["status"] == "scored"]
    clean = scored[scored["variant"] == 0]
    if clean.empty:
        raise NullsiftError(f"no file could be scored: {unscored}")
    # The order that users get: by p-value, and by score within ties.
    order = scored.groupby(["p_value", -scored["score"]]).ngroup()
    scored = scored.assign(suspicion=-order, flagged=scored["flagged"].astype(bool))
    real = {
        str(name): group["p_value"].to_numpy()
        for name, group in clean[~clean["fake"]].groupby("segment")
    }
    verdict, segments = check_drift(real, calibration.segment_sizes, alpha)
    kinds = {
        kind: _kind_results(kind, scored[scored["kind"] == kind], calibration, alpha)
        for kind in DEGRADATIONS
        if (clean["kind"] == kind).any()
    }
    return Evaluation(calibration.id, alpha, verdict, segments, kinds, unscored)


def _kind_results(
    kind: Kind, scored: pd.DataFrame, calibration: Calibration, alpha: float
) -> KindResults:
    clean = scored[scored["variant"] == 0]
    by_statistic = {
        each.name: _judged_by(each, clean, alpha)
        for each in calibration.statistics
        if clean[f"p_{each.name}"].notna().any()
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


def _judged_by(statistic: Statistic, rows: pd.DataFrame, alpha: float) -> pd.DataFrame:
    rows = rows.dropna(subset=f"p_{statistic.name}")
    values, p_values = rows[f"stat_{statistic.name}"], rows[f"p_{statistic.name}"]
    suspicion = {"high": values, "low": -values, "both": -p_values}[statistic.tail]
    return rows.assign(suspicion=suspicion, flagged=p_values <= alpha)


def _with_other_class(own: pd.DataFrame, everything: pd.DataFrame) -> pd.DataFrame:
    """A source of one class is set against all files of the other."""
    return pd.concat([own, everything[~everything["fake"].isin(own["fake"].unique())]])
