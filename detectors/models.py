"""A trained model: one head for each kind of media, with what it learned from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from nullsift.detectors.artefacts import Arrays, ReadFile, pack, prefixed, under, unpack
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.media.types import Kind
from nullsift.detectors.views import Region

# `compact` is a probe that keeps features.
Method = Literal["probe", "compact", "mlorc"]


@dataclass(frozen=True)
class Layout:
    """What a head reads."""

    kind: Kind
    backbone: Backbone
    views: tuple[Region, ...]
    blocks: tuple[int, ...]
    patch_step: int = 1


@dataclass(frozen=True)
class Head:
    method: Method
    layout: Layout
    weights: Arrays
    # Counts and validation figures, for the card and for the contamination warning.
    results: Mapping[str, Any]
    # What the first look of its gate reads.
    look: Layout | None = None
    # Of its statistic, and so of its result columns.
    name: str = "probe"

    def without_gate(self) -> Self:
        """Every picture still gets the first look, whose features its heads may read."""
        if not self.look:
            return self
        return replace(self, weights={**self.weights, "threshold": np.array([-np.inf])})


@dataclass(frozen=True)
class Model:
    heads: tuple[Head, ...]
    # Content keys of the source files, which no reference may include.
    trained_on: np.ndarray
    settings: Mapping[str, Any]
    # The files as read, so that the id stays the same whatever a later release would write.
    stored: Mapping[str, bytes] | None = field(default=None, repr=False)

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        if self.stored:
            return self.stored
        arrays = {"trained_on": self.trained_on}
        for head in self.heads:
            arrays |= prefixed(head.name, head.weights)
        heads = {
            head.name: {
                "method": head.method,
                "layout": asdict(head.layout),
                "results": head.results,
                "look": head.look and asdict(head.look),
            }
            for head in self.heads
        }
        return pack("model", {"heads": heads, "settings": self.settings}, arrays)

    @cached_property
    def id(self) -> str:
        return fingerprint_bytes(self.files["model.json"])

    @classmethod
    def read(cls, read: ReadFile) -> Self:
        header, arrays, stored = unpack("model", read)
        heads = tuple(
            Head(
                head["method"],
                _layout(head["layout"]),
                under(name, arrays),
                head["results"],
                _layout(head["look"]) if head.get("look") else None,
                name,
            )
            for name, head in header["heads"].items()
        )
        return cls(heads, arrays["trained_on"], header["settings"], stored)

    def without_gates(self) -> Self:
        """The model that looks at every picture in full."""
        if not any(head.look for head in self.heads):
            return self
        return replace(self, heads=tuple(head.without_gate() for head in self.heads), stored=None)


def _layout(stored: dict[str, Any]) -> Layout:
    parts = Backbone(**stored["backbone"]), tuple(stored["views"]), tuple(stored["blocks"])
    return Layout(stored["kind"], *parts, stored.get("patch_step", 1))
