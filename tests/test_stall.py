import numpy as np
import pytest
from scipy import stats

from nullsift.detectors.backbones import Backbone
from nullsift.detectors.calibration.whitening import Moments, Whitening
from nullsift.detectors.statistics.d3 import D3
from nullsift.detectors.statistics.stall import StallSpatial, StallTemporal

SPATIAL, TEMPORAL, PACE = (
    each("name", Backbone("none")) for each in (StallSpatial, StallTemporal, D3)
)


def clips(count, width=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 16, width)).cumsum(axis=1) * np.arange(1, width + 1)


def transcribed_log_likelihood(real, rows):
    """Shrink the covariance, whiten, and take a standard Gaussian's log-density."""
    covariance, width = np.cov(real.T, bias=True), real.shape[1]
    squares, trace = np.trace(covariance @ covariance), np.trace(covariance)
    share = (squares + trace**2) / ((len(real) + 1) * (squares - trace**2 / width))
    covariance = (1 - share) * covariance + share * trace / width * np.eye(width)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (rows - real.mean(axis=0)).T)
    return stats.norm.logpdf(white).sum(axis=0)


def directions(clip):
    steps = [b - a for a, b in zip(clip, clip[1:], strict=False) if (a != b).any()]  # noqa: RUF007
    return np.array([step / np.linalg.norm(step) for step in steps])


@pytest.mark.parametrize("width", [6, 80])
def test_both_branches_match_the_formulas(width):
    real, clip = clips(50, width), clips(1, width, seed=1)[0]
    clip[5] = clip[4]
    expected = {
        SPATIAL: transcribed_log_likelihood(real[:, 8], clip).max(),
        TEMPORAL: transcribed_log_likelihood(
            np.concatenate([*map(directions, real)]), directions(clip)
        ).min(),
    }
    for branch, value in expected.items():
        whitening = Whitening.fit(Moments.of(np.concatenate([*map(branch.whitening_rows, real)])))
        assert branch.summarise(clip, whitening) == pytest.approx(value, rel=1e-9)


def test_moments_of_shards_equal_one_pass():
    rows = clips(40).reshape(-1, 6).astype(np.float32) + 100
    first, second, third = map(Moments.of, np.split(rows, [7, 300]))
    merged = first + second + third
    np.testing.assert_allclose(merged.mean, rows.mean(axis=0, dtype=float))
    np.testing.assert_allclose(merged.covariance, np.cov(rows.T, bias=True), atol=1e-8)


def test_d3_is_zero_at_a_steady_pace():
    assert PACE.summarise(np.outer(np.arange(16), [3.0, 4.0]), None) == 0
    assert PACE.summarise(np.array([[0.0], [1], [3], [4]]), None) == 1
