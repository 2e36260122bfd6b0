import io
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from helpers import CUTS, clip, distance, encoded, examined, panning
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from nullsift.actors.turns import turn_to_decode
from nullsift.detectors.media.alterations import AUGMENT, DEGRADATIONS, alter
from nullsift.detectors.media.decoding import decode
from nullsift.detectors.media.provenance import _manifest_claim
from nullsift.detectors.synthetic import synthetic_picture

PICTURE = synthetic_picture(1, 301, 247)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TURNS = Image.Transpose
# What a camera stores, so that each EXIF orientation shows the upright picture.
STORED = dict(
    enumerate(
        [
            TURNS.FLIP_LEFT_RIGHT,
            TURNS.ROTATE_180,
            TURNS.FLIP_TOP_BOTTOM,
            TURNS.TRANSPOSE,
            TURNS.ROTATE_90,
            TURNS.TRANSVERSE,
            TURNS.ROTATE_270,
        ],
        start=2,
    )
)


def views(data):
    row = examined(data)
    assert row["status"] == "scored", row["reason"]
    return [row["width"], row["height"], row["appearance"], *(row[cut.column] for cut in CUTS)]


def whole(data):
    return np.frombuffer(views(data)[3], np.uint8).reshape(224, 224, 3)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_gives_the_same_views(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = encoded(PICTURE.transpose(STORED[orientation]), format, exif=exif, lossless=True)
    assert views(stored) == views(encoded(PICTURE))


def test_every_lossless_form_gives_the_same_views():
    grey, palette = PICTURE.convert("L"), PICTURE.quantize()
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    jpeg = encoded(PICTURE, "JPEG", quality=70)
    twins = [
        (encoded(PICTURE), encoded(PICTURE, "BMP")),
        (encoded(PICTURE), encoded(PICTURE, "TIFF", compression="tiff_lzw")),
        (encoded(PICTURE), encoded(PICTURE.convert("RGBA"))),
        (encoded(PICTURE), encoded(PICTURE, icc_profile=SRGB)),
        (encoded(grey.convert("RGB")), encoded(deep)),
        (encoded(palette.convert("RGB")), encoded(palette, "GIF")),
        (jpeg, encoded(Image.open(io.BytesIO(jpeg)))),
    ]
    for one, other in twins:
        assert views(one) == views(other)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [synthetic_picture(2)]}),
        ("RGB", "WEBP", {}),
        ("RGB", "AVIF", {}),
        ("RGB", "HEIF", {}),
    ],
)
def test_lossy_forms_show_the_same_picture(mode, format, options):
    data = encoded(PICTURE.convert(mode), format, quality=90, **options)
    assert distance(whole(data), whole(encoded(PICTURE))) < 4


def test_a_colour_profile_is_applied():
    swapped = SRGB.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    assert (
        distance(whole(encoded(PICTURE, icc_profile=swapped)), whole(encoded(PICTURE))[..., ::-1])
        < 1
    )


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
    )


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"", "error", "empty file"),
        (b"just some notes\n" * 20, "error", "not an image or video"),
        (encoded(PICTURE, "JPEG")[:3000], "error", "truncated"),
        (huge_png(), "error", "too large"),
        (encoded(PICTURE.resize((40, 400))), "abstained", "too small"),
        (encoded(Image.new("RGB", (300, 300), "red")), "abstained", "blank"),
        (
            encoded(Image.merge("LA", [PICTURE.convert("L"), Image.new("L", PICTURE.size)])),
            "abstained",
            "blank",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_name_their_cause(data, status, cause):
    row = examined(data)
    assert row["status"] == status
    assert row["reason"].startswith(cause)


def test_a_huge_image_waits_for_its_turn_and_an_ordinary_one_does_not(monkeypatch, tmp_path):
    monkeypatch.setattr("nullsift.actors.turns.HUGE_PIXELS", 70_000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    huge, ordinary = encoded(PICTURE), encoded(PICTURE.resize((99, 99)))
    with ThreadPoolExecutor(2) as decoders:
        with turn_to_decode(io.BytesIO(huge)):
            waiting = decoders.submit(examined, huge)
            assert decoders.submit(examined, ordinary).result(60)["status"] == "scored"
            assert not wait([waiting], 0.5).done
        assert waiting.result(60)["status"] == "scored"


def test_appearance_comes_from_the_pixels():
    interface = Image.new("RGB", (600, 400), "white")
    interface.paste(PICTURE.resize((200, 40)))
    compressed = Image.open(io.BytesIO(encoded(PICTURE, "JPEG", quality=30)))
    pictures = {
        "photo": PICTURE,
        "small": PICTURE.resize((128, 128)),
        "dark": PICTURE.point(lambda level: level // 5),
        "graphic": interface,
        "compressed": compressed,
        "large": synthetic_picture(0, 1400, 1100),
    }
    assert [examined(encoded(each))["appearance"]["auto"] for each in pictures.values()] == list(
        pictures
    )


@pytest.mark.parametrize(("kind", "count"), [("image", 14), ("video", 25)])
def test_each_alteration_changes_the_pixels_repeatably(kind, count):
    media = decode(io.BytesIO(encoded(PICTURE) if kind == "image" else clip(panning(0, 16))))
    assert len(DEGRADATIONS[kind]) == count
    for name in [*DEGRADATIONS[kind], AUGMENT]:
        once, again = (alter(media, name, 5).windows[0].frames for _ in range(2))
        assert once == again != media.windows[0].frames
        assert len(once) == len(media.windows[0].frames)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("parameters", "a cat\nSteps: 20, Sampler: Euler a, Seed: 1", "ai_generated"),
        ("parameters", "a cat\nSteps: 20, Sampler: Euler a, Mask blur: 4", "ai_edited"),
        ("prompt", json.dumps({"3": {"class_type": "KSampler"}}), "ai_generated"),
        (
            "XML:com.adobe.xmp",
            'DigitalSourceType="a/digitalsourcetype/trainedAlgorithmicMedia"',
            "ai_generated",
        ),
        (
            "XML:com.adobe.xmp",
            "DigitalSourceType>a/digitalsourcetype/compositeWithTrainedAlgorithmicMedia",
            "ai_edited",
        ),
        ("XML:com.adobe.xmp", 'DigitalSourceType="a/digitalsourcetype/digitalCapture"', None),
        ("Comment", "Steps to the sampler shop", None),
    ],
)
def test_provenance(key, value, expected):
    info = PngImagePlugin.PngInfo()
    info.add_text(key, value)
    assert examined(encoded(PICTURE, pnginfo=info))["provenance"] == expected


@pytest.mark.parametrize(
    ("relationship", "expected"), [("parentOf", "ai_generated"), ("componentOf", "ai_edited")]
)
def test_c2pa_follows_ingredients(relationship, expected):
    created = {"action": "c2pa.created", "digitalSourceType": "a/trainedAlgorithmicMedia"}
    manifests = {
        "last": {"ingredients": [{"active_manifest": "first", "relationship": relationship}]},
        "first": {"assertions": [{"label": "c2pa.actions.v2", "data": {"actions": [created]}}]},
    }
    assert _manifest_claim(manifests, "last") == expected
