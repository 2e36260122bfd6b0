"""What decoding produces, and the limits that it keeps."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from PIL import Image

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.colour import ColourTransform

Kind = Literal["image", "video"]
# Left, top, right and bottom.
Box = tuple[float, float, float, float]
WHOLE = (0.0, 0.0, 1.0, 1.0)

MAX_IMAGE_BYTES = 2**30
MAX_IMAGE_PIXELS = 300_000_000
MAX_FRAME_PIXELS = 70_000_000
MIN_SIDE = 64
# The way of finding the picture inside a frame; 0 judges the whole file. It shapes the score, so a
# calibration keeps the one that its references went through.
FRAMING = 1

NOT_MEDIA = "not an image or video in a supported format"
NO_FRAME = "truncated or damaged: no frame can be decoded"
BLANK = "blank: one flat colour"
# What the libraries raise for bytes that make no sense.
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, struct.error)


@dataclass(frozen=True)
class Window:
    """A run of consecutive frames that is judged as one.

    An image has a window of one frame for each picture in it, the largest first. A clip
    without motion is an image too, whose windows start at the moments that they show.
    """

    start_seconds: float
    frames: tuple[Image.Image, ...]
    # The part of the upright file that the frames show, as shares of its width and height.
    box: Box = WHOLE


@dataclass(frozen=True)
class Media:
    """Upright RGB frames, or the reason why the file has nothing to judge."""

    kind: Kind
    width: int
    height: int
    windows: tuple[Window, ...] = ()
    abstention: str | None = None
    # Left for later, because converting a 224 px view costs far less than converting the photo.
    colour_transform: ColourTransform | None = None
    format: str = "video"

    def in_srgb(self, picture: Image.Image) -> Image.Image:
        """Convert a frame, or a part of one, to sRGB."""
        return self.colour_transform.apply(picture) if self.colour_transform else picture


class Clip(Protocol):
    """A video or an animation, upright."""

    size: tuple[int, int]
    seconds: float

    def read(self, times: Sequence[float], side: float) -> list[Image.Image]:
        """The frames on screen at rising times, shrunk until their shorter side is `side`."""


def shrunk(size: tuple[int, int], side: float) -> tuple[int, int]:
    factor = min(1.0, side / min(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def require_at_most(limit: int, width: int, height: int) -> None:
    if width * height > limit:
        raise UnreadableError(
            f"too large: {width}x{height} pixels, and the limit is {limit // 10**6} megapixels"
        )


def too_small(width: int, height: int) -> str | None:
    if min(width, height) >= MIN_SIDE:
        return None
    return f"too small: {width}x{height} pixels, and the shorter side needs {MIN_SIDE}"
