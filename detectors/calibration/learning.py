"""Fitting heads on an archive's features, so that none ranks a file that it learned from.

Files are rows of a frame, with `key`, `segment`, a `stat_NAME` for each vote, and a raw column.
"""

import operator
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pandas as pd
import scipy.linalg
from scipy import stats

from nullsift.detectors.calibration.adaptation import FOLDS, Fold
from nullsift.detectors.calibration.ecdf import Ecdf
from nullsift.detectors.calibration.real_files import fit_reference
from nullsift.detectors.calibration.reference import Reference, Values, Vote
from nullsift.detectors.calibration.whitening import Moments
from nullsift.detectors.statistics.adapted import ADAPTED, AdaptedHead
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.heads import went_on

FAKE_LABELS = ("fake", "declared")
# Unjudged files count as real, unless they score among this top share of real ones. Where fakes
# far outnumber verdicts, the head would otherwise learn to tell judged fakes from other fakes.
SUSPICIOUS_SHARE = 0.05
PENALTY = 1.0
# With more files the penalty fades no further, since the fakes, which stay few, set the noise.
MAX_FILES_FOR_PENALTY = 2000
# The head for files that the gate stopped is fitted where fakes are rarer, so it comes out flatter.
# Left so, it would hardly ever lift one past the files that went on.
STOPPED_STRETCH = 1.5
# A head that learned only noise costs most of the catch, so its gain must be this sure.
SIGNIFICANCE = 0.01
# In standard deviations of real files. Fakes share heads and fitting files, whose luck the test
# does not see.
MIN_GAIN = 0.1
MIN_FAKES = 5


class Learner:
    """`examples` also have a `label`: "fake", "declared", "real" or "unjudged"."""

    def __init__(
        self, source: Statistic, base: Reference, real: pd.DataFrame, examples: pd.DataFrame
    ) -> None:
        self.source, self.base, self.real = source, base, real
        self.fitting = real[(real["side"] == "fitting") & (real["window"] == 0)]
        self.width = features_of(real[:1], source).shape[1]
        # A head that had met a reference would score it unlike a fresh file.
        examples = examples[~examples["key"].isin(real["key"])]
        bar = np.quantile(base.score(values_of(self.fitting, base)), 1 - SUSPICIOUS_SHARE)
        is_ordinary = base.score(values_of(examples, base)) <= bar
        examples = examples[is_ordinary | (examples["label"] != "unjudged")]
        examples = examples.assign(target=examples["label"].isin(FAKE_LABELS))
        folds = [examples[examples["key"] % FOLDS == number] for number in range(FOLDS)]
        self.fakes = [each[each["target"]] for each in folds]
        self.moments = [self._moments(each) for each in folds if len(each)]
        self.numbers = [number for number, each in enumerate(folds) if len(each)]
        # The head weighs as much as all other votes together. With more, generators that no verdict
        # has covered would be lost.
        weight = float(np.linalg.norm([vote.weight for vote in base.votes.values()]))
        votes = {**base.votes, ADAPTED: Vote("high", weight)}
        self.votes = {name: replace(vote, required=True) for name, vote in votes.items()}
        self.head_without = cache(self._head_without)

    def fold(self, number: int) -> Fold | None:
        """`None` if the old ranking is no worse.

        Neither the fold's files nor the references have a say in the head, or in whether it is
        used: choosing by them would pick the ranking that happens to flag more.
        """
        if not self._helps(number):
            return None
        head = self.head_without(frozenset([number]))
        real = self.real.assign(**{f"stat_{ADAPTED}": _summaries(head, self.real)})
        return Fold(head, fit_reference(real, self.votes, self.base.rule))

    def _helps(self, number: int) -> bool:
        """Whether fakes that a head did not fit move up among real files.

        Counting flags would not do: verdicts come from the top of the old ranking, where it often
        flags them all.
        """
        others = [n for n, fakes in enumerate(self.fakes) if n != number and len(fakes)]
        if len(others) < 2 or sum(len(self.fakes[n]) for n in others) < MIN_FAKES:
            return False
        heads = {other: self.head_without(frozenset([number, other])) for other in others}
        gains = np.hstack([self._gains(head, self.fakes[other]) for other, head in heads.items()])
        margin = stats.t.isf(SIGNIFICANCE, len(gains) - 1) * stats.sem(gains)
        return bool(gains.mean() - margin > MIN_GAIN)

    def _gains(self, head: AdaptedHead, fakes: pd.DataFrame) -> np.ndarray:
        """Each fake's rise on the normal scale of the fitting files' scores."""
        fitting, own = (values_of(each, self.base, head) for each in (self.fitting, fakes))
        ecdfs = {name: Ecdf.fit(values) for name, values in fitting.items()}

        def standing(votes: Mapping[str, Vote]) -> np.ndarray:
            scorer = replace(self.base, votes=votes, ecdfs=ecdfs)
            return Ecdf.fit(scorer.score(fitting))(scorer.score(own))

        return standing(self.votes) - standing(self.base.votes)

    def _moments(self, files: pd.DataFrame) -> tuple[Moments, Moments]:
        """Of the gate's features for all files, and of all features for those that went on."""
        features = features_of(files, self.source)
        rows = np.column_stack([features, files["target"]]).astype(float)
        look = [*range(self.source.look_width), -1]
        return Moments.of(rows[:, look]), Moments.of(
            rows[went_on(features, self.source.look_width)]
        )

    def _head_without(self, numbers: Collection[int]) -> AdaptedHead:
        kept = [m for n, m in zip(self.numbers, self.moments, strict=True) if n not in numbers]
        slopes, intercepts = np.zeros((2, self.width)), np.zeros(2)
        for part, shares in enumerate(zip(*kept, strict=True)):
            total = reduce(operator.add, shares)
            if total.count and len(total.mean) > 1:
                found, intercepts[part] = _ridge(total, self.source.look_width)
                slopes[part, : len(found)] = found
        stretch = np.array([STOPPED_STRETCH, 1.0])
        return AdaptedHead(self.source, slopes * stretch[:, None], intercepts * stretch)


