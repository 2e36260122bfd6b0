"""The review's claims, on simulated archives. Each draws its own references."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from nullsift.detectors.calibration.discoveries import (
    ROUNDING,
    Chance,
    Stratum,
    Tally,
    false_flags,
    generated_share,
)
from nullsift.detectors.calibration.ecdf import share_at_least

# Strata as (references, windows, files), the generated share, its distance, and the rate.
ARCHIVES = {
    "one real file": ([(110, 1, 1)], 0, 0, 0.05),
    "one real file, many references": ([(20_000, 1, 1)], 0, 0, 0.05),
    "a few real files": ([(2000, 1, 20)], 0, 0, 0.05),
    "real files, a loose rate": ([(1000, 1, 200)], 0, 0, 0.2),
    "100,000 real files": ([(1000, 1, 100_000)], 0, 0, 0.05),
    "real segments": ([(100, 1, 5), (300, 1, 20), (3000, 1, 30)], 0, 0, 0.1),
    "a small reference": ([(110, 1, 50)], 0.4, 6, 0.05),
    "a queue that barely exists": ([(400, 1, 1000)], 0.07, 3.5, 0.05),
    "a queue only with bad luck": ([(1000, 1, 5000)], 0.018, 8, 0.05),
    "weak fakes": ([(1000, 1, 5000)], 0.1, 2, 0.05),
    "fakes that pass for real": ([(1000, 1, 1000)], 0.5, 0, 0.05),
    "segments": ([(3000, 1, 5000), (200, 1, 500), (100, 1, 40)], 0.05, 3, 0.05),
    "clips": ([(1000, 1, 300), (1000, 8, 700)], 0.25, 4, 0.05),
    "100,000 files": ([(3000, 1, 100_000)], 0.03, 3, 0.05),
}


def simulate(rng, strata, share, distance):
    """The p-values and labels of the files that could matter."""
    references = {size: np.sort(rng.normal(size=size)) for size, _, _ in strata}
    p_values, fake = [], []
    for size, windows, files in strata:
        is_fake = np.arange(files) < round(share * files)
        scores = rng.normal(size=(windows, files)).max(axis=0) + distance * is_fake
        p_values.append(windows * share_at_least(references[size], scores[scores > 0.5]))
        fake.append(is_fake[scores > 0.5])
    return np.minimum(1, np.concatenate(p_values)), np.concatenate(fake)


def plausible(failures, trials, rate):
    return stats.binom.sf(failures - 1, trials, rate) > 0.01


@pytest.mark.parametrize("name", ARCHIVES)
def test_the_bounds_cover_among_all_reviews_and_among_those_with_a_queue(name):
    strata, share, distance, fdr = ARCHIVES[name]
    rng, tests = np.random.default_rng(0), sum(files for *_, files in strata)
    chance = Chance([Stratum(str(each[0]), *each) for each in strata], max(fdr, 0.05))
    trials, seen, false_shares = 60 if tests > 10_000 else 400, Counter(), []
    for _ in range(trials):
        p_values, fake = simulate(rng, strata, share, distance)
        tally = Tally.of(p_values, tests)
        queue = tally.q_values(p_values) <= fdr * ROUNDING
        real = np.sum(queue & ~fake)
        seen["queues"] += queue.any()
        seen["too many real"] += real > false_flags(tally, chance, fdr)[2]
        seen["too few generated"] += generated_share(tally, chance, fdr)[1] > share + 1e-9
        false_shares.append(real / max(1, queue.sum()))
    assert plausible(seen["too many real"], seen["queues"], 0.05), seen
    assert plausible(seen["too few generated"], trials, 0.05), seen
    assert np.mean(false_shares) <= fdr + 2.5 * stats.sem(false_shares)


def test_the_bounds_say_something_where_the_evidence_is_strong():
    p_values, _ = simulate(np.random.default_rng(0), [(3000, 1, 10_000)], 0.1, 4)
    tally, chance = Tally.of(p_values, 10_000), Chance([Stratum("all", 3000, 1, 10_000)], 0.05)
    expected, _, most = false_flags(tally, chance, 0.05)
    assert expected == pytest.approx(0.045 * tally.passing(0.05), rel=0.15)
    assert most < 0.12 * tally.passing(0.05)
    estimate, least, _ = generated_share(tally, chance, 0.05)
    assert 0.085 < least < 0.1
    assert estimate == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_bound_covers_when_near_copies_score_alike(share):
    rng, pictures, seen = np.random.default_rng(0), 60, Counter()
    copies = np.where(np.arange(pictures) % 10 == 9, 30, 1)
    owner, fake = np.repeat(np.arange(pictures), copies), np.arange(pictures) < share * pictures
    chance = Chance([Stratum("all", 3000, 1, len(owner))], 0.05)
    for _ in range(600):
        own = rng.normal(size=pictures) + 4 * fake
        scores = 0.96 * own[owner] + 0.28 * rng.normal(size=len(owner))
        smallest = np.ones(pictures)
        np.minimum.at(smallest, owner, share_at_least(np.sort(rng.normal(size=3000)), scores))
        tally = Tally.of(smallest, len(owner))
        queue = tally.q_values(smallest) <= 0.05
        seen["queues"] += queue.any()
        seen["too many real"] += np.sum(queue & ~fake) > false_flags(tally, chance, 0.05)[2]
    assert plausible(seen["too many real"], seen["queues"], 0.05), seen
    assert seen["queues"] > 500 if share else plausible(seen["queues"], 600, 0.05)


def test_q_values_are_those_of_scipy():
    p_values = np.ceil(np.random.default_rng(0).random(500) ** 3 * 200) / 200
    expected = stats.false_discovery_control(p_values)
    assert Tally.of(p_values, 500).q_values(p_values) == pytest.approx(expected)
