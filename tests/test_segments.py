"""The rate over mixes of large, small and unseen segments, as seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from nullsift.detectors.calibration.drift import check_drift
from nullsift.detectors.calibration.reference import Reference
from nullsift.detectors.calibration.segments import Partition, sorted_by_segment

REFERENCES, ALPHA = 1500, 0.01
# Each segment's share of the traffic, and its mean score.
MIXES = {
    "a few that score high": {"big": (0.97, 0), "few": (0.03, 3)},
    "a few that score low": {"big": (0.87, 0), "mid": (0.08, 1), "few": (0.05, -3)},
    "enough leftovers": {"big": (0.88, 0), **{f"few {n}": (0.04, n + 1) for n in range(3)}},
    "on the edge of standing alone": {"big": (0.87, 0), "a": (0.065, 3), "b": (0.065, -1)},
    "most never seen": {"big": (0.9, 0), **{f"one {n}": (0.1 / 500, 3) for n in range(500)}},
    "seldom seen": {"big": (0.6, 0), "mid": (0.3995, 1), "rare": (0.0005, 9)},
    "all small": {f"few {n}": (1 / 30, n / 10) for n in range(30)},
}


def reference_of(scores, segments):
    return Reference("stouffer", None, {}, {}, sorted_by_segment(scores, segments), {})


def true_rates(mix, confidence, runs=300):
    """For each calibration, the share of each segment's real files that it would flag."""
    rng, names = np.random.default_rng(0), np.array(list(mix))
    shares, means = np.transpose(list(mix.values()))
    rates, is_named = np.empty((2, runs, len(mix)))
    for run in range(runs):
        drawn = rng.choice(len(mix), REFERENCES, p=shares)
        scores = rng.normal(means[drawn])
        reference = reference_of(scores, names[drawn])
        groups, bars = np.array([reference.partition.group_of(name) for name in names]), {}
        for group in set(groups):
            is_flagged = reference.flagged(scores + 1e-9, group, ALPHA, confidence)
            bars[group] = scores[is_flagged].min(initial=np.inf)
        rates[run] = stats.norm.sf([bars[group] for group in groups], means)
        is_named[run] = groups == names
    return rates @ shares, [
        rates[own == 1, n] for n, own in enumerate(is_named.T) if own.sum() > 30
    ]


@pytest.mark.parametrize("mix", MIXES)
def test_the_rate_holds_overall_and_in_each_named_segment(mix):
    overall, named = true_rates(MIXES[mix], None)
    assert overall.mean() > ALPHA / 4
    for rates in (overall, *named):
        assert rates.mean() <= ALPHA + 3 * stats.sem(rates)


@pytest.mark.parametrize("mix", MIXES)
def test_with_confidence_it_holds_in_that_share_of_calibrations(mix):
    overall, named = true_rates(MIXES[mix], 0.95)
    assert overall.mean() > ALPHA / 20
    for rates in (overall, *named):
        assert (rates > ALPHA).sum() <= stats.binom.ppf(0.999, len(rates), 0.05)


@pytest.mark.parametrize(
    ("counts", "groups", "lender"),
    [
        ({"a": 200, "b": 100, "c": 60, "d": 40}, {"a": 200, "b": 100, "other": 100}, None),
        ({"a": 200, "b": 100, "c": 99}, {"a": 200, "b": 100, "other": 199}, "b"),
        ({"a": 200, "b": 100}, {"a": 200, "b": 100, "other": 100}, "b"),
        ({"a": 200, "c": 5}, {"a": 200, "all": 205}, "a"),
        ({"c": 60, "d": 60}, {"all": 120}, None),
        ({"a": 100, "other": 100, "all": 100}, {"a": 100, "other": 200}, None),
    ],
)
def test_every_group_resolves_the_default_alpha(counts, groups, lender):
    segments = np.repeat(list(counts), list(counts.values()))
    partition = Partition.of(sorted_by_segment(np.arange(len(segments)) % 7, segments))
    assert {name: len(scores) for name, scores in partition.groups.items()} == groups
    assert partition.lender == lender


def test_leftovers_that_borrow_references_have_not_drifted():
    rng = np.random.default_rng(1)
    segments = np.repeat(["big", "few"], [1940, 60])
    reference = reference_of(rng.normal(3.0 * (segments == "few")), segments)
    fresh = {
        "big": reference.p_value(rng.normal(0, size=4850), "big"),
        "all": reference.p_value(rng.normal(3, size=150), "few"),
    }
    overall, checks = check_drift(fresh, {"big": 1940, "all": 2000}, ALPHA, {"all": "big"})
    assert (overall.verdict, overall.files) == ("holds", 5000)
    assert list(checks) == ["big", "all with big"]
