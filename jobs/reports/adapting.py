"""What adapting changed, measured on files that the heads which rank them never met."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nullsift.actors.ranker import Threshold
from nullsift.detectors.calibration.adaptation import FOLDS
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.learning import FAKE_LABELS, separability, values_of
from nullsift.detectors.calibration.reference import highest_of_each
from nullsift.detectors.statistics.base import Statistic
from nullsift.jobs.reports.pages import Section
from nullsift.jobs.wording import counted

DRIFTED_AUC = 0.6
MAX_FILES_FOR_DRIFT = 5000
ALPHA = Threshold().alpha
NAMES = {
    "fake": "judged generated",
    "real": "judged real",
    "declared": "declared by metadata",
    "unjudged": "the others (a sample, if many)",
}


@dataclass(frozen=True)
class Flags:
    """Distinct images, and how many of them are flagged at the default alpha."""

    images: int
    before: int
    after: int


@dataclass(frozen=True)
class AdaptSummary:
    calibration: Calibration
    # Of `FOLDS`. With none, the ranking stays as it was.
    adapted_folds: int
    # By label: "fake", "real", "declared" and "unjudged".
    flags: dict[str, Flags]
    unused_verdicts: int
    has_drifted: bool

    def table(self) -> Section:
        rows = [
            [NAMES[label], f"{each.images:,}"]
            + [f"{count:,} ({count / each.images:.1%})" for count in (each.before, each.after)]
            for label, each in self.flags.items()
        ]
        title = f"Flagged at alpha {ALPHA:g}, each image by a head that did not learn from it"
        return Section(title, ["", "images", "before", "after"], rows)

    def statements(self) -> Iterator[str]:
        if not self.adapted_folds:
            yield (
                "The old ranking is kept: on fakes that it did not fit, a new head did not clearly "
                "do better. More confirmed fakes may change that."
            )
        else:
            if self.adapted_folds < FOLDS:
                yield (
                    f"A new head ranks {self.adapted_folds} in {FOLDS} images. For the rest its "
                    "gain was not clear, and the old ranking is kept."
                )
            yield (
                "Verdicts from the top of the old ranking flatter it. The gain shows best among "
                "the other images, where real files like the references keep their rate."
            )
        if self.unused_verdicts:
            yield (
                f"Skipped {counted(self.unused_verdicts, 'verdict')} for clips, or for files that "
                "the results have not scored."
            )
        if self.has_drifted:
            yield (
                "Warning: the archive's ordinary images differ from the references. The rate holds "
                "only for files like those, and a learned head can latch onto the difference. "
                "Calibrate on real files from this archive, and adapt again."
            )


def summarise(
    before: Calibration,
    after: Calibration,
    adapted_folds: int,
    source: Statistic,
    real: pd.DataFrame,
    examples: pd.DataFrame,
    unused_verdicts: int,
) -> AdaptSummary:
    flagged = np.array([flagged_by(each, examples) for each in (before, after)])
    flags = {
        label: Flags(int(own.sum()), *flagged[:, own].sum(axis=1).tolist())
        for label in NAMES
        if (own := (examples["label"] == label).to_numpy()).any()
    }
    # The lowest keys are a random sample.
    others = examples[~examples["label"].isin(FAKE_LABELS) & ~examples["key"].isin(real["key"])]
    sets = (
        each.sort_values("key")[:MAX_FILES_FOR_DRIFT] for each in (_judged(real, after), others)
    )
    has_drifted = separability(source, after.references["image"], *sets) > DRIFTED_AUC
    return AdaptSummary(after, adapted_folds, flags, unused_verdicts, has_drifted)


def flagged_by(calibration: Calibration, files: pd.DataFrame) -> np.ndarray:
    base, flagged = calibration.references["image"], np.empty(len(files), bool)
    groups = files["segment"].map(base.partition.group_of)
    for (number, group), own in files.groupby([files["key"] % FOLDS, groups]).indices.items():
        fold = calibration.folds.get(number)
        reference, head = (fold.reference, fold.head) if fold else (base, None)
        scores = reference.score(values_of(files.iloc[own], base, head))
        flagged[own] = reference.flagged(scores, group, ALPHA)
    return flagged


def _judged(real: pd.DataFrame, calibration: Calibration) -> pd.DataFrame:
    """Each real file's most suspicious picture, as for the archive's files."""
    base = calibration.references["image"]
    return real.iloc[highest_of_each(real["key"].to_numpy(), base.score(values_of(real, base)))]
