"""Files that are unusual or slightly damaged, and that a browser or a viewer still shows."""

import io
import struct

import numpy as np
import pylibjxl
import pytest
from helpers import distance, encoded, examined
from PIL import ExifTags, Image

from nullsift.detectors.media.colour import BT2020, DISPLAY_P3, PQ
from nullsift.detectors.media.decoding import decode
from nullsift.detectors.synthetic import synthetic_picture

PICTURE = synthetic_picture(1)
SRGB_CURVE = 13


def shown(data):
    media = decode(io.BytesIO(data))
    (window,) = media.windows
    assert media.kind == "image"
    return media.in_srgb(window.frames[0])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_not_its_last_half(mode, progressive):
    data = encoded(PICTURE.convert(mode), "JPEG", quality=85, progressive=progressive)
    assert shown(data[:-2]) == shown(data)
    for missing in (1, 3, 200):
        assert distance(shown(data[:-missing]), shown(data)) < 1
    assert examined(data[: len(data) // 2])["reason"].startswith("truncated")


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("milliseconds", [100, 3000])
def test_two_frames_are_a_picture(format, milliseconds):
    first = PICTURE.quantize().convert("RGB")
    second = first.copy()
    second.paste("red", (0, 0, 9, 9))
    options = {"append_images": [second], "duration": milliseconds, "lossless": True}
    data = encoded(first, format, save_all=True, **options)
    assert shown(data).tobytes() == first.tobytes()
    assert decode(io.BytesIO(data), max_windows=0).format == format


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize(
    ("format", "options"),
    [("JXL", {"lossless": True, "effort": 1}), ("JPEG2000", {}), ("JPEG2000", {"no_jp2": True})],
)
def test_jpeg_xl_and_jpeg_2000(mode, format, options):
    picture = PICTURE.convert(mode)
    data = encoded(picture, format, **options)
    assert shown(data).tobytes() == picture.convert("RGB").tobytes()
    assert examined(data[: len(data) // 2])["reason"].startswith("truncated")


def test_a_jpeg_repacked_as_jpeg_xl_is_turned_once():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    jpeg = encoded(PICTURE, "JPEG", exif=exif, subsampling=0)
    assert distance(shown(pylibjxl.jpeg_to_jxl(jpeg)), shown(jpeg)) < 2


@pytest.mark.parametrize("format", ["HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        (1, SRGB_CURVE, (200, 80, 60), (200, 80, 60)),
        (DISPLAY_P3, SRGB_CURVE, (234, 51, 35), (255, 0, 0)),  # CSS Color 4's red.
        (BT2020, PQ, (104, 104, 104), (115, 115, 115)),  # 35 nits, of a white at 203.
    ],
)
def test_colour_tags_are_applied(format, primaries, transfer, stored, expected):
    picture = Image.new("RGB", (128, 128), stored)
    picture.paste("black", (0, 0, 16, 16))
    data = encoded(picture, format, quality=100, save_nclx_profile=True)
    start = data.index(b"colrnclx") + 8
    tagged = data[:start] + struct.pack(">HH", primaries, transfer) + data[start + 4 :]
    assert shown(tagged).getpixel((99, 99)) == pytest.approx(expected, abs=6)


def dng(preview):
    """A thumbnail on the first page, and the sensor's data and a preview below it."""
    width, height = PICTURE.size
    thumbnail, sensor = PICTURE.resize((100, 80)).tobytes(), np.full(width * height, 900, "<u2")
    blobs = [thumbnail, sensor.tobytes(), encoded(preview, "JPEG", quality=95)]
    starts = np.cumsum([1024, *map(len, blobs)]).tolist()
    pages = [
        {254: 1, 256: 100, 257: 80, 258: 8, 259: 1, 262: 2, 274: 6, 277: 3},
        {254: 0, 256: width, 257: height, 258: 16, 259: 1, 262: 32803, 277: 1},
        {254: 1, 256: preview.width, 257: preview.height, 258: 8, 259: 7, 262: 6, 277: 3},
    ]
    head = bytearray(b"II*\0" + struct.pack("<3I", 16, 256, 512).ljust(1020, b"\0"))
    for place, page, start, blob in zip((16, 256, 512), pages, starts, blobs, strict=False):
        tags = {tag: (4, 1, value) for tag, value in (page | {273: start, 279: len(blob)}).items()}
        if place == 16:
            tags |= {271: (2, 4, int.from_bytes(b"Any\0", "little")), 330: (4, 2, 8)}
            tags |= {50706: (1, 4, 0x0401)}
        if place == 256:
            tags |= {33421: (3, 2, 0x00020002), 33422: (1, 4, 0x02010100)}
        entries = b"".join(struct.pack("<HHII", tag, *tags[tag]) for tag in sorted(tags))
        head[place : place + 2 + len(entries)] = struct.pack("<H", len(tags)) + entries
    return bytes(head) + b"".join(blobs)


def test_a_raw_file_is_judged_on_its_full_size_preview():
    assert distance(shown(dng(PICTURE)), PICTURE.transpose(Image.Transpose.ROTATE_270)) < 3


@pytest.mark.parametrize(
    "data",
    [dng(PICTURE.resize((160, 128))), b"FUJIFILMCCD-RAW " * 99, b"\0\0\0\x18ftypcrx " + bytes(999)],
    ids=["DNG", "RAF", "CR3"],
)
def test_a_raw_file_with_no_such_preview_is_refused_by_name(data):
    assert examined(data)["reason"].startswith("camera RAW")
