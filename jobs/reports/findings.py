"""A review's results, and the words for them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nullsift.detectors.calibration.discoveries import Estimate
from nullsift.detectors.calibration.rates import rate_interval
from nullsift.jobs.reports.accounts import Accounts
from nullsift.jobs.reports.pages import Section, percent
from nullsift.jobs.reports.verdicts import Verdicts
from nullsift.jobs.wording import counted

MAX_TABLE_ROWS = 40


@dataclass(frozen=True)
class Review:
    fdr: float
    alpha: float
    built_in: bool
    # By segment.
    scored: Counter[str]
    flagged: Counter[str]
    # By status and cause.
    unscored: Counter[tuple[str, str]]
    # Scored files, less their exact copies.
    distinct: int
    # Pictures and clips, and the files that show them.
    queued: int
    queued_files: int
    # Files whose metadata declares AI.
    declared: int
    # These two are claimed only with the user's own reference.
    false_flags: Estimate | None
    generated_share: Estimate | None
    # Set if the reference is too small for any file to pass.
    references_needed: int | None
    # Files that the first release ranked in its pool.
    pooled: int
    accounts: Accounts | None = None
    verdicts: Verdicts | None = None
    # One for each reviewer, if there are several.
    pages: tuple[str, ...] = ()

    def totals(self) -> dict[str, int]:
        return {
            "files": self.scored.total() + self.unscored.total(),
            "not scored": self.unscored.total(),
            f"flagged at {self.alpha:g}": self.flagged.total(),
            "in the queue": self.queued,
            "declared AI": self.declared,
        }

    def statements(self) -> Iterator[str]:
        yield from self.about_queue()
        if self.generated_share:
            yield self._about_share(*self.generated_share[:2])
        if self.pooled:
            yield (
                f"The first release ranked {counted(self.pooled, 'file')} of small segments among "
                "all references, which can overstate the evidence. Here that rank counts only "
                "among the references of those segments, so few such files can pass."
            )
        if self.declared:
            yield (
                f"The metadata of {counted(self.declared, 'file')} declares AI. That plays no part "
                "in any p-value."
            )
        yield from self.about_accounts()
        if self.verdicts:
            yield from self._about_verdicts(self.verdicts)

    def about_queue(self) -> Iterator[str]:
        if not self.distinct:
            yield "No file was scored, so the queue is empty."
            return
        which = "distinct" if self.distinct < self.scored.total() else "scored"
        counts = f"The queue holds {self.queued:,} of {counted(self.distinct, f'{which} file')}"
        if self.built_in:
            yield (
                f"{counts}. Read it as a ranking only: the built-in reference is not drawn from "
                "your uploads, so no error rate is claimed. Calibrating on your own real "
                "files gives one."
            )
        else:
            yield f"{counts}, at a false-discovery rate of {percent(self.fdr)}."
        if self.false_flags:
            yield self._about_false_flags(self.false_flags[2])
        if copies := self.queued_files - self.queued:
            yield f"Each picture counts once, which leaves out {counted(copies, 'repost')}."
        if self.references_needed:
            yield (
                "The reference is too small for any file to pass. The files at the top would need "
                f"at least {self.references_needed:,} references, and to outrank them all."
            )

    def about_accounts(self) -> Iterator[str]:
        if not (accounts := self.accounts):
            return
        total = f"{counted(accounts.total, 'account')} in {accounts.column!r}"
        if self.built_in:
            yield f"Ranked {total}, with no error rate claimed."
        else:
            verb = "stands" if accounts.passing == 1 else "stand"
            yield (
                f"Of {total}, {accounts.passing:,} {verb} out at a false-discovery rate of "
                f"{percent(self.fdr)}."
            )
        if accounts.files_without:
            yield f"No account is given for {counted(accounts.files_without, 'file')}."

    def _about_false_flags(self, most: float) -> str:
        if most < self.queued:
            return f"With 95% confidence, at most {most:,.0f} of them {_is(most)} real."
        if self.queued == 1:
            return "It may well be real: real files stand out by chance too."
        return "All of them may be real: so few could stand out by chance."

    def _about_share(self, estimate: float, least: float) -> str:
        if not least:
            return "The scores do not show that any file is generated, nor that none is."
        files = round(least * self.distinct)
        return (
            f"With 95% confidence, at least {counted(files, 'file')} ({_down(least)}) {_is(files)} "
            f"generated. The estimate is {percent(estimate, 2)}, not counting those that pass for "
            "real."
        )

    def _about_verdicts(self, verdicts: Verdicts) -> Iterator[str]:
        queue, flags = verdicts.queue, verdicts.flags
        if queue.pictures:
            low, high = rate_interval(queue.real, queue.pictures)
            promise = "No rate was promised."
            if not self.built_in:
                promise = f"The promise is at most {percent(self.fdr)} on average."
            yield (
                f"Reviewers judged {queue.pictures:,} of the {self.queued:,} in the queue, and "
                f"found {queue.real:,} real: {queue.real / queue.pictures:.1%} (95% interval: "
                f"{low:.1%} to {high:.1%}). {promise}"
            )
        if self.false_flags and queue.real > self.false_flags[2]:
            yield (
                "That is more than chance explains. Your real files may have drifted from the "
                "reference: check it with `nullsift evaluate`."
            )
        if flags.pictures:
            promise = f" Alpha allows {self.alpha * self.distinct:,.1f} on average among all flags."
            yield (
                f"Reviewers judged {counted(flags.pictures, 'flagged file')}, and found "
                f"{flags.real:,} real.{'' if self.built_in else promise}"
            )
        if not (queue.pictures or flags.pictures):
            yield "None of the verdicts is on a file that is flagged or in the queue."

    def sections(self) -> Iterator[Section]:
        rates = [
            (name, f"{count:,}", f"{self.flagged[name]:,}", f"{self.flagged[name] / count:.1%}")
            for name, count in self.scored.most_common(MAX_TABLE_ROWS)
        ]
        yield Section("Flags by segment", ["segment", "files", "flagged", "share"], rates)
        if causes := [
            (*key, f"{count:,}") for key, count in self.unscored.most_common(MAX_TABLE_ROWS)
        ]:
            yield Section("Files without a p-value", ["status", "cause", "files"], causes)


def _is(count: float) -> str:
    return "is" if count == 1 else "are"


def _down(share: float) -> str:
    """A lower bound must not be rounded up."""
    unit = 10.0 ** (math.floor(math.log10(share)) - 1)
    return percent(math.floor(share / unit + 1e-9) * unit)
