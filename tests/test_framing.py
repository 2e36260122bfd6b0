import io

import numpy as np
import pytest
from helpers import distance, encoded
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from benchmarks.frames import FRAMES, THEMES, Page, overlap
from nullsift.detectors.media.decoding import decode
from nullsift.detectors.media.framing import find_pictures, shares
from nullsift.detectors.media.types import WHOLE
from nullsift.detectors.synthetic import synthetic_picture

PICTURES = [synthetic_picture(seed, 480, 360) for seed in range(5)]
PICTURE = PICTURES[0]


def found(image):
    return [shares(box, image.size) for box in find_pictures(image)]


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("seed", range(3))
def test_each_picture_is_found_in_each_kind_of_frame(kind, seed):
    framed, boxes = FRAMES[kind](PICTURES[seed], np.random.default_rng(seed))
    windows = found(framed)
    assert len(windows) == len(boxes)
    assert all(max(overlap(box, window) for window in windows) > 0.93 for box in boxes)


@pytest.mark.parametrize("factor", [1, 5])
def test_a_window_holds_the_picture_and_none_of_its_frame(factor):
    picture = PICTURE.resize((480 * factor, 360 * factor), Image.Resampling.NEAREST)
    framed = ImageOps.expand(picture, (37, 61, 90, 200), "magenta")
    media = decode(io.BytesIO(encoded(framed, "BMP")))
    (window,) = media.windows
    box = np.rint(np.multiply(window.box, framed.size * 2))
    inwards = (box - (37, 61, 37 + picture.width, 61 + picture.height)) * (1, 1, -1, -1)
    assert ((inwards >= 0) & (inwards <= 3 * factor)).all()
    assert window.frames[0].tobytes() == framed.crop(box.tolist()).tobytes()
    assert (media.width, media.height) == framed.size


def test_framing_0_judges_the_whole_file():
    framed = ImageOps.expand(PICTURE, 50, "white")
    (window,) = decode(io.BytesIO(encoded(framed)), framing=0).windows
    assert (window.box, distance(window.frames[0], framed)) == (WHOLE, 0)


def test_a_jpeg_and_its_pixels_get_the_same_windows():
    jpeg = encoded(FRAMES["feed"](PICTURE, np.random.default_rng(0))[0], "JPEG")
    one, other = (
        decode(io.BytesIO(data)) for data in (jpeg, encoded(Image.open(io.BytesIO(jpeg))))
    )
    assert one.windows[0].box == other.windows[0].box != WHOLE
    assert distance(*one.windows[0].frames, *other.windows[0].frames) == 0


def test_a_grid_gives_at_most_four_pictures_and_the_largest_first():
    page = Page.blank(1500, 780, (255, 255, 255), None)
    page.paste(PICTURE.resize((480, 740)), 10, 10)
    for n, picture in enumerate(PICTURES[1:]):
        page.paste(picture, 510 + n % 2 * 495, 10 + n // 2 * 380)
    boxes = find_pictures(page.canvas)
    assert len(boxes) == 4
    assert overlap(boxes[0], page.boxes[0]) > 0.97


def test_a_photo_on_a_photo_has_both_judged():
    backdrop = synthetic_picture(9, 800, 600).point(lambda level: level - 90)
    backdrop.paste(PICTURE.point(lambda level: level + 50), (150, 100))
    whole, inset = find_pictures(backdrop)
    assert whole == (0, 0, 800, 600)
    assert overlap(inset, (150, 100, 630, 460)) > 0.97


def behind(backdrop, outline):
    mask = Image.new("L", PICTURE.size)
    ImageDraw.Draw(mask).polygon(outline, 255)
    return Image.composite(PICTURE, backdrop, mask)


def screenshot_of_text():
    colour, panel, ink = THEMES[1]
    page = Page.blank(720, 1400, colour, np.random.default_rng(0))
    for top in range(40, 1300, 330):
        page.draw.rectangle((30, top, 690, top + 300), panel)
        page.write((50, top + 20, 670, top + 290), 26, ink)
    return page.canvas


def drawing():
    canvas = Image.new("RGB", (600, 400), "white")
    for n, colour in enumerate(["red", "navy", "gold"]):
        canvas.paste(colour, (40 + 180 * n, 60 + 50 * n, 190 + 180 * n, 360))
    return canvas


HILLS = [(0, 360), (0, 170), (130, 150), (300, 175), (480, 160), (480, 360)]
SEA = [(0, 360), (0, 180), (480, 180), (480, 360)]
SUBJECT = [(240, 30), (370, 120), (350, 360), (130, 360), (110, 130)]
SKY = ImageOps.colorize(Image.linear_gradient("L").resize(PICTURE.size), "steelblue", "white")
PLAIN = {
    "photo": PICTURE,
    "white sky": behind(Image.new("RGB", PICTURE.size, "white"), HILLS),
    "night sky": behind(Image.new("RGB", PICTURE.size), HILLS),
    "level horizon": behind(SKY, SEA),
    "studio": behind(Image.new("RGB", PICTURE.size, "gainsboro"), SUBJECT),
    "shallow focus": behind(PICTURES[1].filter(ImageFilter.GaussianBlur(15)), SUBJECT),
    "wide photo": synthetic_picture(0, 478, 200),
    "text": screenshot_of_text(),
    "drawing": drawing(),
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("format", ["BMP", "JPEG"])
def test_a_plain_picture_is_left_alone(name, format):
    assert found(Image.open(io.BytesIO(encoded(PLAIN[name], format)))) == [WHOLE]


def test_a_panorama_is_judged_along_its_length():
    wide = synthetic_picture(0, 600, 200)
    assert find_pictures(wide) == [(0, 0, 200, 200), (200, 0, 400, 200), (400, 0, 600, 200)]
    tall = synthetic_picture(0, 100, 4000)
    assert find_pictures(tall) == [(0, top, 100, top + 1000) for top in range(0, 4000, 1000)]
