"""JPEGs that end a little early, which browsers show as if they were whole."""

import io
import re

import numpy as np
from PIL import Image

END_MARKER = b"\xff\xd9"
MAX_MISSING_SHARE = 0.03
BLOCK_ROWS = 16
# The scan that brings a progressive JPEG's brightness to its last bit and highest frequency.
LAST_SCAN = rb"\xff\xda\x00\x08\x01%b.[^\x00]\x3f[\x00\x10]"


def nearly_whole(data: bytes) -> Image.Image | None:
    """The loaded picture, unless enough is missing to show."""
    image = Image.open(io.BytesIO(data + END_MARKER), formats=["JPEG"])
    try:
        image.load()
    except OSError:
        return None
    if image.info.get("progressive"):
        brightness = re.escape(bytes([image.layer[0][0]]))  # type: ignore[attr-defined]
        return image if re.search(LAST_SCAN % brightness, data, re.DOTALL) else None
    # The decoder fills what is missing with one grey.
    top = max(0, int(image.height * (1 - MAX_MISSING_SHARE)) - 2 * BLOCK_ROWS)
    foot = np.asarray(image.crop((0, top, image.width, image.height)))
    return None if (abs(foot[2:].astype(np.int16) - 128) <= 1).all() else image
