"""The short summary that each command prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from nullsift.detectors.calibration.rates import flagged_ranks, rate_bound, references_needed
from nullsift.jobs.ranking.calibrations import is_built_in
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_parts
from nullsift.jobs.wording import counted

if TYPE_CHECKING:
    from nullsift.detectors.calibration.artefact import Calibration
    from nullsift.detectors.models import Model
    from nullsift.jobs.commands.pairs import PairsSummary
    from nullsift.jobs.commands.score import Estimate
    from nullsift.jobs.ranking.outputs import ScoreSummary
    from nullsift.jobs.reports.adapting import AdaptSummary
    from nullsift.jobs.reports.appeal import Appeal
    from nullsift.jobs.reports.evaluation import Evaluation
    from nullsift.jobs.reports.findings import Review

MAX_LISTED_FILES = 25
MAX_LISTED_SEGMENTS = 16
MAX_CAUSES = 8
UNSCORED = {"error": "failed", "abstained": "not judged"}

_out = Console(markup=False, highlight=False, emoji=False)


def _say(*lines: str) -> None:
    for line in lines:
        _out.print(line, soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*("".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row))
    _out.print(table)


def _expected_flags(scored: int, alpha: float) -> str:
    if alpha * scored < 1:
        return f"A real file like the reference has at most a {100 * alpha:g}% chance of a flag."
    return (
        f"If all were real and like the reference, up to {math.ceil(alpha * scored):,} would be "
        "flagged on average."
    )


def show_scores(summary: ScoreSummary, out: str) -> None:
    alpha, confidence = summary.threshold.alpha, summary.threshold.confidence
    if summary.files <= MAX_LISTED_FILES:
        rows = [row for part in read_parts(locate(out)) for row in part.to_pylist()]
        _table(
            ["file", "kind", "p-value", "verdict"],
            (
                (
                    row["path"].rpartition("/")[2],
                    row["kind"] or "",
                    f"{row['p_value']:.4f}" if row["p_value"] else "",
                    {True: "FLAGGED", False: "not flagged"}.get(
                        row["flagged"], f"{row['status']}: {row['reason']}"
                    ),
                )
                for row in sorted(rows, key=lambda row: (row["p_value"] or 2, row["path"]))
            ),
        )
    sure = f" with {confidence:.0%} confidence" if confidence else ""
    _say(
        f"{counted(summary.files, 'file')} ({summary.processed:,} in this run): "
        f"{summary.scored:,} scored, {summary.flagged:,} flagged at alpha {alpha:g}{sure}.",
        *[_expected_flags(summary.scored, alpha)] * bool(summary.scored),
        *(
            f"  {counted(count, 'file')} {UNSCORED[status]}: {cause}"
            for (status, cause), count in list(summary.unscored.items())[:MAX_CAUSES]
        ),
    )
    changes = (
        (summary.kept, "Kept the earlier {} of what could not be read this time."),
        (summary.pruned, "Pruned {}."),
        (summary.others, "Kept {} for paths outside this input; --prune removes such rows."),
    )
    _say(*(text.format(counted(rows, "row")) for rows, text in changes if rows), *summary.notes)
    calibration = summary.calibration
    sizes = ", ".join(f"{each.size:,} {name}" for name, each in calibration.references.items())
    if is_built_in(calibration):
        _say(
            f"Reference: built-in, from public media ({sizes}). For a rate that holds on your own "
            "files:",
            "  nullsift calibrate YOUR_REAL_FILES --out calibration    (then score with "
            "--calibration)",
        )
    else:
        _say(f"Reference: calibration {calibration.id} ({sizes}).")
    _say(f"Results: {out}")


def show_estimate(estimate: Estimate) -> None:
    _say(
        f"{counted(estimate.files, 'file')}, of which {estimate.pending:,} "
        f"{'is' if estimate.pending == 1 else 'are'} not scored yet.",
        *[f"--prune would remove {counted(estimate.pruned, 'row')}."] * bool(estimate.pruned),
        f"Estimated time on this machine alone: {timedelta(seconds=round(estimate.seconds))}. "
        "Nothing was written.",
    )


def show_calibration(calibration: Calibration, out: str) -> None:
    def bound(size: int, alpha: float) -> str:
        ranks = flagged_ranks(size, alpha)
        return f"{rate_bound(size, ranks):.2%}" if ranks else f"needs {references_needed(alpha):,}"

    sizes = sorted(calibration.segment_sizes.items(), key=lambda each: -each[1])
    _table(
        ["reference", "files", "smallest p", "rate at 1%", "rate at 0.1%"],
        (
            (name, f"{n:,}", f"{1 / (n + 1):.2g}", bound(n, 0.01), bound(n, 0.001))
            for name, n in sizes[:MAX_LISTED_SEGMENTS]
        ),
    )
    if len(sizes) > MAX_LISTED_SEGMENTS:
        _say(f"These are the largest of {len(sizes):,} segments.")
    for leftovers, lender in calibration.lenders.items():
        _say(f"Small and unseen segments rank in {leftovers}, with the references of {lender}.")
    _say("Each rate is the 95% upper bound on the share of real files like these that get flagged.")
    for population, reference in calibration.references.items():
        _say(f"Kept for {population} ({reference.rule}): {', '.join(reference.selection.kept)}")
        _say(*(f"  dropped {name}: {why}" for name, why in reference.selection.dropped.items()))
    _say(*calibration.notes, f"Calibration {calibration.id}: {out}")


def show_adaptation(summary: AdaptSummary, results: str, out: str) -> None:
    section = summary.table()
    _say(section.title)
    _table(section.header, section.rows)
    _say(*summary.statements(), f"Calibration {summary.calibration.id}: {out}")
    if summary.adapted_folds:
        _say(f"Next: nullsift rescore {results} --calibration {out} --out NEW_RESULTS")


def show_pairs(summary: PairsSummary, source: str, out: str) -> None:
    _say(
        f"{counted(summary.pairs, 'pair')} in {out}.",
        *(f"  {counted(count, 'file')}: {cause}" for cause, count in summary.skipped.items()),
        f"Next: nullsift train {out} --out model; nullsift calibrate {source} --model model --out "
        "calibration",
    )


def show_model(model: Model, out: str) -> None:
    _table(
        ["statistic", "backbone", "real", "generated", "validation AUC"],
        (
            (
                head.name,
                head.layout.backbone.name,
                head.results["real"],
                head.results["fake"],
                f"{head.results['auc']:.3f}",
            )
            for head in model.heads
        ),
    )
    _say(
        *model.settings["notes"],
        "Validation files come from the training sources; `nullsift evaluate` on others is the "
        "fair test.",
        f"Next: nullsift calibrate YOUR_REAL_FILES --model {out} --out calibration",
    )


def show_evaluation(report: Evaluation, out: str) -> None:
    for section in report.sections():
        _say(section.title)
        _table(section.header, section.rows)
    _say(*report.notes(), f"Report: {out}/index.html and {out}/metrics.json")


def show_review(review: Review, out: str) -> None:
    _say(
        *review.statements(),
        *(f"Page: {out}/{name}" for name in ("index.html", *review.pages)),
        f"Queue: {out}/queue.parquet and {out}/queue.csv",
    )
    if review.accounts:
        _say(f"Accounts: {out}/accounts.parquet and {out}/accounts.csv")


def show_appeal(appeal: Appeal, out: str) -> None:
    problem = appeal.card.preview.problem
    _say(f"{appeal.headline}.", *[f"{problem} The page has no picture."] * bool(problem))
    _say(f"Page: {out}")
