"""Dividing the references into groups, so that each group spends the rate on its own files only."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

POOLED = "all"
LEFTOVERS = "other"
MIN_REFERENCES = 100


def sorted_by_segment(scores: np.ndarray, segments: np.ndarray) -> dict[str, np.ndarray]:
    """The scores of each segment that is large enough to stand alone, and all of them."""
    names, members, counts = np.unique(segments, return_inverse=True, return_counts=True)
    groups = np.split(scores[np.lexsort((scores, members))], np.cumsum(counts)[:-1])
    large = {str(n): g for n, g in zip(names, groups, strict=True) if len(g) >= MIN_REFERENCES}
    return large | {POOLED: np.sort(scores)}


@dataclass(frozen=True)
class Partition:
    """Named segments, and one group for the files of small or unseen ones.

    It follows from the references alone, never from alpha or from the files being scored.
    """

    # Sorted scores, by the name that a row's `segment` gives.
    groups: Mapping[str, np.ndarray]
    leftovers: str
    # The smallest named segment, where the leftovers are too few without its references.
    lender: str | None

    @classmethod
    def of(cls, scores: Mapping[str, np.ndarray]) -> Self:
        """From what `sorted_by_segment` gave."""
        pool = scores[POOLED]
        named = {name: each for name, each in scores.items() if name not in (POOLED, LEFTOVERS)}
        lender = None
        if len(pool) - sum(map(len, named.values())) < MIN_REFERENCES:
            lender = min(named, key=lambda name: (len(named[name]), name), default=None)
        rest = _without(pool, [each for name, each in named.items() if name != lender])
        leftovers = POOLED if len(rest) == len(pool) else LEFTOVERS
        return cls(named | {leftovers: rest}, leftovers, lender)

    def group_of(self, segment: str) -> str:
        return segment if segment in self.groups else self.leftovers

    def rivals(self, group: str) -> list[np.ndarray]:
        """The references that a file is ranked among. With two sets, its worse rank counts.

        The lender's files are ranked among their own, for their segment's rate, and among the
        leftovers, which may then spend what the lender's files don't.
        """
        names = (group, self.leftovers) if group == self.lender else (group,)
        return [self.groups[name] for name in names]


def _without(pool: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    """The sorted pool, less one occurrence of each score in `parts`."""
    values, counts = np.unique(pool, return_counts=True)
    for part in parts:
        np.subtract.at(counts, np.searchsorted(values, part), 1)
    return np.repeat(values, counts)
