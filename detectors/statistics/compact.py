"""A probe that keeps compact features of each picture, so that a later head needs no new pass."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nullsift.detectors.artefacts import under
from nullsift.detectors.backbones import Tokens
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.identity import fingerprint_arrays
from nullsift.detectors.models import Head
from nullsift.detectors.statistics.base import EVIDENCE_SIDE, Gate
from nullsift.detectors.statistics.heads import apply_heads
from nullsift.detectors.statistics.probe import Probe, probe_features

if TYPE_CHECKING:
    from torch import Tensor


class Embedding(Probe):
    """A probe's score, and then the principal components of what it reads."""

    dtype = np.float16

    @property
    def width(self) -> int:
        return 1 + self.head.weights["components"].shape[1]

    def measure(self, *tokens: Tokens) -> Tensor:
        import torch

        centred = probe_features(tokens, self.layout) - self.tensors["mean"]
        components = (centred * self.tensors["scale"]) @ self.tensors["components"]
        return torch.cat([super().measure(*tokens).float()[:, None], components], dim=1)

    def locate(self, *tokens: Tokens) -> Tensor:
        """On one grid, however many patches the pass saw."""
        from torch.nn.functional import adaptive_avg_pool2d

        terms = super().locate(*tokens)
        assert terms is not None
        grids = terms.unflatten(1, (round(terms.shape[1] ** 0.5), -1))
        return adaptive_avg_pool2d(grids, EVIDENCE_SIDE).flatten(1)


class CompactProbe(Embedding):
    """Measures the features of its gate's look, if it has one, and then those of its full pass.

    `slopes` and `intercepts` hold two linear heads on them: for pictures that the gate stopped,
    and for the others.
    """

    has_features = True

    def __init__(self, name: str, head: Head, model_id: str) -> None:
        super().__init__(name, head, model_id)
        if head.look:
            look = Embedding(name, Head("probe", head.look, under("look", head.weights), {}), "")
            self.look_width = look.width
            self.gate = Gate(look, head.weights["threshold"].item(), look.width + self.width)

    @cached_property
    def measurement(self) -> str:
        """Heads on the same features share their stored column."""
        features = {
            name: array
            for name, array in self.head.weights.items()
            if name not in ("slopes", "intercepts")
        }
        return f"compact features {self.layout.blocks} {fingerprint_arrays(features)}"

    def summarise(self, series: np.ndarray, whitening: Whitening | None) -> float:
        return float(self.summarise_all(series[None], whitening)[0])

    def summarise_all(self, series: np.ndarray, whitening: Whitening | None) -> np.ndarray:
        weights = self.head.weights
        return apply_heads(series[:, 0], self.look_width, weights["slopes"], weights["intercepts"])
