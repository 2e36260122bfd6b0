"""Recognising a file by its content."""

import hashlib
import io
from typing import IO

from nullsift.actors.listed import Source
from nullsift.detectors.media.image import is_image
from nullsift.detectors.media.types import MAX_IMAGE_BYTES

# Of a larger video only some windows are decoded, so reading all of it would cost the most.
MAX_WHOLE_VIDEO_BYTES = 8 * 2**20
RANGES, RANGE_BYTES = 8, 64 * 2**10


def content_hash(source: Source) -> str:
    """The file's SHA-256. For a large video, that of its size and of ranges spread over it."""
    with opened(source) as file:
        # Past the buffer, which would transfer far more than each range.
        direct = getattr(file, "raw", file)
        size = direct.seek(0, io.SEEK_END)
        direct.seek(0)
        if size <= MAX_WHOLE_VIDEO_BYTES or (size <= MAX_IMAGE_BYTES and is_image(direct.read(16))):
            direct.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        digest = hashlib.sha256(f"{size} bytes".encode())
        for number in range(RANGES):
            direct.seek((size - RANGE_BYTES) * number // (RANGES - 1))
            digest.update(direct.read(RANGE_BYTES))
        return digest.hexdigest()


def opened(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source()
