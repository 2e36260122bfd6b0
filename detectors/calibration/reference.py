"""The real files of one population, and how a new file is ranked among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nullsift.detectors.calibration.aggregation import Rule, Tail, aggregate, log_p
from nullsift.detectors.calibration.ecdf import Ecdf, share_at_least, share_at_most
from nullsift.detectors.calibration.independence import Selection, select
from nullsift.detectors.calibration.rates import flagged_ranks
from nullsift.detectors.calibration.segments import POOLED, Partition, sorted_by_segment

MIN_FILES = 200
MAX_FITTING_FILES = 50_000

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Vote:
    """How one statistic takes part in the aggregate."""

    tail: Tail = "both"
    weight: float = 1.0
    required: bool = False
    preferred: bool = False


def fitting_share(files: int) -> int:
    """How many files shape the score. The others, at least half, only rank it."""
    return min(files // 2, max(300, files // 10), MAX_FITTING_FILES)


def highest_of_each(files: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Where each file's highest score is, in order of file. The earliest wins a tie."""
    order = np.lexsort((-scores, files))
    return order[np.unique(files[order], return_index=True)[1]]


@dataclass(frozen=True)
class Reference:
    rule: Rule
    selection: Selection
    votes: Mapping[str, Vote]
    ecdfs: Mapping[str, Ecdf]
    # Sorted, from files that played no part in the fields above. That is what makes p valid.
    scores: Mapping[str, np.ndarray]
    values: Values

    @classmethod
    def fit(
        cls,
        fitting: Values,
        held_out: Values,
        segments: np.ndarray,
        votes: Mapping[str, Vote],
        rule: Rule,
        files: np.ndarray | None = None,
    ) -> Self:
        """`segments` has each held-out row's segment, and `files` its file, if some have several.

        A file counts with its highest score, as it would when scored.
        """
        ecdfs = {name: Ecdf.fit(fitting[name]) for name in votes}
        selection = select(
            list(votes),
            _log_ps(fitting, ecdfs, votes),
            rule,
            required=[name for name, vote in votes.items() if vote.required],
            preferred=[name for name, vote in votes.items() if vote.preferred],
        )
        votes = {name: votes[name] for name in selection.kept}
        ecdfs = {name: ecdfs[name] for name in selection.kept}
        scores = cls(rule, selection, votes, ecdfs, {}, {}).score(held_out)
        judged = np.arange(len(scores)) if files is None else highest_of_each(files, scores)
        by_segment = sorted_by_segment(scores[judged], segments[judged])
        values = {name: np.sort(held_out[name][judged]) for name in selection.kept}
        return cls(rule, selection, votes, ecdfs, by_segment, values)

    @property
    def size(self) -> int:
        return len(self.scores[POOLED])

    @cached_property
    def partition(self) -> Partition:
        return Partition.of(self.scores)

    def score(self, values: Values) -> np.ndarray:
        weights = np.array([vote.weight for vote in self.votes.values()])
        return aggregate(_log_ps(values, self.ecdfs, self.votes), self.rule, weights)

    def p_value(self, scores: np.ndarray, segment: str = POOLED) -> np.ndarray:
        return np.max([share_at_least(each, scores) for each in self._rivals(segment)], axis=0)

    def flagged(
        self, scores: np.ndarray, segment: str, alpha: float, confidence: float | None = None
    ) -> np.ndarray:
        bars = []
        for each in self._rivals(segment):
            ranks = flagged_ranks(len(each), alpha, confidence)
            bars.append(each[-ranks] if ranks else np.inf)
        return scores > max(bars)

    def statistic_p_value(self, name: str, values: np.ndarray) -> np.ndarray:
        high, low = (share(self.values[name], values) for share in (share_at_least, share_at_most))
        both = np.minimum(1.0, 2 * np.minimum(high, low))
        return {"high": high, "low": low, "both": both}[self.votes[name].tail]

    def _rivals(self, segment: str) -> list[np.ndarray]:
        return self.partition.rivals(self.partition.group_of(segment))


def _log_ps(values: Values, ecdfs: Mapping[str, Ecdf], votes: Mapping[str, Vote]) -> np.ndarray:
    return np.column_stack(
        [log_p(ecdfs[name](values[name]), vote.tail) for name, vote in votes.items()]
    )
