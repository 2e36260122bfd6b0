"""A linear probe on the class token and mean patch token of a frozen backbone's middle blocks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from nullsift.detectors.backbones import Pass, Taps, Tokens
from nullsift.detectors.models import Head, Layout
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.views import Cut, View

if TYPE_CHECKING:
    from torch import Tensor


def probe_features(views: Sequence[Tokens], layout: Layout) -> Tensor:
    """A row for each frame, ordered by view, then block, then pooling."""
    import torch

    features = []
    for tokens, number in product(views, layout.blocks):
        cls, patches = tokens.block(number)[:, 0], tokens.block(number)[:, 1:]
        features += [
            cls,
            patches.mean(dim=1),
            *([_motion(patches)] if layout.kind == "video" else []),
        ]
    return torch.cat(features, dim=1)


def _motion(patches: Tensor) -> Tensor:
    """How much each channel changed since the frame before. The first frame borrows the next's."""
    change = (patches.diff(dim=0).abs().mean(dim=1) + 1e-3).log()
    return change[[0, *range(len(change))]]


class ProbeFeatures(Statistic):
    """What the probe is fitted on: one vector per image, or per window of a clip."""

    def __init__(self, layout: Layout, name: str = "features") -> None:
        super().__init__(name, layout.backbone)
        self.layout, self.kinds = layout, (layout.kind,)

    @property
    def measurement(self) -> str:
        return f"probe features {self.layout.blocks}"

    @property
    def passes(self) -> list[Pass]:
        taps = Taps(blocks=self.layout.blocks)
        views = (View(Cut(each), patch_step=self.layout.patch_step) for each in self.layout.views)
        return [Pass(self.backbone, view, taps) for view in views]

    def measure(self, *tokens: Tokens) -> Tensor:
        features = probe_features(tokens, self.layout)
        return features.mean(dim=0, keepdim=True) if self.layout.kind == "video" else features


class Probe(ProbeFeatures):
    tail = "high"
    always_kept = True

    def __init__(self, name: str, head: Head, model_id: str) -> None:
        super().__init__(head.layout, name)
        self.head, self.model_id = head, model_id
        # Training-free statistics would dilute it. On clips, STALL's two branches are its equal.
        self.weight = 4.0 if head.layout.kind == "image" else 2.0

    @property
    def measurement(self) -> str:
        return self.model_id

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The head's own weights, without those of its parts, on the model's device."""
        import torch

        from nullsift.detectors.networks.gpu import current_device

        own = ((name, array) for name, array in self.head.weights.items() if "/" not in name)
        return {name: torch.tensor(array, device=current_device()).float() for name, array in own}

    def measure(self, *tokens: Tokens) -> Tensor:
        # In float64, since large terms of opposite signs cancel.
        terms = probe_features(tokens, self.layout).double() * self.tensors["coefficients"]
        return terms.sum(dim=1) + self.head.weights["intercept"].item()

    def locate(self, *tokens: Tokens) -> Tensor | None:
        """Each patch's term in the first view's mean patch tokens."""
        blocks = [tokens[0].block(number)[:, 1:] for number in self.layout.blocks]
        shape = len(self.layout.views), len(blocks), -1, blocks[0].shape[-1]
        slopes = self.tensors["coefficients"].view(shape)[0, :, 1]
        terms = [patches @ slope for patches, slope in zip(blocks, slopes, strict=True)]
        return sum(terms[1:], terms[0])
