"""Ridge classifiers and principal components from moments, so that their rows never have to meet.

The last column of all moments here is the target, -1 or 1.
"""

from collections.abc import Iterable

import numpy as np
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

from nullsift.detectors.artefacts import Arrays, prefixed
from nullsift.detectors.calibration.whitening import Moments

# In float16, they keep a stored picture under 2.5 KB.
FEATURES, LOOK_FEATURES = 1024, 320
# Puts every picture that the gate stopped below those that went on, whose scores stay within ±5.
STOPPED_OFFSET = -20.0


def labelled_moments(features: np.ndarray, is_fake: np.ndarray, weights: np.ndarray) -> Moments:
    return Moments.of(np.column_stack([features, 2.0 * is_fake - 1]), weights)


def fit_linear(views: Iterable[Moments], penalty: float, components: int = 0) -> Arrays:
    """A ridge for each view, averaged, and as many of their principal components as asked for.

    Moments of all views together would take gigabytes.
    """
    fits = [_fit_view(moments, penalty, components) for moments in views]
    coefficients = np.concatenate([each["coefficients"] for each in fits]) / len(fits)
    weights = {
        "coefficients": coefficients.astype(np.float32),
        "intercept": np.mean([each["intercept"] for each in fits], keepdims=True),
    }
    if not components:
        return weights
    axes = scipy.linalg.block_diag(*(each["axes"] for each in fits))
    variances = np.concatenate([each["variances"] for each in fits])
    axes = axes[:, np.argsort(-variances)[:components]]
    # Any fixed axes will do, so they lose nothing by being stored as bytes.
    step = np.abs(axes).max() / 127
    deviations = np.concatenate([each["deviations"] for each in fits])
    return weights | {
        "mean": np.concatenate([each["mean"] for each in fits]).astype(np.float32),
        # The first component then varies about as much as the score.
        "scale": (step / deviations / np.sqrt(variances.max())).astype(np.float32),
        "components": np.rint(axes / step).astype(np.int8),
    }


def compact_weights(full: Arrays, look: Arrays | None = None, threshold: float = 0.0) -> Arrays:
    """A `CompactProbe` whose heads pick out the scores that the two fits put first."""
    start = 1 + look["components"].shape[1] if look else 0
    slopes = np.zeros((2, start + 1 + full["components"].shape[1]))
    slopes[0, 0] = slopes[1, start] = 1
    weights = {**full, "slopes": slopes, "intercepts": np.array([STOPPED_OFFSET, 0.0])}
    if not look:
        return weights
    return weights | prefixed("look", look) | {"threshold": np.array([threshold], np.float16)}


def fit_heads(moments: Moments, look_width: int, penalty: float) -> Arrays:
    """New heads on compact features. Both aim at the same target, so their scores compare."""
    covariance, width = moments.covariance, len(moments.mean) - 1
    slopes = np.zeros((2, width))
    for head, read in enumerate((look_width or width, width)):
        # Not standardised: that would blow up the faint components, which are mostly noise.
        own = covariance[:read, :read].copy()
        slopes[head, :read] = _solve(own, covariance[:read, -1], penalty / moments.count)
    return {"slopes": slopes, "intercepts": moments.mean[-1] - slopes @ moments.mean[:-1]}


def _fit_view(moments: Moments, penalty: float, components: int) -> dict[str, np.ndarray]:
    covariance, mean = moments.covariance, moments.mean[:-1]
    deviations = np.sqrt(np.maximum(np.diag(covariance)[:-1], 1e-12))
    correlations = covariance[:-1, :-1]
    correlations /= np.outer(deviations, deviations)
    fit = {"mean": mean, "deviations": deviations}
    if components:
        count = min(components, len(mean))
        fit["axes"], fit["variances"], _ = randomized_svd(
            correlations.astype(np.float32), count, n_iter=2, random_state=0
        )
    target = covariance[:-1, -1] / deviations
    coefficients = _solve(correlations, target, penalty / moments.count) / deviations
    return fit | {"coefficients": coefficients, "intercept": moments.mean[-1] - coefficients @ mean}


def _solve(covariance: np.ndarray, target: np.ndarray, penalty: float) -> np.ndarray:
    """`penalty` is relative to the total variance. Overwrites `covariance`."""
    covariance[np.diag_indices_from(covariance)] += penalty * np.trace(covariance) + 1e-12
    return np.asarray(scipy.linalg.solve(covariance, target, assume_a="pos", overwrite_a=True))
