"""The guarantees, as seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from nullsift.detectors.calibration.drift import check_drift
from nullsift.detectors.calibration.ecdf import Ecdf, share_at_least
from nullsift.detectors.calibration.independence import select
from nullsift.detectors.calibration.rates import flagged_ranks, rate_bound, references_needed
from nullsift.detectors.calibration.reference import Reference, Vote, fitting_share
from nullsift.detectors.calibration.segments import POOLED

RULES = ["stouffer", "min-p"]
POPULATIONS = {
    "independent": lambda rng, n: rng.normal(size=(n, 4)),
    "strongly dependent": lambda rng, n: rng.normal(size=(n, 1)) + 0.1 * rng.normal(size=(n, 4)),
    "dependent in the tails": lambda rng, n: stats.multivariate_t(np.zeros(4), df=2).rvs(n, rng),
    "ties": lambda rng, n: rng.integers(0, 4, (n, 4)).astype(float),
    "one constant": lambda rng, n: rng.normal(size=(n, 4)) * [0, 1, 1, 1],
    "all constant": lambda rng, n: np.ones((n, 4)),
}


def named(values):
    return dict(zip("abcd", values.T, strict=False))


def fit(values, rule="stouffer", vote=None, segments=None):
    split = fitting_share(len(values))
    segments = np.full(len(values), POOLED) if segments is None else segments
    votes = dict.fromkeys(named(values), vote or Vote())
    return Reference.fit(
        named(values[:split]), named(values[split:]), segments[split:], votes, rule
    )


def p_values(reference, values, segment=POOLED):
    return reference.p_value(reference.score(named(values)), segment)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("keep_all", [False, True])
@pytest.mark.parametrize("population", POPULATIONS)
def test_the_rate_holds(rule, population, keep_all):
    rng, draw = np.random.default_rng(1), POPULATIONS[population]
    vote = Vote(required=keep_all)
    p = np.array([p_values(fit(draw(rng, 500), rule, vote), draw(rng, 500)) for _ in range(80)])
    for alpha in (0.01, 0.1):
        rates = (p <= alpha).mean(axis=1)
        assert rates.mean() <= alpha + 3 * stats.sem(rates)
        if "constant" not in population and population != "ties":
            assert rates.mean() > alpha / 2


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("extreme", [-1e6, 1e6])
def test_an_extreme_input_gets_the_smallest_p(rule, population, extreme):
    rng = np.random.default_rng(2)
    for _ in range(10):
        values = POPULATIONS[population](rng, 300)
        reference = fit(values, rule)
        outlier = np.median(values, axis=0, keepdims=True)
        outlier[0, "abcd".index(reference.selection.kept[0])] = extreme
        assert p_values(reference, outlier) == 1 / (reference.size + 1)


def test_an_ecdf_rises_strictly_beyond_its_sample():
    ecdf = Ecdf.fit(np.array([1.0, 2, 2, 3]))
    assert (np.diff(ecdf(np.linspace(-100, 100, 999))) > 0).all()


@pytest.mark.parametrize("rule", RULES)
def test_selection_drops_copies_and_constants_and_says_why(rule):
    values = np.log(np.random.default_rng(3).random((2000, 4)))
    values[:, 1], values[:, 3] = values[:, 0], -1
    selection = select("abcd", values, rule, preferred=["b"])
    assert selection.kept == ["b", "c"]
    assert selection.dropped["a"].startswith("depends on b")
    assert selection.dropped["d"].startswith("constant")
    assert select("abcd", values, rule, required=["a"], preferred=["b"]).kept == ["a", "c"]


def test_independent_statistics_survive_a_small_sample():
    samples = np.log(np.random.default_rng(4).random((100, 100, 3)))
    assert sum(len(select("abc", values, "stouffer").kept) == 3 for values in samples) >= 90


def test_a_weight_shifts_power_to_its_statistic():
    values = np.random.default_rng(5).normal(size=(600, 2))
    votes = {"a": Vote(weight=5), "b": Vote()}
    for rule in RULES:
        reference = Reference.fit(
            named(values[:300]), named(values[300:]), np.full(300, POOLED), votes, rule
        )
        first, second = reference.score(named(np.array([[2, 0.5], [0.5, 2]])))
        assert first > second


@pytest.mark.parametrize(
    ("alpha", "confidence", "needed"), [(0.01, None, 99), (0.01, 0.95, 299), (0.001, 0.95, 2995)]
)
def test_references_needed(alpha, confidence, needed):
    assert references_needed(alpha, confidence) == needed
    assert [flagged_ranks(n, alpha, confidence) for n in (needed - 1, needed)] == [0, 1]


def test_the_upper_bound_covers_95_percent_of_calibrations():
    true_rates = np.sort(np.random.default_rng(6).random((4000, 499)), axis=1)[:, 4]
    assert (true_rates <= rate_bound(499, 5)).mean() == pytest.approx(0.95, abs=0.015)


def test_segments_hold_the_rate_in_a_minority_where_pooling_fails():
    rng, rates = np.random.default_rng(7), []
    for _ in range(20):
        is_minor = rng.random(5000) < 0.1
        values = rng.normal(2.5 * is_minor)[:, None]
        reference = fit(values, vote=Vote("high"), segments=np.where(is_minor, "minor", "major"))
        fresh = rng.normal(2.5, size=(2000, 1))
        in_pool = p_values(fit(values, vote=Vote("high")), fresh)
        rates.append([(p <= 0.01).mean() for p in (in_pool, p_values(reference, fresh, "minor"))])
    pooled, segmented = np.mean(rates, axis=0)
    assert pooled > 0.08
    assert segmented < 0.012


@pytest.mark.parametrize(
    ("shift", "files", "expected"),
    [(0, 5000, "holds"), (0, 30, "too few files"), (0.8, 300, "drifted")],
)
def test_drift(shift, files, expected):
    rng, verdicts = np.random.default_rng(10), []
    for _ in range(100):
        fresh = share_at_least(np.sort(rng.normal(size=3000)), rng.normal(shift, size=files))
        verdicts.append(check_drift({"all": fresh}, {"all": 3000}, 0.01)[0].verdict)
    assert verdicts.count(expected) >= 95


def test_an_unlucky_reference_is_not_said_to_hold():
    fresh = share_at_least(np.linspace(0, 0.97, 100), np.linspace(0, 1, 2000))
    assert check_drift({"all": fresh}, {"all": 100}, 0.01)[0].verdict == "too few references"
