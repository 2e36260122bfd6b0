"""A head that `adapt` fitted on the features that another statistic stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nullsift.detectors.backbones import Pass, Tokens
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.heads import apply_heads

if TYPE_CHECKING:
    from torch import Tensor

ADAPTED = "adapted"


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
        return apply_heads(series[:, 0], self.source.look_width, self.slopes, self.intercepts)
