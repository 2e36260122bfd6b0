"""Animated GIF, WebP, PNG and AVIF, read as video."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageSequence

from nullsift.detectors.media.image import flatten
from nullsift.detectors.media.types import MAX_FRAME_PIXELS, require_at_most, shrunk


def is_animation(image: Image.Image) -> bool:
    # The further pictures of an MPO, TIFF or HEIC file are pages or depth maps.
    return image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False)


class Animation:
    def __init__(self, image: Image.Image) -> None:
        require_at_most(MAX_FRAME_PIXELS, *image.size)
        self.image, self.size = image, image.size
        self.ends = np.cumsum([_seconds_shown(frame) for frame in ImageSequence.Iterator(image)])
        self.seconds = float(self.ends[-1])

    def read(self, times: Sequence[float], side: float) -> list[Image.Image]:
        return [self._frame_at(time, shrunk(self.size, side)) for time in times]

    def _frame_at(self, time: float, size: tuple[int, int]) -> Image.Image:
        index = min(int(np.searchsorted(self.ends, time + 1e-6)), len(self.ends) - 1)
        if index < self.image.tell():
            self.image.seek(0)
        self.image.seek(index)
        return flatten(self.image).resize(size, Image.Resampling.BICUBIC)


def _seconds_shown(frame: Image.Image) -> float:
    frame.load()  # WebP tells a frame's duration only once it is decoded.
    milliseconds = frame.info.get("duration") or 0
    return milliseconds / 1000 if milliseconds > 10 else 0.1  # The rule that browsers follow.
