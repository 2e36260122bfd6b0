"""A cheap look at a picture: a few columns and a few rows, each at nearly full resolution.

A thumbnail would hide what tells a pasted edge from a scene's: it never wanders by a pixel.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

PROBES = 128
MAX_PROBE_LENGTH = 1024
# In grey levels. JPEG's own steps stay below the first, and few photos reach the second.
NOISE = 3
INK_CONTRAST = 120
# How far rescaling smears a seam, in pixels.
SMEAR = 2
MIN_PAINT_SHARE = 0.01


@dataclass(frozen=True)
class Probes:
    """Parallel lines through a picture. Each array is (position along a probe, probe)."""

    grey: np.ndarray
    step: np.ndarray
    # A step that stands out from those just before and after it.
    seam: np.ndarray
    # Detail that carries on from before to after, as it can't across a seam.
    unbroken: np.ndarray

    @classmethod
    def down(cls, image: Image.Image) -> "Probes":
        return cls._along(_sample(image, PROBES, min(image.height, MAX_PROBE_LENGTH)))

    @classmethod
    def across(cls, image: Image.Image) -> "Probes":
        return cls._along(_sample(image, min(image.width, MAX_PROBE_LENGTH), PROBES).T)

    @classmethod
    def _along(cls, grey: np.ndarray) -> "Probes":
        padded = grey[np.arange(-SMEAR - 1, len(grey) + SMEAR + 1).clip(0, len(grey) - 1)]
        steps = np.maximum(padded[2:], padded[:-2]) - np.minimum(padded[2:], padded[:-2])
        before, step, after = steps[: -2 * SMEAR], steps[SMEAR:-SMEAR], steps[2 * SMEAR :]
        calmer, busier = np.minimum(before, after), np.maximum(before, after)
        seam = (step > NOISE) & (step // 2 > calmer) & (step > busier // 2)
        return cls(grey, step, seam, (calmer > NOISE) & ~seam)

    def __len__(self) -> int:
        return len(self.grey)

    def on_grid(self, values: np.ndarray, offset: int = 0) -> np.ndarray:
        """The values at the points where the other direction's probes cross these."""
        positions = ((np.arange(PROBES) + 0.5) * len(self) / PROBES).astype(int) + offset
        return values[positions.clip(0, len(self) - 1)]

    def bend(self) -> np.ndarray:
        """The second difference at each grid point, which a blur or a gradient lacks."""
        before, here, after = (self.on_grid(self.grey, at).astype(np.int16) for at in (-2, 0, 2))
        return np.abs(before + after - 2 * here)


@dataclass(frozen=True)
class Surface:
    """What covers each point of the probes' grid."""

    grey: np.ndarray
    # Neither a page's flat paint, nor text or lines on it.
    solid: np.ndarray
    # Solid, and with the fine texture of a photo.
    detail: np.ndarray

    @classmethod
    def of(cls, down: Probes, across: Probes) -> "Surface":
        grey = down.on_grid(down.grey)
        flat = (down.on_grid(down.step) == 0) & (across.on_grid(across.step).T == 0)
        counts = np.bincount(grey[flat], minlength=256)
        # A clear sky is flat too, but spreads over neighbouring levels.
        paints = (counts > MIN_PAINT_SHARE * grey.size) & (counts > 0.4 * within(4, counts))
        paint = (within(2, paints) > 0)[grey]
        solid = _grown(~_grown(paint))
        bend = np.maximum(down.bend(), across.bend().T)
        ink = _grown(paint) & _grown(bend > INK_CONTRAST)
        return cls(grey, solid, solid & (bend > NOISE) & ~ink)


def within(levels: int, histogram: np.ndarray) -> np.ndarray:
    """For each grey level, the total of those at most `levels` away."""
    return np.convolve(histogram, np.ones(2 * levels + 1), "same")


def _sample(image: Image.Image, width: int, height: int) -> np.ndarray:
    return np.asarray(image.resize((width, height), Image.Resampling.NEAREST).convert("L"))


def _grown(mask: np.ndarray) -> np.ndarray:
    mask = mask.copy()
    for view in (mask, mask.T):
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    return mask
