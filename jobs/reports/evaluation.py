"""An evaluation's results, as `metrics.json` holds them and as people read them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean, median

from nullsift.detectors.calibration.drift import RateCheck, Verdict
from nullsift.detectors.media.types import Kind
from nullsift.detectors.metrics import Metrics
from nullsift.jobs.reports.pages import Section, rate_with_interval

SUSPECT_METADATA_AUC = 0.6
VERDICTS = {
    "holds": "real files are flagged as the calibration promises: twice that rate is ruled out.",
    "drifted": "real files look more suspicious than the reference: calibrate on files like them.",
    "too few files": "there are too few real files to rule out twice that rate.",
    "too few references": "more real files are flagged than that, though no more than chance "
    "explains in so small a reference: calibrate on more files, or score with --confidence.",
    "no promise": "the built-in reference promises no rate on your files: calibrate on your own.",
}


@dataclass(frozen=True)
class KindResults:
    overall: Metrics
    statistics: dict[str, Metrics]
    sources: dict[str, Metrics]
    degradations: dict[str, Metrics]
    metadata_auc: float | None
    # AUC and the two sources, highest first.
    real_against_real: list[tuple[float, str, str]]
    roc: dict[str, list[tuple[float, float]]]
    real_histogram: list[int]


@dataclass(frozen=True)
class Evaluation:
    calibration_id: str
    alpha: float
    verdict: Verdict
    real_files: RateCheck
    segments: dict[str, RateCheck]
    kinds: dict[Kind, KindResults]
    unscored: dict[str, int]
    # Scored, but no fair test: by cause.
    left_out: dict[str, int]
    warnings: list[str]

    def sections(self) -> Iterator[Section]:
        for kind, results in self.kinds.items():
            yield _section(f"{kind.title()}s", {"aggregate": results.overall} | results.statistics)
            if len(results.sources) > 1:
                yield _section(
                    f"{kind.title()}s by source (one class: against all of the other)",
                    results.sources,
                )
            if results.degradations:
                yield _section(f"Degraded {kind}s", results.degradations)
        if self.segments:
            rows = [
                (
                    name,
                    each.files,
                    rate_with_interval(each.flagged / each.files, each.interval),
                    each.verdict,
                )
                for name, each in self.segments.items()
            ]
            yield Section(
                "Real files by segment",
                ["segment", "files", "flagged (95% interval)", "verdict"],
                rows,
            )

    def notes(self) -> Iterator[str]:
        for kind, results in self.kinds.items():
            if aucs := [each.auc for each in results.degradations.values() if each.auc is not None]:
                yield f"Mean AUC over {len(aucs)} degradations ({kind}s): {fmean(aucs):.3f}."
            if (shortcut := results.metadata_auc) is not None:
                warning = " The classes differ in those, so this is no fair test." * (
                    shortcut >= SUSPECT_METADATA_AUC
                )
                yield f"Size, format and bytes alone score AUC {shortcut:.2f} ({kind}s).{warning}"
            if pairs := results.real_against_real:
                yield (
                    f"Real source against real source ({kind}s): median AUC "
                    f"{median(pair[0] for pair in pairs):.2f}, highest {pairs[0][0]:.2f} "
                    f"({pairs[0][1]} and {pairs[0][2]}). The ideal is 0.5."
                )
        yield from (f"Not scored: {count:,} ({cause})." for cause, count in self.unscored.items())
        yield from (f"Left out: {count:,} ({cause})." for cause, count in self.left_out.items())
        yield from self.warnings
        if (real := self.real_files).files:
            rate = rate_with_interval(real.flagged / real.files, real.interval)
            yield f"Real files flagged: {real.flagged:,} of {real.files:,}, or {rate}."
        yield f"Verdict: {self.verdict}. At alpha {self.alpha:g}, {VERDICTS[self.verdict]}"


def _section(title: str, results: Mapping[str, Metrics]) -> Section:
    """Columns that the sample can't fill are left out."""

    def cells(each: Metrics) -> dict[str, str]:
        shares = {
            "AUC": each.auc,
            "AP": each.average_precision,
            "bal. acc.": each.balanced_accuracy,
        }
        shares |= {
            f"recall at {100 * float(level):g}%": value for level, value in each.recall_at.items()
        }
        shares["fakes flagged"] = each.recall
        return {
            "real/fake": f"{each.real}/{each.fake}",
            **{name: "" if value is None else f"{value:.3f}" for name, value in shares.items()},
            "reals flagged": rate_with_interval(
                each.false_positive_rate, each.false_positive_interval
            ),
        }

    table = {name: cells(each) for name, each in results.items()}
    header = [
        column
        for column in next(iter(table.values()))
        if any(row[column] for row in table.values())
    ]
    return Section(
        title,
        ["", *header],
        [[name, *(row[column] for column in header)] for name, row in table.items()],
    )
