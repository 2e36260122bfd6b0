"""Still pictures: any supported container to the same upright RGB pixels."""

import io
from functools import lru_cache
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.framing import find_pictures, shares
from nullsift.detectors.media.types import (
    MAX_IMAGE_PIXELS,
    Media,
    Window,
    require_at_most,
    too_small,
)

# A closed list, since some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "TIFF", "BMP")
BLANK_RANGE = 4

pillow_heif.register_heif_opener(decode_threads=1)
Image.MAX_IMAGE_PIXELS = None  # `open_image` applies our own limit.


def is_image(head: bytes) -> bool:
    """Whether a file's first bytes are those of a supported image format."""
    Image.init()
    if head[4:8] == b"ftyp":  # Shared with MP4; the brand tells them apart.
        return head[8:11] in (b"hei", b"hev", b"mif", b"msf", b"avi")
    return any((accepts := Image.OPEN[name][1]) and accepts(head) for name in FORMATS)


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header alone."""
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise UnreadableError("truncated or damaged: the image header can't be read") from error
    require_at_most(MAX_IMAGE_PIXELS, *image.size)
    return image


def decode_image(image: Image.Image, framing: int) -> Media:
    container = str(image.format)
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableError(f"truncated or damaged: {error}", _header(image)) from error
    transform = _srgb_transform(image.info.get("icc_profile"), image.mode == "CMYK")
    if transform and image.mode == "CMYK":
        image, transform = transform.apply(image), None
    picture = flatten(image)
    abstention = too_small(*picture.size) or ("blank: one flat colour" if _blank(picture) else None)
    windows = () if abstention else _windows(picture, framing)
    return Media("image", *picture.size, windows, abstention, transform, container)


def _windows(picture: Image.Image, framing: int) -> tuple[Window, ...]:
    whole = (0, 0, *picture.size)
    return tuple(
        Window(0.0, (picture if box == whole else picture.crop(box),), shares(box, picture.size))
        for box in (find_pictures(picture) if framing else [whole])
    )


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
        overlay = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _blank(picture: Image.Image) -> bool:
    # A sparse sample settles it for nearly every photo, without reading all its pixels.
    sample = picture.resize((16, 16), Image.Resampling.NEAREST)
    return all(np.ptp(part.getextrema(), axis=1).max() <= BLANK_RANGE for part in (sample, picture))


@lru_cache(maxsize=32)
def _srgb_transform(profile: bytes | None, cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK" if cmyk else "RGB", "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # Browsers, too, show a picture whose profile is broken or does not fit it.
    return transform if cmyk or _changes_colours(transform) else None


def _changes_colours(transform: ImageCms.ImageCmsTransform) -> bool:
    """False for the many variants of sRGB, whose rounding would set tagged copies apart."""
    levels = np.arange(15, 256, 30, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    converted = np.asarray(transform.apply(Image.fromarray(colours)), dtype=int)
    return bool(np.abs(converted - colours).mean() > 0.5)
