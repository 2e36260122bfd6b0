"""Two linear heads on compact features: for pictures that a gate stopped, and for the others."""

import numpy as np


def went_on(features: np.ndarray, look_width: int) -> np.ndarray:
    """Which rows the gate let through. The others have only zeros after its look."""
    return np.count_nonzero(features[:, look_width : look_width + 2], axis=1) > 0


def apply_heads(
    features: np.ndarray, look_width: int, slopes: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    # A model's own heads read one column each, so converting the rest would be most of the work.
    read = np.flatnonzero(slopes.any(axis=0))
    both = features[:, read].astype(float) @ slopes[:, read].T + intercepts
    return np.where(went_on(features, look_width), both[:, 1], both[:, 0])