def separability(
    source: Statistic, base: Reference, one: pd.DataFrame, other: pd.DataFrame
) -> float:
    """The AUC with which features tell two sets of files apart, less two standard errors.

    Suspicious files are left out of both, so that the fakes in an archive don't count as drift.
    """
    files = pd.concat([one.assign(target=False), other.assign(target=True)])
    scores = base.score(values_of(files, base))
    files = files[scores <= np.quantile(scores[: len(one)], 0.8)]
    features = features_of(files, source)[:, : source.look_width or None].astype(float)
    target, in_first_half = files["target"].to_numpy(), files["key"].to_numpy() % 2 == 0
    if np.bincount(2 * target + in_first_half, minlength=4).min() == 0:
        return 0.5
    guesses = np.empty(len(files))
    for half in (in_first_half, ~in_first_half):
        slopes, _ = _ridge(Moments.of(np.column_stack([features, target])[~half]), 0)
        guesses[half] = stats.rankdata(features[half] @ slopes) / half.sum()
    pairs = target.sum() * (~target).sum()
    auc = stats.mannwhitneyu(guesses[target], guesses[~target]).statistic / pairs
    return float(auc - 2 * np.sqrt(len(files) / 12 / pairs))


def features_of(files: pd.DataFrame, source: Statistic) -> np.ndarray:
    return np.frombuffer(b"".join(files[source.raw_column]), source.dtype).reshape(len(files), -1)


def values_of(files: pd.DataFrame, base: Reference, head: AdaptedHead | None = None) -> Values:
    values = {name: files[f"stat_{name}"].to_numpy() for name in base.votes}
    return values | ({ADAPTED: _summaries(head, files)} if head else {})


def _summaries(head: AdaptedHead, files: pd.DataFrame) -> np.ndarray:
    return head.summarise_all(features_of(files, head)[:, None], None)


def _ridge(moments: Moments, look_width: int) -> tuple[np.ndarray, float]:
    """The target is the last column. The gate's features and the others count alike.

    Features are scaled only halfway to unit variance: going all the way would magnify the weakest
    principal components, which are mostly noise.
    """
    covariance = moments.covariance
    inner, with_target = covariance[:-1, :-1], covariance[:-1, -1]
    deviations = np.sqrt(np.maximum(np.diag(inner), 1e-6))
    passes = [each for each in np.split(deviations, [look_width]) if len(each)]
    scales = np.concatenate([each * each.sum() for each in passes])
    penalties = PENALTY * len(passes) * scales / min(moments.count, MAX_FILES_FOR_PENALTY)
    slopes = scipy.linalg.solve(inner + np.diag(penalties), with_target, assume_a="pos")
    return slopes, float(moments.mean[-1] - slopes @ moments.mean[:-1])
