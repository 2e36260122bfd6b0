"""Seeded layouts that put a picture in a frame, as reposting does.

`FRAMES[kind](picture, rng)` gives the framed picture, rescaled and saved as JPEG, and the true
boxes in shares of its size. The picture's own box comes first; a collage's other parts follow.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from nullsift.detectors.media.degradations import compress, scale
from nullsift.detectors.media.framing import find_pictures, shares
from nullsift.detectors.media.types import Box

Framed = tuple[Image.Image, list[Box]]
Colour = tuple[int, ...]
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
# Page, panel and ink.
THEMES = [
    (WHITE, (239, 243, 244), (15, 20, 25)),
    ((240, 242, 245), WHITE, (5, 5, 5)),
    ((236, 229, 221), (220, 248, 198), (20, 20, 20)),
    (BLACK, (32, 35, 39), (231, 233, 234)),
    ((21, 32, 43), (39, 51, 64), WHITE),
]
WORDS = "when you finally see this view nobody told me about it Monday 9:41 Reply Share LOL"


class Page:
    """A canvas that remembers where its pictures are."""

    def __init__(self, canvas: Image.Image, rng: Generator) -> None:
        self.canvas, self.rng, self.draw = canvas, rng, ImageDraw.Draw(canvas)
        self.boxes: list[Box] = []

    @classmethod
    def blank(cls, width: float, height: float, colour: Colour, rng: Generator) -> "Page":
        return cls(Image.new("RGB", (int(width), int(height)), colour), rng)

    def paste(self, picture: Image.Image, left: float, top: float, radius: float = 0) -> None:
        left, top = int(left), int(top)
        mask = Image.new("L", picture.size)
        ImageDraw.Draw(mask).rounded_rectangle((0, 0, *picture.size), radius, 255)
        self.canvas.paste(picture, (left, top), mask)
        self.boxes.append((left, top, left + picture.width, top + picture.height))

    def write(self, box: Box, size: float, ink: Colour, bold: bool = False) -> None:
        """Fill a box with lines of text."""
        left, top, right, bottom = box
        font = ImageFont.load_default(max(8, int(size)))
        for y in np.arange(top, bottom - size, 1.35 * size):
            letters = int((right - left) / size * self.rng.uniform(1.1, 1.9))
            line = " ".join(self.rng.choice(WORDS.split(), 40))[:letters]
            self.draw.text((left, y), line, ink, font, stroke_width=bold * int(size / 25))

    def post_header(self, left: float, top: float, ink: Colour) -> None:
        self.draw.ellipse((left, top, left + 64, top + 64), _any_colour(self.rng))
        self.write((left + 80, top, left + 400, top + 70), 24, ink)


def _any_colour(rng: Generator) -> Colour:
    return (WHITE, BLACK, tuple(rng.integers(0, 256, 3).tolist()))[rng.integers(3)]


def _ink_on(colour: Colour) -> Colour:
    return BLACK if sum(colour) > 380 else WHITE


def _within(picture: Image.Image, width: float, height: float) -> Image.Image:
    return ImageOps.contain(picture, (int(width), int(height)))


def bars(picture: Image.Image, rng: Generator) -> Page:
    width, height = picture.size
    growth = rng.uniform(1.15, 3)
    size = (width, height * growth) if rng.random() < 0.65 else (width * growth**0.6, height)
    page = Page.blank(*size, _any_colour(rng), rng)
    page.paste(picture, (size[0] - width) / 2, (size[1] - height) / 2)
    return page


def border(picture: Image.Image, rng: Generator) -> Page:
    side = min(picture.size) * rng.uniform(0.03, 0.3)
    foot = side * rng.choice([1, 1, 3])
    size = picture.width + 2 * side, picture.height + side + foot
    page = Page.blank(*size, _any_colour(rng), rng)
    page.paste(picture, side, side)
    return page


def caption(picture: Image.Image, rng: Generator) -> Page:
    width, height = picture.size
    size, colour = width * rng.uniform(0.035, 0.08), _any_colour(rng)
    above, below = np.array([(1, 0), (0, 1), (1, 1)][rng.integers(3)]) * size * rng.uniform(2, 5)
    page = Page.blank(width, above + height + below, colour, rng)
    for top, room in ((0, above), (above + height, below)):
        page.write((size / 2, top + size / 3, width, top + room), size, _ink_on(colour), True)
    page.paste(picture, 0, above)
    return page


def blurred(picture: Image.Image, rng: Generator) -> Page:
    size = (720, 1280) if picture.width > picture.height or rng.random() < 0.3 else (1280, 720)
    backdrop = ImageOps.fit(picture, size).filter(ImageFilter.GaussianBlur(rng.uniform(10, 45)))
    page = Page(ImageEnhance.Brightness(backdrop).enhance(rng.choice([1, 1, 0.7])), rng)
    return _story(page, picture)


def gradient(picture: Image.Image, rng: Generator) -> Page:
    ramp = Image.linear_gradient("L").rotate(rng.choice([0, 90])).resize((720, 1280))
    ends = rng.integers(0, 256, (2, 3)).tolist()
    return _story(Page(ImageOps.colorize(ramp, *map(tuple, ends)), rng), picture)


def _story(page: Page, picture: Image.Image) -> Page:
    (width, height), rng = page.canvas.size, page.rng
    inset = rng.choice([1, rng.uniform(0.7, 0.92)])
    picture = _within(picture, width * inset, height * inset)
    if rng.random() < 0.5:
        page.post_header(20, 30, WHITE)
        page.write((40, height - 90, width / 2, height - 20), 32, WHITE)
    top = (height - picture.height) * rng.choice([0.5, rng.uniform(0.35, 0.65)])
    page.paste(picture, (width - picture.width) / 2, top, rng.choice([0, 24]) * (inset < 1))
    return page


def feed(picture: Image.Image, rng: Generator) -> Page:
    colour, panel, ink = THEMES[rng.integers(len(THEMES))]
    page = Page.blank(720, 1560, colour, rng)
    page.draw.rectangle((0, 0, 720, 130), panel if rng.random() < 0.6 else _any_colour(rng))
    page.write((20, 10, 400, 120), 28, ink)
    page.post_header(20, 150, ink)
    top, left = rng.integers(230, 450), rng.choice([0, 0, 24, 100])
    page.write((24, 235, 700, top), 28, ink)
    picture = _within(picture, 720 - left - min(left, 24), 900)
    page.paste(picture, max(left, (720 - picture.width) / 2), top, 22 * (left > 0))
    for y in range(top + picture.height + 20, 1400, 190):
        page.write((24, y, 700, y + 160), 26, ink)
        page.draw.line((0, y + 170, 720, y + 170), (128, 128, 128))
    page.draw.rectangle((0, 1460, 720, 1560), panel)
    return page


def chat(picture: Image.Image, rng: Generator) -> Page:
    colour, panel, ink = THEMES[rng.integers(len(THEMES))]
    page = Page.blank(720, 1500, colour, rng)
    for x, y in rng.random((rng.choice([0, 300]), 2)) * (720, 1500):
        page.draw.ellipse((x, y, x + 30, y + 30), outline=tuple(abs(c - 20) for c in colour))
    page.draw.rectangle((0, 0, 720, 140), _any_colour(rng))
    page.post_header(60, 60, ink)
    picture, top, turn = _within(picture, rng.uniform(400, 560), 640), 170, rng.integers(4)
    for message in range(7):
        width, height = picture.size if message == turn else rng.integers((200, 50), (520, 130))
        left = rng.choice([24, 690 - width])
        page.draw.rounded_rectangle(
            (left - 8, top - 8, left + width + 8, top + height + 8), 18, panel
        )
        if message == turn:
            page.paste(picture, left, top, 14)
        else:
            page.write((left + 8, top + 6, left + width, top + height), 28, ink)
        top += height + 36
    return page


def browser(picture: Image.Image, rng: Generator) -> Page:
    colour, panel, ink = THEMES[rng.integers(len(THEMES))]
    page = Page.blank(1600, 900, colour, rng)
    page.draw.rectangle((0, 0, 1600, 90), (190, 194, 200))
    page.draw.rounded_rectangle((120, 48, 1400, 80), 16, WHITE)
    page.draw.rectangle((0, 90, 240, 900), panel)
    page.write((20, 120, 220, 700), 18, ink)
    picture = _within(picture, rng.uniform(500, 950), 600)
    left, top = rng.integers(270, 360), rng.integers(170, 260)
    page.write((left, 110, 1300, top), 32, ink, True)
    page.paste(picture, left, top)
    page.write((left + picture.width + 30, top, 1580, 880), 16, ink)
    page.write((left, top + picture.height + 14, left + picture.width, 890), 16, ink)
    return page


def collage(picture: Image.Image, rng: Generator, others: Sequence[Image.Image] = ()) -> Page:
    """Without `others`, the further parts are turned copies of the picture."""
    others = others or [picture.rotate(180), ImageOps.flip(picture), picture.rotate(90, expand=1)]
    columns, rows = [(2, 1), (1, 2), (2, 2), (3, 1)][rng.integers(4)]
    picture, gap = _within(picture, 640, 640), rng.choice([0, 4, 10, 24])
    (width, height), rim = picture.size, gap * rng.integers(2)
    size = columns * (width + gap) - gap + 2 * rim, rows * (height + gap) - gap + 2 * rim
    page = Page.blank(*size, _any_colour(rng), rng)
    for cell, part in zip(rng.permutation(columns * rows), [picture, *others], strict=False):
        left, top = cell % columns * (width + gap), cell // columns * (height + gap)
        page.paste(ImageOps.fit(part, picture.size), rim + left, rim + top)
    return page


def nested(picture: Image.Image, rng: Generator) -> Page:
    inner = (bars, border, caption)[rng.integers(3)](picture, rng)
    page = (border, feed, blurred)[rng.integers(3)](inner.canvas, rng)
    left, top, right, _ = page.boxes[0]
    box = np.array(inner.boxes[0]) * (right - left) / inner.canvas.width
    page.boxes = [tuple(box + np.tile((left, top), 2))]
    return page


def reposted(
    layout: Callable[..., Page], picture: Image.Image, rng: Generator, **options: object
) -> Framed:
    page = layout(scale(picture, min(1, 1280 / max(picture.size))), rng, **options)
    shares = np.array(page.boxes) / np.tile(page.canvas.size, 2)
    factor = rng.choice([1, rng.uniform(0.6, 1.3)])
    framed = compress(scale(page.canvas, factor), int(rng.integers(65, 96)))
    return framed, [tuple(box) for box in shares.tolist()]


FRAMES: dict[str, Callable[..., Framed]] = {
    layout.__name__: partial(reposted, layout)
    for layout in (bars, border, caption, blurred, gradient, feed, chat, browser, collage, nested)
}


def overlap(one: Box, other: Box) -> float:
    """Intersection over union."""
    corners = np.array([one, other])
    common = (corners[:, 2:].min(axis=0) - corners[:, :2].max(axis=0)).clip(0).prod()
    return float(common / ((corners[:, 2:] - corners[:, :2]).prod(axis=1).sum() - common))


def main(paths: Sequence[str]) -> None:
    """Print how well each kind of frame is found around these pictures."""
    pictures = [Image.open(path).convert("RGB") for path in paths]
    print("frame      overlap over 0.9   over 0.75   extra window")
    for kind, frame in FRAMES.items():
        outcomes = []
        for seed, picture in enumerate(pictures):
            others = [pictures[seed - back] for back in (1, 2, 3)]
            options = {"others": others} if kind == "collage" else {}
            framed, boxes = frame(picture, np.random.default_rng(seed), **options)
            found = [shares(box, framed.size) for box in find_pictures(framed)]
            best = max(overlap(boxes[0], box) for box in found)
            outcomes.append((best > 0.9, best > 0.75, len(found) > len(boxes)))
        print("{:10} {:16.0%} {:11.0%} {:14.0%}".format(kind, *np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1:])
