"""A head that `adapt` fitted on the features that another statistic stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nullsift.detectors.backbones import Pass, Tokens
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.statistics.base import Statistic

if TYPE_CHECKING:
    from torch import Tensor

ADAPTED = "adapted"


def look_width(source: Statistic) -> int:
    """How many features every picture has, where a gate leaves the others zero."""
    return getattr(source, "look_width", 0)


def went_on(source: Statistic, features: np.ndarray) -> np.ndarray:
    return np.asarray(features[:, look_width(source) :].any(axis=1))


class AdaptedHead(Statistic):
    """Two linear heads: the first for pictures that a gate stopped, the second for the others."""

    tail = "high"

    def __init__(self, source: Statistic, slopes: np.ndarray, intercepts: np.ndarray) -> None:
        super().__init__(ADAPTED, source.backbone)
        self.source, self.slopes, self.intercepts = source, slopes, intercepts
        self.dtype, self.raw_column = source.dtype, source.raw_column

    @property
    def passes(self) -> Sequence[Pass]:
        return self.source.passes

    def measure(self, *tokens: Tokens) -> Tensor:
        return self.source.measure(*tokens)

    def summarise_all(self, series: np.ndarray, whitening: Whitening | None) -> np.ndarray:
        features = series[:, 0]
        both = features.astype(float) @ self.slopes.T + self.intercepts
        return np.where(went_on(self.source, features), both[:, 1], both[:, 0])
