"""Whether fresh real files still behave as the reference promised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import betabinom

from nullsift.detectors.calibration.rates import flagged_ranks, rate_interval

# A shift shows at these levels with far fewer files than at alpha alone.
FURTHER_LEVELS = (0.05, 0.2)
FALSE_ALARM_RATE = 0.01
# "holds" means that the files rule out this multiple of alpha.
RULED_OUT = 2

Verdict = Literal["holds", "drifted", "too few files", "too few references", "no promise"]


@dataclass(frozen=True)
class RateCheck:
    files: int
    flagged: int
    interval: tuple[float, float]
    verdict: Verdict


def check_drift(
    p_values: Mapping[str, np.ndarray],
    references: Mapping[str, int],
    alpha: float,
    lenders: Mapping[str, str] = {},
) -> tuple[RateCheck, dict[str, RateCheck]]:
    """Over all files, and by segment. A sound calibration counts as drifted in 1% of checks.

    Leftovers that borrow a segment's references are promised a rate only with its files.
    """
    levels, nothing = {alpha, *FURTHER_LEVELS}, np.empty(0)
    checks = {}
    for segment, fresh in p_values.items():
        name = f"{segment} with {lenders[segment]}" if segment in lenders else segment
        fresh = np.concatenate([fresh, p_values.get(lenders.get(segment, ""), nothing)])
        surprise = min(_chance_of_as_many(fresh, references[segment], level) for level in levels)
        has_drifted = surprise < FALSE_ALARM_RATE / (len(levels) * len(p_values))
        checks[name] = _check(fresh, alpha, has_drifted)
    any_drifted = any(check.verdict == "drifted" for check in checks.values())
    return _check(np.concatenate([nothing, *p_values.values()]), alpha, any_drifted), checks


def _check(fresh: np.ndarray, alpha: float, has_drifted: bool) -> RateCheck:
    flagged = int((fresh <= alpha).sum())
    low, high = rate_interval(flagged, len(fresh))
    verdict: Verdict = "too few files"
    if has_drifted:
        verdict = "drifted"
    elif high <= RULED_OUT * alpha and high < 1:
        verdict = "holds"
    elif low > alpha:
        # Above alpha, but by no more than the luck of so small a reference explains.
        verdict = "too few references"
    return RateCheck(len(fresh), flagged, (low, high), verdict)


def _chance_of_as_many(fresh: np.ndarray, references: int, level: float) -> float:
    """Files that share a reference give a beta-binomial count, not a binomial one."""
    ranks = flagged_ranks(references, level)
    if not ranks:
        return 1.0
    return float(
        betabinom.sf((fresh <= level).sum() - 1, len(fresh), ranks, references + 1 - ranks)
    )
