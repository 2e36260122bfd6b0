"""Still pictures: any supported container to the same upright RGB pixels."""

import re
from typing import IO

import numpy as np
import pillow_heif
import pylibjxl
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.colour import srgb_transform
from nullsift.detectors.media.framing import picture_windows
from nullsift.detectors.media.jpeg import nearly_whole
from nullsift.detectors.media.raw import has_raw_signature, is_raw, open_preview
from nullsift.detectors.media.types import (
    BLANK,
    DAMAGE,
    MAX_IMAGE_PIXELS,
    Media,
    require_at_most,
    too_small,
)

# A closed list, since some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "JXL")
BLANK_RANGE = 4
NCLX_BOX = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)

pillow_heif.register_heif_opener(decode_threads=1)
pylibjxl.register_pillow()
Image.MAX_IMAGE_PIXELS = None  # `open_image` applies our own limit.


def is_image(head: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a supported image format."""
    Image.init()
    if has_raw_signature(head):
        return True
    if head[4:8] == b"ftyp":  # Shared with MP4; the brand tells them apart.
        return head[8:11] in (b"hei", b"hev", b"mif", b"msf", b"avi")
    return any((accepts := Image.OPEN[name][1]) and accepts(head) for name in FORMATS)


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header alone."""
    file.seek(0)
    head = file.read(2**14)
    try:
        image = open_preview(file) if is_raw(file, head) else Image.open(file, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise UnreadableError("truncated or damaged: the image header can't be read") from error
    require_at_most(MAX_IMAGE_PIXELS, *image.size)
    if image.format == "AVIF" and (tags := NCLX_BOX.search(head)):  # Pillow drops them.
        image.info["nclx_profile"] = {
            "color_primaries": ord(tags[1]),
            "transfer_characteristics": ord(tags[2]),
        }
    return image


def decode_image(image: Image.Image, framing: int) -> Media:
    container = str(image.format)
    image = _upright(image)
    transform = srgb_transform(image)
    if isinstance(transform, ImageCms.ImageCmsTransform) and image.mode == "CMYK":
        image, transform = transform.apply(image), None
    picture = flatten(image)
    abstention = too_small(*picture.size) or (BLANK if _blank(picture) else None)
    windows = () if abstention else picture_windows(picture, framing)
    return Media("image", *picture.size, windows, abstention, transform, container)


def _upright(image: Image.Image) -> Image.Image:
    try:
        image = _loaded(image)
        if (
            image.format != "JXL"
        ):  # Its decoder has turned it, and the standard says to ignore EXIF.
            ImageOps.exif_transpose(image, in_place=True)
    except DAMAGE as error:
        raise UnreadableError(f"truncated or damaged: {error}", _header(image)) from error
    return image


def _loaded(image: Image.Image) -> Image.Image:
    file = getattr(image, "fp", None)
    try:
        image.load()
    except OSError:
        if not file or image.format not in ("JPEG", "MPO"):
            raise
        file.seek(0)
        if (mended := nearly_whole(file.read())) is None:
            raise
        return mended
    return image


def _header(image: Image.Image) -> tuple[str, int, int]:
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (
        ("image", image.height, image.width) if sideways else ("image", image.width, image.height)
    )


def flatten(image: Image.Image) -> Image.Image:
    """8-bit RGB, with white behind whatever is transparent."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _blank(picture: Image.Image) -> bool:
    # A sparse sample settles it for nearly every photo, without reading all its pixels.
    sample = picture.resize((16, 16), Image.Resampling.NEAREST)
    return all(np.ptp(part.getextrema(), axis=1).max() <= BLANK_RANGE for part in (sample, picture))
