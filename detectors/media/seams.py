"""Seams: the level or plumb lines along which one thing was pasted on another."""

import numpy as np

from nullsift.detectors.media.probes import PROBES, SMEAR, Probes

MAX_SEAMS = 18
MAX_OUTLINES = 8
# In probes.
MIN_SPAN = 12
# The share of a line that must be seam for it to part two pictures: anywhere, beside a flat
# gutter, and exactly at a half or a third. Horizons and door posts seldom meet any of the three.
SURE_SEAM, GUTTER_SEAM, EVEN_SEAM = 0.96, 0.45, 0.8
GUTTER_VARIANCE = 4
EVEN_TOLERANCE = 0.006
# The detail that may run across a picture's side, as a share of the seam along it.
MAX_UNBROKEN = 0.35


def likely_seams(probes: Probes) -> list[int]:
    """The positions with the most seam in long runs, which text and texture lack."""
    runs = probes.seam
    for length in (1, 2, 4):
        runs = runs[:, length:] & runs[:, :-length]
    lengths = runs.sum(axis=1, dtype=np.uint8)
    found = np.flatnonzero(lengths >= 6)
    # Of neighbouring positions, the one with the highest step is the seam's middle.
    strength = lengths[found] * np.sqrt(probes.step[found].sum(axis=1))
    positions: list[int] = []
    for position in found[np.argsort(-strength, kind="stable")].tolist():
        if all(abs(position - other) > SMEAR for other in positions):
            positions.append(position)
            if len(positions) == MAX_SEAMS:
                break
    return positions


class Lines:
    """The parallel lines at which a picture may begin or end, and each span between two."""

    def __init__(self, probes: Probes, seams: list[int], solid: np.ndarray) -> None:
        self.probes, end, pitch = probes, len(probes) - 1, len(probes) / PROBES
        # A white sky on a white page has no seam, so the ends of solid content count too.
        outlines = (np.flatnonzero(np.diff(solid.sum(axis=1) > 3)) + 1) * pitch
        outlines = outlines[(abs(outlines[:, None] - seams) > 1.5 * pitch).all(axis=1)]
        inner = {*seams, *outlines[:MAX_OUTLINES].astype(int).tolist()}
        self.at = np.array([0, *sorted(at for at in inner if SMEAR < at < end - SMEAR), end])
        self.cell = np.rint(self.at * PROBES / end).astype(int)
        self.is_edge = (self.at == 0) | (self.at == end)
        self.first, self.last = np.nonzero(self.cell - self.cell[:, None] >= MIN_SPAN)

    def seam_shares(self, crossing: "Lines") -> np.ndarray:
        """How much of each line is seam, over each span of the crossing lines."""
        return crossing.means(self.probes.seam[self.at]) * ~self.is_edge[:, None]

    def bound_one_picture(self, crossing: "Lines", seams: np.ndarray) -> np.ndarray:
        """For each span and crossing span: both ends could be sides, and no seam parts them."""
        unbroken = crossing.means(self.probes.unbroken[self.at])
        side = self.is_edge[:, None] | (unbroken <= MAX_UNBROKEN * np.maximum(seams, 0.4))
        gutter = (seams >= GUTTER_SEAM) & (self._variance_beside(crossing) < GUTTER_VARIANCE)
        start, stop = self.at[self.first, None], self.at[self.last, None]
        off_centre = abs((self.at - start) / (stop - start) - 1 / 2)
        even = np.minimum(off_centre, abs(off_centre - 1 / 6)) < EVEN_TOLERANCE
        parted = _any_pair((start < self.at) & (self.at < stop), gutter | (seams >= SURE_SEAM))
        return side[self.first] & side[self.last] & ~parted & ~_any_pair(even, seams >= EVEN_SEAM)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean over each span, of values whose last axis is the probes."""
        sums = np.zeros((*values.shape[:-1], PROBES + 1), np.int32)
        np.cumsum(values, axis=-1, out=sums[..., 1:])
        start, stop = self.cell[self.first], self.cell[self.last]
        return (sums[..., stop] - sums[..., start]) / (stop - start)

    def _variance_beside(self, crossing: "Lines") -> np.ndarray:
        beside = np.add.outer([-2, -1, 1, 2], self.at).clip(0, self.at[-1])
        grey = self.probes.grey[beside].astype(np.int32)
        return (crossing.means(grey**2) - crossing.means(grey) ** 2).min(axis=0)


def _any_pair(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The boolean matrix product, which numpy does far faster in floats."""
    return rows.astype(np.float32) @ columns.astype(np.float32) > 0
