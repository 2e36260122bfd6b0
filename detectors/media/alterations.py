"""Degradations and augmentation applied to a whole decoded file."""

from dataclasses import replace

import numpy as np
from PIL import Image

from nullsift.detectors.media.degradations import (
    FRAME_DEGRADATIONS,
    IMAGE_DEGRADATIONS,
    augment,
    degrade,
    scale,
)
from nullsift.detectors.media.types import Kind, Media

AUGMENT = "augment"
REENCODINGS = {f"h264:{crf}": crf for crf in (23, 28, 33, 38, 43)}
DEGRADATIONS: dict[Kind, list[str]] = {
    "image": list(IMAGE_DEGRADATIONS),
    "video": [*FRAME_DEGRADATIONS, *REENCODINGS],
}


def alter(media: Media, alteration: str, seed: int) -> Media:
    """Apply a degradation by name, or `AUGMENT`. Equal seeds make equal changes."""
    rng = np.random.default_rng(seed)
    windows = []
    for window in media.windows:
        frames = [media.in_srgb(frame) for frame in window.frames]
        if media.kind == "video":
            frames = _alter_clip(frames, alteration, rng)
        elif alteration == AUGMENT:
            frames = [augment(frames[0], rng)]
        else:
            frames = [degrade(frames[0], alteration, rng)]
        windows.append(replace(window, frames=tuple(frames)))
    return replace(media, windows=tuple(windows), colour_transform=None)


def _alter_clip(
    frames: list[Image.Image], name: str, rng: np.random.Generator
) -> list[Image.Image]:
    from nullsift.detectors.media.video import reencode  # Images work without PyAV.

    if name in FRAME_DEGRADATIONS:
        return [FRAME_DEGRADATIONS[name](frame, rng) for frame in frames]
    if name in REENCODINGS:
        return reencode(frames, REENCODINGS[name])
    # Generated clips tend to be crisper and squarer than real ones, which must not give them away.
    width, height = frames[0].size
    margin = max(0.0, width - height * rng.uniform(1, 2.4)) / 2
    factor = min(1.0, rng.uniform(0.6, 1.6))
    frames = [scale(frame.crop((margin, 0, width - margin, height)), factor) for frame in frames]
    return reencode(frames, int(rng.integers(18, 32)))
