"""Choosing a decoder."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO

from PIL import Image

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.animation import Animation, is_animation
from nullsift.detectors.media.colour import srgb_transform
from nullsift.detectors.media.image import decode_image, is_image, open_image
from nullsift.detectors.media.stills import MAX_MOMENTS, sample_stills
from nullsift.detectors.media.types import DAMAGE, FRAMING, MAX_IMAGE_BYTES, Clip, Media
from nullsift.detectors.media.windows import FRAME_SIDE, sample_clip


def decode(file: IO[bytes], max_windows: int = 1, framing: int = FRAMING) -> Media:
    """Decode by content, whatever the file is called. `max_windows` is for moving clips."""
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise UnreadableError("empty file")
    try:
        if not _holds_image(file):
            with _open_clip(file) as clip:
                return sample_clip(clip, max_windows, framing)
        if size > MAX_IMAGE_BYTES:
            raise UnreadableError(f"too large: {size:,} bytes, and the limit for an image is 1 GiB")
        image = open_image(file)
        if is_animation(image):
            return _decode_animation(image, max_windows, framing)
        return decode_image(image, framing)
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise UnreadableError(f"truncated or damaged: {cause}") from error


def _decode_animation(image: Image.Image, max_windows: int, framing: int) -> Media:
    animation = Animation(image)
    if len(animation.ends) <= MAX_MOMENTS:
        media = sample_stills(animation, framing, [0.0, *animation.ends[:-1].tolist()])
    else:
        media = sample_clip(animation, max_windows, framing)
    if media.kind == "video":
        return media
    return replace(media, colour_transform=srgb_transform(image), format=str(image.format))


def pixel_count(file: IO[bytes]) -> int:
    """An image's size by its header; 0 for a video, and for a header that `decode` will refuse."""
    with suppress(UnreadableError, *DAMAGE):
        if _holds_image(file):
            return math.prod(open_image(file).size)
    return 0


def frames_at(file: IO[bytes], times: Sequence[float]) -> tuple[list[Image.Image], float]:
    """Small upright frames of a clip or animation at rising times, and its length in seconds."""
    with _open_clip(file) as clip:
        return [clip.read([time], FRAME_SIDE)[0] for time in times], clip.seconds


def _holds_image(file: IO[bytes]) -> bool:
    file.seek(0)
    head = file.read(16)
    file.seek(0)
    return is_image(head)


@contextmanager
def _open_clip(file: IO[bytes]) -> Iterator[Clip]:
    if _holds_image(file):
        yield Animation(open_image(file))
        return
    from nullsift.detectors.media.video import Video, open_container  # Images work without PyAV.

    with open_container(file) as container:
        yield Video(container, file)
