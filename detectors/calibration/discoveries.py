"""False-discovery control, and what can be said of the files that it picks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import digamma

CONFIDENCE = 0.95
SIMULATIONS = 2000
THRESHOLDS = 100
# A p-value is a ratio of whole numbers, which rounding must not push over a threshold.
ROUNDING = 1 + 1e-9

# An estimate, and the ends of its 95% interval.
Estimate = tuple[float, float, float]


@dataclass(frozen=True)
class Tally:
    """Distinct p-values in rising order, and the number of findings at or below each.

    Tests of the same thing make one finding, though each counts among the `tests`. That only makes
    Benjamini-Hochberg stricter, and keeps reposts from vouching for each other.
    """

    p_values: np.ndarray
    findings: np.ndarray
    tests: int

    @classmethod
    def of(cls, smallest_p_values: np.ndarray, tests: int) -> Self:
        """From the smallest p-value of each finding. Those too large to matter may be left out."""
        p_values, counts = np.unique(smallest_p_values, return_counts=True)
        return cls(p_values, np.cumsum(counts), tests)

    def found(self, thresholds: np.ndarray | float) -> np.ndarray:
        return np.append(0, self.findings)[np.searchsorted(self.p_values, thresholds, "right")]

    def q_values(self, p_values: np.ndarray) -> np.ndarray:
        """Benjamini-Hochberg: the smallest false-discovery rate at which each p-value passes."""
        rates = self.p_values * self.tests / self.findings
        from_here_on = np.minimum.accumulate(np.append(rates, 1.0)[::-1])[::-1]
        own = p_values * self.tests / np.maximum(1, self.found(p_values))
        return np.minimum(own, from_here_on[np.searchsorted(self.p_values, p_values)])

    def passing(self, fdr: float) -> int:
        passes = self.q_values(self.p_values) <= fdr * ROUNDING
        return int(self.findings[passes].max(initial=0))


class Stratum(NamedTuple):
    """The files of one segment that had the same number of windows."""

    segment: str
    references: int
    windows: int
    files: int


@dataclass(frozen=True)
class Chance:
    """How many files would fall under each p-value up to `highest`, if all were real."""

    strata: Sequence[Stratum]
    highest: float

    def expected(self, threshold: float) -> float:
        return sum(
            each.files * each.windows * float(_ranks(each, threshold)) / (each.references + 1)
            for each in self.strata
        )

    def at_most(self, thresholds: np.ndarray | float) -> np.ndarray:
        """A bound that holds at all thresholds at once, and so at one that the scores chose."""
        grid, bounds = self._envelope
        return bounds[np.searchsorted(grid * ROUNDING, thresholds)]

    @cached_property
    def _envelope(self) -> tuple[np.ndarray, np.ndarray]:
        lowest = min([self.highest, *(1 / (each.references + 1) for each in self.strata)])
        grid = np.geomspace(lowest, self.highest, THRESHOLDS)
        counts = self._simulate(grid)
        ordered = np.sort(counts, axis=1)
        # Each simulation's highest standing among the others, at any threshold.
        standing = np.max(list(map(np.searchsorted, ordered, counts)), axis=0)
        bounds = ordered[:, np.quantile(standing, CONFIDENCE, method="higher")]
        return grid, np.maximum(1, bounds)  # No score rules out that one file is real.

    def _simulate(self, grid: np.ndarray) -> np.ndarray:
        """Counts as (thresholds, simulations). The references' luck is most of their spread."""
        rng, means = np.random.default_rng(0), np.zeros((len(grid), SIMULATIONS))
        by_segment = defaultdict(list)
        for stratum in self.strata:
            by_segment[stratum.segment, stratum.references].append(stratum)
        for strata in by_segment.values():
            wanted = np.array([_ranks(each, grid) for each in strata])
            ranks = np.unique(wanted)
            # Gaps between references as exponentials, which vary a little more than the true ones.
            gaps = rng.gamma(np.diff(ranks, prepend=0)[:, None], size=(len(ranks), SIMULATIONS))
            shares_above = gaps.cumsum(axis=0) / (strata[0].references + 1)
            for each, own in zip(strata, wanted, strict=True):
                means += each.files * each.windows * shares_above[np.searchsorted(ranks, own)]
        return rng.poisson(np.diff(means, axis=0, prepend=0)).cumsum(axis=0)


def _ranks(stratum: Stratum, thresholds: np.ndarray | float) -> np.ndarray:
    return np.floor(thresholds * ROUNDING * (stratum.references + 1) / stratum.windows)


def false_flags(tally: Tally, chance: Chance, fdr: float) -> Estimate:
    """The real ones among the findings that pass. Scores give no lower bound but 0."""
    if not (passing := tally.passing(fdr)):
        return 0.0, 0.0, 0.0
    cutoff = float(tally.p_values[tally.findings == passing][0])
    most = float(np.minimum(passing, _real_at_most(tally, chance, fdr, cutoff)))
    real_share = 1 - generated_share(tally, chance, fdr)[0]
    return min(most, chance.expected(cutoff) * real_share), 0.0, most


def generated_share(tally: Tally, chance: Chance, fdr: float) -> Estimate:
    """The share in excess of chance. Any number may pass for real, so the upper bound is 1."""
    thresholds = tally.p_values[tally.p_values <= chance.highest]
    excess = tally.found(thresholds) - _real_at_most(tally, chance, fdr, thresholds)
    least = float(excess.max(initial=0)) / tally.tests
    if not least:
        return 0.0, 0.0, 1.0
    expected = chance.expected(chance.highest)
    storey = (float(tally.found(chance.highest)) - expected) / (tally.tests - expected)
    return max(least, storey), least, 1.0


def _real_at_most(
    tally: Tally, chance: Chance, fdr: float, thresholds: np.ndarray | float
) -> np.ndarray:
    """The bound, doubled for a queue that may owe its very existence to bad luck.

    People read only the queues that are not empty, and among those bad luck is far more common.
    """
    near = tally.p_values[tally.p_values <= chance.highest]
    needed = np.ceil(near * tally.tests / fdr / ROUNDING)
    stands_without_luck = (tally.found(near) - chance.at_most(near) > needed).any()
    bounds = chance.at_most(thresholds)
    return bounds if stands_without_luck or not tally.passing(fdr) else 2 * (bounds + 1)


def references_needed(tally: Tally, chance: Chance, fdr: float) -> int | None:
    """For an empty queue: the size with which findings that outrank every reference would pass.

    None if the present size would have done, and no file got that far.
    """
    floors = np.array([each.windows / (each.references + 1) for each in chance.strata])
    floors = np.unique(floors[floors <= chance.highest])
    at_the_top = int((tally.found(floors * ROUNDING) - tally.found(floors / ROUNDING)).sum())
    if not tally.tests or (not at_the_top and floors.min(initial=1) <= fdr / tally.tests):
        return None
    return math.ceil(tally.tests / (fdr * max(1, at_the_top)) / ROUNDING) - 1


def under_any_dependence(simes: np.ndarray, tests: np.ndarray) -> np.ndarray:
    """Hommel's p-value for a group of tests, from Simes's: the least of `tests * p_(k) / k`."""
    harmonic_numbers = digamma(tests + 1) - digamma(1)
    return np.minimum(1.0, simes * harmonic_numbers)
