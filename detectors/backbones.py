"""Descriptions of networks. They are cheap to pass around; weights load only inside an actor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from nullsift.detectors import hub
from nullsift.detectors.errors import UsageError, require_extra
from nullsift.detectors.views import View

if TYPE_CHECKING:
    from torch import Tensor

Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class Taps:
    """The outputs that a pass must give. The network stops after the deepest."""

    cls: bool = False
    patches: bool = False
    blocks: tuple[int, ...] = ()

    def __or__(self, other: Taps) -> Taps:
        blocks = tuple(sorted({*self.blocks, *other.blocks}))
        return Taps(self.cls or other.cls, self.patches or other.patches, blocks)

    def deepest(self, depth: int) -> int:
        """The last block that has to run, in a network of `depth` blocks."""
        if not all(1 <= block <= depth for block in self.blocks):
            raise UsageError(f"the backbone has blocks 1 to {depth}, not {list(self.blocks)}")
        return depth if self.cls or self.patches else max(self.blocks)

    @property
    def names(self) -> list[str | int]:
        return [*["cls"] * self.cls, *["patches"] * self.patches, *self.blocks]


@dataclass(frozen=True)
class Tokens:
    """What one pass gave for a batch of frames, in fp32."""

    # uint8, (frames, 3, height, width), after the view's noise and resizing.
    pixels: Tensor
    outputs: Mapping[str | int, Tensor]

    @property
    def cls(self) -> Tensor:
        """(frames, width): the class token, or a convolutional net's pooled features."""
        return self.outputs["cls"]

    @property
    def patches(self) -> Tensor:
        """(frames, patches, width): the last layer's patch tokens, without registers."""
        return self.outputs["patches"]

    def block(self, number: int) -> Tensor:
        """The class token, then the patch tokens, after a block counted from 1."""
        return self.outputs[number]


@dataclass(frozen=True)
class Adapter:
    """LoRA weights, merged into the backbone when it loads."""

    id: str
    weights: Mapping[str, np.ndarray] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Backbone:
    """A vision model on the Hugging Face hub or in a folder."""

    name: str
    revision: str | None = None
    adapter: Adapter | None = None

    def pinned(self) -> Self:
        """Fix the revision. Fails if the weights can't be had."""
        name, revision = hub.pin(self.name, self.revision)
        return replace(self, name=name, revision=revision)

    @property
    def identity(self) -> tuple[str | None, ...]:
        return self.revision, self.adapter.id if self.adapter else None


@dataclass(frozen=True)
class ClassifierBackbone(Backbone):
    """A network with its classification head. Its logits stand where the class token would."""


@dataclass(frozen=True)
class DiffusionBackbone(Backbone):
    """Two models, joined by `+`, inside one of `networks.diffusion.NETWORKS`."""

    network: str = ""

    def pinned(self) -> Self:
        require_extra("train", "diffusers")
        names, revisions = zip(*(hub.pin(*part) for part in self.parts), strict=True)
        return replace(self, name="+".join(names), revision="+".join(revisions))

    @property
    def parts(self) -> list[tuple[str, str | None]]:
        names = self.name.split("+")
        if len(names) != 2:
            raise UsageError(f"{self.name} must name two models, joined by +")
        return list(
            zip(names, self.revision.split("+") if self.revision else [None, None], strict=True)
        )


@dataclass(frozen=True)
class Pass:
    """One view through one backbone. Without a backbone, it gives the pixels alone."""

    backbone: Backbone | None
    view: View
    taps: Taps = Taps()
