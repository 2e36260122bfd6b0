"""Choosing a decoder."""

import io
from typing import IO

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.animation import decode_animation, is_animation
from nullsift.detectors.media.image import decode_image, is_image, open_image
from nullsift.detectors.media.types import FRAMING, MAX_IMAGE_BYTES, Media


def decode(file: IO[bytes], max_windows: int = 1, framing: int = FRAMING) -> Media:
    """Decode by content, whatever the file is called."""
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise UnreadableError("empty file")
    file.seek(0)
    head = file.read(16)
    file.seek(0)
    if not is_image(head):
        from nullsift.detectors.media.video import decode_video  # Images work without PyAV.

        return decode_video(file, max_windows)
    if size > MAX_IMAGE_BYTES:
        raise UnreadableError(f"too large: {size:,} bytes, and the limit for an image is 1 GiB")
    image = open_image(file)
    return (
        decode_animation(file, max_windows) if is_animation(image) else decode_image(image, framing)
    )
