"""The pictures inside a frame: bars, a border, a caption, a backdrop, an app or a collage.

One principle covers them all. A pasted picture is a rectangle with seams for sides, no seam
through it, and a photo's detail inside. The frame is what remains, and has little detail.
References go through this too, so any change to the boxes needs a new `FRAMING`.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image

from nullsift.detectors.media.probes import PROBES, Probes, Surface, within
from nullsift.detectors.media.seams import Lines, likely_seams
from nullsift.detectors.media.types import MIN_SIDE, Box, Window

# Left, top, right and bottom, as is everything here that comes in fours.
PixelBox = tuple[int, int, int, int]

MAX_PICTURES = 4
PANORAMA_ASPECT = 2.4
MAX_PASTED_ASPECT = 6
# From a seam's position to the first pixels that rescaling has not smeared.
INWARDS = (2, 2, -1, -1)
# Shares of the whole file.
MIN_AREA, MAX_AREA, MIN_DETAILED_AREA, INSET_AREA = 0.03, 0.96, 0.015, 0.15
# Shares of a side that are seam.
FAINT_SEAM, CLEAR_SEAM, STRONG_SEAM, FULL_SEAM = 0.5, 0.7, 0.8, 0.92
# Shares of a region that have detail.
MIN_DETAIL, FURTHER_DETAIL, MAX_FRAME_DETAIL = 0.05, 0.27, 0.22
# Paper and cloth have detail too, but their grey levels deviate less than this.
TEXTURE_DEVIATION = 16
# In a rectangle's merit: smooth content beside detail, and the file's edge beside a seam.
SMOOTH_WORTH, EDGE_WORTH, REACHED_EDGE_WORTH = 0.35, 0.5, 0.2
SEAM_WEIGHT, INSET_BONUS = 0.8, 3


@dataclass(frozen=True)
class Rectangle:
    box: PixelBox
    cells: tuple[slice, slice]
    seams: np.ndarray
    is_edge: np.ndarray
    area: float
    detail: float
    is_inset: bool


def picture_windows(image: Image.Image, framing: int) -> tuple[Window, ...]:
    whole = (0, 0, *image.size)
    return tuple(
        Window(0.0, (image if box == whole else image.crop(box),), shares(box, image.size))
        for box in (find_pictures(image) if framing else [whole])
    )


def find_pictures(image: Image.Image) -> list[PixelBox]:
    """The parts to judge, largest first. A plain photo is its own only part."""
    pictures = pasted_pictures(image) or [(0, 0, *image.size)]
    if len(pictures) == 1:
        return _stretches(pictures[0])
    return pictures[:MAX_PICTURES]


def pasted_pictures(image: Image.Image) -> list[PixelBox]:
    """The pictures in a frame, largest first; none if the image shows no frame."""
    down, across = Probes.down(image), Probes.across(image)
    level, plumb = likely_seams(down), likely_seams(across)
    if not level and not plumb:
        return []
    surface = Surface.of(down, across)
    rows, columns = Lines(down, level, surface.solid), Lines(across, plumb, surface.solid.T)
    found = _best_rectangles(rows, columns, surface, image.size)
    if not found or found[0].area > MAX_AREA:
        return []

    best, *others = found
    pictures = [best, *(other for other in others if _is_picture_too(other, best, surface))]
    frame = np.ones((PROBES, PROBES), bool)
    for picture in pictures:
        frame[picture.cells] = False
    # Avatars and thumbnails are not what the file shows.
    pictures = [each for each in pictures if each.area >= best.area / 5]
    boxes = [each.box for each in sorted(pictures, key=lambda each: -each.area)]
    # A thin frame may be as ornate as it likes.
    if surface.detail[frame].sum() > MAX_FRAME_DETAIL * max(frame.sum(), 0.15 * frame.size):
        if not best.is_inset:
            return []
        # Of one photo on another, both are judged.
        textured = surface.grey[frame].std() < TEXTURE_DEVIATION
        return boxes if textured else [(0, 0, *image.size), *boxes]

    # One seam with a smooth expanse beyond it is a horizon.
    paired = (np.minimum(best.seams[:2], best.seams[2:]) >= FAINT_SEAM).any()
    commonest = within(2, np.bincount(surface.grey[frame], minlength=256)).max()
    painted = commonest > max(frame.sum() / 2, 0.01 * frame.size)
    collage = len(pictures) > 1 and best.seams.max() >= STRONG_SEAM
    return boxes if paired or painted or collage else []


def shares(box: PixelBox, size: tuple[int, int]) -> Box:
    (left, top, right, bottom), (width, height) = box, size
    return left / width, top / height, right / width, bottom / height


def _is_picture_too(other: Rectangle, best: Rectangle, surface: Surface) -> bool:
    # What surrounds an inset falls into strips along the file's edge.
    is_strip = other.is_edge.any() and (other.seams[~other.is_edge] < FULL_SEAM).any()
    return bool(
        other.detail >= min(FURTHER_DETAIL, 0.6 * best.detail)
        and surface.grey[other.cells].std() >= TEXTURE_DEVIATION
        and not (best.is_inset and is_strip)
    )


def _best_rectangles(
    rows: Lines, columns: Lines, surface: Surface, size: tuple[int, int]
) -> list[Rectangle]:
    """Weigh every rectangle that the lines make, and keep the best that don't overlap."""
    level, plumb = rows.seam_shares(columns), columns.seam_shares(rows)
    tall, wide = np.nonzero(
        rows.bound_one_picture(columns, level) & columns.bound_one_picture(rows, plumb).T
    )
    sides = [
        (columns, columns.first[wide], plumb, tall),
        (rows, rows.first[tall], level, wide),
        (columns, columns.last[wide], plumb, tall),
        (rows, rows.last[tall], level, wide),
    ]
    seams = np.array([shares[line, span] for _, line, shares, span in sides])
    is_edge = np.array([lines.is_edge[line] for lines, line, _, _ in sides])
    cells = left, top, right, bottom = np.array([lines.cell[line] for lines, line, _, _ in sides])
    positions = np.array([lines.at[line] for lines, line, _, _ in sides]).T + INWARDS
    scale = np.tile(np.divide(size, (len(columns.probes), len(rows.probes))), 2)
    boxes = np.where(is_edge.T, (0, 0, *size), np.rint(positions * scale)).astype(int)

    short, long = np.sort(boxes[:, 2:] - boxes[:, :2]).T
    area = (right - left) * (bottom - top) / PROBES**2
    solid, detail = _Shares(surface.solid), _Shares(surface.detail)
    details = detail.inside(*cells)
    eligible = (
        ((seams.max(axis=0) >= CLEAR_SEAM) | (seams.sum(axis=0) >= 1) | is_edge.all(axis=0))
        & (short >= MIN_SIDE)
        & (long <= MAX_PASTED_ASPECT * short)
        & (area >= MIN_AREA)
        & (details >= np.maximum(MIN_DETAIL, MIN_DETAILED_AREA / area))
    )
    # The file's edge is a better side if detail, or the seams at both its ends, reach it.
    ends = np.minimum(np.roll(seams, 1, axis=0), np.roll(seams, -1, axis=0))
    edges = EDGE_WORTH + REACHED_EDGE_WORTH * np.maximum(detail.along_sides(*cells), ends)
    fill = SMOOTH_WORTH * solid.inside(*cells) + (1 - SMOOTH_WORTH) * details
    merit = area * fill**2 * np.exp(SEAM_WEIGHT * np.where(is_edge, edges, seams).sum(axis=0))
    # Four clear seams are no accident, however much detail surrounds them.
    inset = (seams.min(axis=0) >= CLEAR_SEAM) & (seams.mean(axis=0) >= STRONG_SEAM)
    merit[inset & (area >= INSET_AREA)] *= INSET_BONUS

    found = []
    while eligible.any():
        n = np.argmax(merit * eligible)
        region = slice(top[n], bottom[n]), slice(left[n], right[n])
        facts = seams[:, n], is_edge[:, n], area[n], details[n], inset[n]
        found.append(Rectangle(tuple(boxes[n].tolist()), region, *facts))
        eligible &= (
            (left >= right[n]) | (right <= left[n]) | (top >= bottom[n]) | (bottom <= top[n])
        )
    return found


class _Shares:
    """The share of a mask that is set, in many rectangles at once."""

    def __init__(self, mask: np.ndarray) -> None:
        self.sums = np.zeros((PROBES + 1, PROBES + 1), np.int32)
        mask.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, out=self.sums[1:, 1:])

    def inside(
        self, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray
    ) -> np.ndarray:
        sums = self.sums
        count = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return count / ((right - left) * (bottom - top))

    def along_sides(
        self, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray
    ) -> np.ndarray:
        strips = [
            (left, top, left + 4, bottom),
            (left, top, right, top + 4),
            (right - 4, top, right, bottom),
            (left, bottom - 4, right, bottom),
        ]
        return np.array([self.inside(*strip) for strip in strips])


def _stretches(box: PixelBox) -> list[PixelBox]:
    """A panorama in equal parts, since a model sees only the middle of each."""
    left, top, right, bottom = box
    short, long = sorted((right - left, bottom - top))
    count = min(MAX_PICTURES, round(long / short)) if long > PANORAMA_ASPECT * short else 1
    parts = pairwise(long * n // count for n in range(count + 1))
    if right - left == long:
        return [(left + start, top, left + stop, bottom) for start, stop in parts]
    return [(left, top + start, right, top + stop) for start, stop in parts]
