"""Recipes from a picture to a model's input. Free of torch, so that decoders stay light."""

from dataclasses import astuple, dataclass, field
from typing import Literal

import numpy as np
from PIL import Image

from nullsift.detectors.identity import fingerprint
from nullsift.detectors.media.degradations import compress
from nullsift.detectors.media.types import Box
from nullsift.detectors.prescription import Prescription

Region = Literal["whole", "square", "crop", "jpeg_crop", "tiles"]

JPEG_BLOCK = 8
TILES_PER_SIDE = 4


@dataclass(frozen=True)
class Cut:
    """The half of a view that runs in the decoder and gives pixels of a fixed size.

    `whole` squashes the picture and `square` scales its central square. `crop` is the centre
    at native resolution, and `tiles` a mosaic of native patches from all over the picture.
    `jpeg_crop` is LoRC's input: the crop after JPEG 96.
    """

    region: Region
    size: int = 224

    @property
    def column(self) -> str:
        return f"pixels_{self.region}_{self.size}"

    def box(self, width: int, height: int) -> Box:
        """The part of the picture that the cut shows: left, top, right, bottom."""
        if self.region in ("whole", "tiles"):
            return 0, 0, width, height
        if self.region == "square":
            side = min(width, height)
            return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
        left, top = _origin(width / 2, self.size), _origin(height / 2, self.size)
        return left, top, min(width, left + self.size), min(height, top + self.size)

    def __call__(self, picture: Image.Image) -> Image.Image:
        if self.region == "tiles":
            return self._mosaic(picture)
        box = self.box(*picture.size)
        if self.region in ("whole", "square"):
            return picture.resize(
                (self.size, self.size), Image.Resampling.BICUBIC, box, reducing_gap=2.0
            )
        crop = self._mirror_to_size(picture.crop(box))
        return compress(crop, 96) if self.region == "jpeg_crop" else crop

    def _mirror_to_size(self, picture: Image.Image) -> Image.Image:
        """Pad a small picture. Enlarging would smooth it, as generators do."""
        missing = [(0, max(0, self.size - side)) for side in picture.size[::-1]]
        return Image.fromarray(np.pad(np.asarray(picture), [*missing, (0, 0)], "symmetric"))

    def _mosaic(self, picture: Image.Image) -> Image.Image:
        if min(picture.size) < self.size:
            picture = self._mirror_to_size(picture)
        side = self.size // TILES_PER_SIDE
        mosaic = Image.new("RGB", (self.size, self.size))
        for row, column in np.ndindex(TILES_PER_SIDE, TILES_PER_SIDE):
            left = _origin(picture.width * (column + 0.5) / TILES_PER_SIDE, side)
            top = _origin(picture.height * (row + 0.5) / TILES_PER_SIDE, side)
            mosaic.paste(
                picture.crop((left, top, left + side, top + side)), (column * side, row * side)
            )
        return mosaic


@dataclass(frozen=True)
class MakersCut(Cut):
    """A classifier's own resize and centre crop, since a detector may depend on their traces."""

    makers: Prescription = field(default_factory=Prescription)

    @property
    def column(self) -> str:
        return f"{super().column}_{fingerprint(astuple(self.makers))}"

    def box(self, width: int, height: int) -> Box:
        across = down = self.makers.resize
        if self.region == "square":
            across, down = (across * side // min(width, height) for side in (width, height))
        whole = round if self.makers.rounds else int
        left, top = (whole((side - self.size) / 2) for side in (across, down))
        return (
            left * width / across,
            top * height / down,
            (left + self.size) * width / across,
            (top + self.size) * height / down,
        )

    def __call__(self, picture: Image.Image) -> Image.Image:
        return picture.resize((self.size, self.size), self.makers.kernel, self.box(*picture.size))


def _origin(centre: float, side: int) -> int:
    """Where a native patch starts: on JPEG's grid, so that blocks always look the same."""
    return max(0, int(centre - side / 2)) // JPEG_BLOCK * JPEG_BLOCK


@dataclass(frozen=True)
class View:
    """A cut, and what is then done to it in batches on the model's device."""

    cut: Cut
    noise: float = 0.0
    # The resize and centre crop that the backbone's makers prescribe.
    backbone_resize: bool = False
    # The network sees every patch, or every second of every second row, and so on.
    patch_step: int = 1

    @property
    def identity(self) -> tuple[object, ...]:
        """Stored columns are named after this, so a field at its default must add nothing."""
        return astuple(self)[: 3 if self.patch_step == 1 else 4]
