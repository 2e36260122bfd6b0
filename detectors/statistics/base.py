"""What a statistic is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nullsift.detectors.backbones import Backbone, Pass, Tokens
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import fingerprint
from nullsift.detectors.media.types import Kind

if TYPE_CHECKING:
    from torch import Tensor

    from nullsift.detectors.calibration.aggregation import Tail

# Heat maps are kept on a grid of this side.
EVIDENCE_SIDE = 8


@dataclass(frozen=True)
class Gate:
    """A cheap first look. Only a frame whose first value reaches the threshold is measured in full.

    The gated statistic's values are the look's and then its own, which are zeros for the others.
    """

    look: Statistic
    threshold: float
    # Of both together.
    width: int


class Statistic(ABC):
    """Names the passes that it needs, and turns their tokens into one number. Owns no model.

    A subclass gives `passes` and `measure`; the rest has defaults.
    """

    kinds: tuple[Kind, ...] = ("image",)
    # The side on which generated media fall.
    tail: Tail = "both"
    # Exempt from the selection of independent statistics.
    always_kept = False
    # Its share in a weighted rule, unless the settings give one.
    weight = 1.0
    # Whether the calibration fits a whitening to `whitening_rows` for `summarise`.
    whitened = False
    # For a statistic that needs another sort of network than the settings' backbone.
    own_backbone: Backbone | None = None
    # Measured values are rounded to this at once, so that stored ones rank as fresh ones do.
    dtype: type[np.floating] = np.float32
    # Whether its measured values are compact features, on which further heads can be fitted.
    has_features = False
    gate: Gate | None = None
    # How many of those features every picture has, where a gate leaves the others zero.
    look_width = 0

    def __init__(self, name: str, backbone: Backbone, parameter: str | None = None) -> None:
        self.name, self.backbone, self.parameter = name, backbone, parameter

    @property
    @abstractmethod
    def passes(self) -> Sequence[Pass]:
        """The passes, all on one backbone."""

    @abstractmethod
    def measure(self, *tokens: Tokens) -> Tensor:
        """One value or vector per frame, from one `Tokens` per pass. Runs beside the model."""

    def locate(self, *tokens: Tokens) -> Tensor | None:
        """How suspicious each patch of the first pass is, as (frames, patches), if known."""
        return None

    def summarise(self, series: np.ndarray, whitening: Whitening | None) -> float:
        """The statistic of one window, from its measured values as (frames, width)."""
        return float(series.mean())

    def summarise_all(self, series: np.ndarray, whitening: Whitening | None) -> np.ndarray:
        """`summarise` for many windows, given as (windows, frames, width)."""
        if type(self).summarise is Statistic.summarise:
            return series.mean(axis=(1, 2)).astype(float)
        return np.array([self.summarise(each, whitening) for each in series], float)

    def whitening_rows(self, series: np.ndarray) -> np.ndarray:
        return series

    @property
    def measurement(self) -> str:
        """With the passes, this identifies what `measure` computes."""
        return f"{type(self).__qualname__}:{self.parameter}"

    @cached_property
    def raw_column(self) -> str:
        """Where measured values are kept. Statistics that measure the same thing share it."""
        passes = [
            (p.backbone.identity if p.backbone else None, p.view.identity) for p in self.passes
        ]
        return f"raw_{fingerprint(self.measurement, self.kinds, passes)}"

    def number(self, default: float, low: float, high: float) -> float:
        """The parameter after the colon, as a number above `low` and up to `high`."""
        try:
            value = default if self.parameter is None else float(self.parameter)
        except ValueError:
            value = np.nan
        if not low < value <= high:
            raise UsageError(
                f"{self.name}: the parameter must be above {low:g} and at most {high:g}"
            )
        return value
