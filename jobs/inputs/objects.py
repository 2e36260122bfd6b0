"""Media that a Python caller holds in memory, as the bytes of a file."""

import io
import os
from collections.abc import Iterable
from typing import IO

import numpy as np
from PIL import Image

from nullsift.detectors.errors import UsageError

Item = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
)
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def items_of(given: Item | Iterable[Item]) -> list[Item]:
    """An array of four dimensions holds several pictures."""
    is_one = (
        isinstance(given, str | bytes | bytearray | memoryview)
        or hasattr(given, "read")
        or (isinstance(given, np.ndarray) and given.dtype.kind not in "OU" and given.ndim < 4)
    )
    return [given] if is_one or not isinstance(given, Iterable) else list(given)  # type: ignore[list-item,arg-type]


def is_pixels(item: Item) -> bool:
    return isinstance(item, Image.Image | np.ndarray)


def content_of(item: Item) -> bytes | None:
    """`None` for a path."""
    if isinstance(item, str | os.PathLike):
        return None
    if isinstance(item, np.ndarray):
        return _lossless(_picture(item))
    if isinstance(item, Image.Image):
        return _lossless(item)
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, io.TextIOBase):
        raise UsageError("open the file in binary mode, with 'rb'")
    if hasattr(item, "read"):
        if getattr(item, "seekable", bool)():  # A buffer that was just written stands at its end.
            item.seek(0)
        return bytes(item.read())
    raise UsageError(
        f"can't score a {type(item).__name__}: give a path, bytes, an open file, a PIL image or "
        "a NumPy array"
    )


def _picture(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (3, 4)):
        raise UsageError(
            f"an array of shape {array.shape} is no picture: give (height, width), or (height, "
            "width, 3) in RGB order"
        )
    if array.dtype.kind == "f" and np.all((array >= 0) & (array <= 1)):
        array = np.rint(255 * array).astype(np.uint8)
    if array.dtype != np.uint8:
        raise UsageError(f"give pixels as uint8, or as floats from 0 to 1, not {array.dtype}")
    return Image.fromarray(array)


def _lossless(picture: Image.Image) -> bytes:
    """With its orientation and colour profile, so that it scores as the file that it came from."""
    buffer, profile = io.BytesIO(), picture.info.get("icc_profile")
    if picture.mode in PNG_MODES:
        picture.save(buffer, "PNG", compress_level=0, exif=picture.getexif(), icc_profile=profile)
    else:
        known = picture if picture.mode in ("CMYK", "I", "F", "LAB") else picture.convert("RGBA")
        known.save(buffer, "TIFF", exif=picture.getexif(), icc_profile=profile)
    return buffer.getvalue()
