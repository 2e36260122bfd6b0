"""A clip with no second of motion, such as a slideshow, judged by its frames as pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.framing import MAX_PICTURES, picture_windows
from nullsift.detectors.media.types import BLANK, NO_FRAME, Clip, Media, too_small

MAX_MOMENTS = MAX_PICTURES
# In grey levels of a thumbnail.
BLANK_DEVIATION = 2.0
NEW_PICTURE_STEP = 12.0


def thumbnail(frame: Image.Image) -> np.ndarray:
    return np.asarray(frame.convert("L").resize((48, 48), Image.Resampling.BOX), np.float32)


def sample_stills(clip: Clip, framing: int, times: Sequence[float] = ()) -> Media:
    """An image whose windows are the distinct frames at `times`, or spread over the clip."""
    if abstention := too_small(*clip.size):
        return Media("video", *clip.size, abstention=abstention)
    frames = {}
    for time in times or [(n + 0.5) * clip.seconds / MAX_MOMENTS for n in range(MAX_MOMENTS)]:
        with suppress(UnreadableError):
            (frames[time],) = clip.read([time], min(clip.size))
    if not frames:
        raise UnreadableError(NO_FRAME)

    distinct: dict[float, np.ndarray] = {}
    for time, frame in frames.items():
        small = thumbnail(frame)
        steps = (np.abs(small - seen).mean() for seen in distinct.values())
        if small.std() >= BLANK_DEVIATION and all(step > NEW_PICTURE_STEP for step in steps):
            distinct[time] = small
    if not distinct:
        return Media("video", *clip.size, abstention=BLANK)
    windows = tuple(
        replace(window, start_seconds=time)
        for time in distinct
        for window in picture_windows(frames[time], framing)[: MAX_PICTURES // len(distinct)]
    )
    return Media("image", *clip.size, windows)
