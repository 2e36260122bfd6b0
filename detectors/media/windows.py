"""Which moments of a clip are judged: a few windows, each one moving shot."""

from itertools import combinations, groupby

import numpy as np
from PIL import Image

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.framing import pasted_pictures, shares
from nullsift.detectors.media.stills import BLANK_DEVIATION, sample_stills, thumbnail
from nullsift.detectors.media.types import WHOLE, Box, Clip, Media, Window, too_small

FRAME_RATE = 8
WINDOW_FRAMES = 16
SHORT_WINDOW_FRAMES = 8
MAX_WINDOWS = 8
FRAME_SIDE = 256

# In grey levels of a thumbnail.
CUT_STEP = 18.0
MOVING_STEP = 2.0
# How far a pasted clip's sides may differ between frames, as a share of the frame.
BOX_TOLERANCE = 0.01


def sample_clip(clip: Clip, limit: int, framing: int) -> Media:
    """Spread at most `limit` windows over a clip, or take its frames if none shows motion."""
    # The last sample needs only to start inside the clip.
    available = int(np.ceil(clip.seconds * FRAME_RATE - 0.01))
    if available < SHORT_WINDOW_FRAMES:
        return sample_stills(clip, framing)
    if (abstention := too_small(*clip.size)) or not limit:
        return Media("video", *clip.size, abstention=abstention)

    windows, damaged = _spread(clip, available, limit, framing)
    if damaged and not windows and limit < MAX_WINDOWS:  # Look around the damage.
        windows = _spread(clip, available, MAX_WINDOWS, framing)[0][:limit]
    return Media("video", *clip.size, tuple(windows)) if windows else sample_stills(clip, framing)


def _spread(clip: Clip, available: int, limit: int, framing: int) -> tuple[list[Window], bool]:
    """The usable windows, and whether any was lost to damage."""
    count = int(np.clip(available // WINDOW_FRAMES, 1, limit))
    length = min(available, WINDOW_FRAMES)
    windows, damaged = [], False
    for start in ((np.arange(count) + 0.5) * available / count - length / 2).astype(int):
        times = ((start + np.arange(length)) / FRAME_RATE).tolist()
        try:
            frames, box = _read_picture(clip, times, framing)
        except UnreadableError:
            damaged = True
            continue
        if shot := _longest_shot(frames):
            windows.append(Window(times[shot[0]], tuple(frames[index] for index in shot), box))
    return windows, damaged


def _read_picture(clip: Clip, times: list[float], framing: int) -> tuple[list[Image.Image], Box]:
    frames = clip.read(times, FRAME_SIDE)
    box = _steady_box(frames) if framing else WHOLE
    if box == WHOLE:
        return frames, box
    # Read again, so that the picture has the resolution that it would have without its frame.
    inside = np.subtract(box[2:], box[:2]) * clip.size
    frames = clip.read(times, FRAME_SIDE * min(clip.size) / inside.min())
    crop = np.rint(np.multiply(box, frames[0].size * 2)).astype(int).tolist()
    return [frame.crop(crop) for frame in frames], box


def _steady_box(frames: list[Image.Image]) -> Box:
    """The one picture that stays in place through a window."""
    found = [pasted_pictures(frames[index]) for index in (0, len(frames) // 2, -1)]
    boxes = [shares(each[0], frames[0].size) for each in found if len(each) == 1]
    for one, other in combinations(boxes, 2):
        if np.abs(np.subtract(one, other)).max() <= BOX_TOLERANCE:
            return one
    return WHOLE


def _longest_shot(frames: list[Image.Image]) -> list[int]:
    """The indices of the usable frames, if they last a second.

    Cuts, black frames and freezes are edits: a statistic would mistake them for evidence.
    """
    thumbnails = np.array([thumbnail(frame) for frame in frames])
    blank = thumbnails.std(axis=(1, 2)) < BLANK_DEVIATION
    change = np.abs(np.diff(thumbnails, axis=0))
    steps = change.mean(axis=(1, 2))
    moving = change.max(axis=(1, 2)) > MOVING_STEP
    if moving.mean() < 0.5:
        return []

    cuts = steps > max(CUT_STEP, 2.5 * np.median(steps[moving]))
    shot_numbers = np.concatenate([[0], np.cumsum(cuts | blank[1:] | blank[:-1])])
    shots = (list(shot) for _, shot in groupby(range(len(frames)), shot_numbers.__getitem__))
    shot = max(shots, key=len)
    if len(shot) < WINDOW_FRAMES:
        shot = shot[:SHORT_WINDOW_FRAMES]
    return shot if len(shot) >= SHORT_WINDOW_FRAMES and moving[shot[:-1]].mean() >= 0.5 else []
