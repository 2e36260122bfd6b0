"""Camera RAW files, which are judged on the JPEG that the camera made of the shot."""

import io
from typing import IO

import rawpy
from PIL import ExifTags, Image, TiffImagePlugin

from nullsift.detectors.errors import UnreadableError

MIN_PREVIEW_SIDE = 1024
# Olympus, Panasonic, Fujifilm, Minolta and Sigma. Canon's follow other bytes.
SIGNATURES = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW", b"\0MRM", b"FOVb")
CANON_SIGNATURES = {8: b"CR\2\0", 6: b"HEAPCCDR", 4: b"ftypcrx "}
SENSOR_PHOTOMETRICS = (32803, 34892)


def has_raw_signature(head: bytes) -> bool:
    return head.startswith(SIGNATURES) or any(
        head.startswith(signature, offset) for offset, signature in CANON_SIGNATURES.items()
    )


def is_raw(file: IO[bytes], head: bytes) -> bool:
    """Most makers' files pass for a TIFF, whose first page is a thumbnail."""
    if has_raw_signature(head):
        return True
    if head[:4] not in (b"II*\0", b"MM\0*") or len(head) < 8:
        return False
    page, tag = TiffImagePlugin.ImageFileDirectory_v2(head[:8]), ExifTags.Base
    file.seek(page.next)
    page.load(file)
    stands_in = page.get(tag.NewSubfileType) == 1 or tag.ImageWidth not in page
    return (
        tag.DNGVersion in page
        or page.get(tag.PhotometricInterpretation) in SENSOR_PHOTOMETRICS
        or (stands_in and (tag.SubIFDs in page or tag.Make in page))
    )


def open_preview(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    try:
        with rawpy.imread(io.BytesIO(file.read())) as raw:
            preview, sensor_side = raw.extract_thumb(), max(raw.sizes.width, raw.sizes.height)
    except rawpy.LibRawError:
        preview = None
    if preview and preview.format == rawpy.ThumbFormat.JPEG:
        image = Image.open(io.BytesIO(bytes(preview.data)), formats=["JPEG"])
        if max(image.size) >= min(MIN_PREVIEW_SIDE, 0.9 * sensor_side):
            return image
    raise UnreadableError("camera RAW without a full-size preview: export it as a JPEG")
