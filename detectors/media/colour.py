"""To sRGB, from an ICC profile or from the colour tags of video, HEIC and AVIF."""

import io
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# Transfer characteristics and primaries, as ITU-T H.273 numbers them.
LINEAR, PQ, HLG = 8, 16, 18
BT2020, DCI_P3, DISPLAY_P3 = 9, 11, 12
HDR_TRANSFERS = (PQ, HLG)
DIFFUSE_WHITE_NITS = 203
TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DCI_P3: [[1.1575, -0.1550, -0.0025], [-0.0415, 1.0456, -0.0041], [-0.0180, -0.0786, 1.0966]],
    DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0982]],
}


@dataclass(frozen=True)
class ColourTags:
    primaries: int
    transfer: int

    @property
    def differ_from_srgb(self) -> bool:
        return self.primaries in TO_BT709 or self.transfer in (LINEAR, *HDR_TRANSFERS)

    def apply(self, picture: Image.Image) -> Image.Image:
        return Image.fromarray(self.to_srgb(np.asarray(picture)))

    def to_srgb(self, pixels: np.ndarray) -> np.ndarray:
        """8-bit or 16-bit RGB to 8-bit sRGB, with HDR's highlights rolled off."""
        light = self._light(pixels.astype(np.float32) / np.iinfo(pixels.dtype).max)
        if self.primaries in TO_BT709:
            light = np.maximum(light @ np.array(TO_BT709[self.primaries], np.float32).T, 0)
        if self.transfer in HDR_TRANSFERS:
            light = np.where(light < 0.5, light, 0.5 + 0.5 * np.tanh(2 * light - 1))
        encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        return (255 * encoded).round().clip(0, 255).astype(np.uint8)

    def _light(self, signal: np.ndarray) -> np.ndarray:
        if self.transfer in HDR_TRANSFERS:
            return (_pq_nits if self.transfer == PQ else _hlg_nits)(signal) / DIFFUSE_WHITE_NITS
        if self.transfer == LINEAR:
            return signal
        # Screens show the other standard-range curves as they do sRGB's.
        return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


ColourTransform = ColourTags | ImageCms.ImageCmsTransform


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.277395


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2


def srgb_transform(image: Image.Image) -> ColourTransform | None:
    """None where the pixels are sRGB already. A profile outranks tags."""
    if profile := image.info.get("icc_profile"):
        return _profile_transform(profile, image.mode == "CMYK")
    if nclx := image.info.get("nclx_profile"):
        tags = ColourTags(nclx["color_primaries"], nclx["transfer_characteristics"])
        return tags if tags.differ_from_srgb else None
    return None


@lru_cache(maxsize=32)
def _profile_transform(profile: bytes, cmyk: bool) -> ImageCms.ImageCmsTransform | None:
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
