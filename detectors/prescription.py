"""The preprocessing that a network's makers prescribe, read from its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from PIL.Image import Resampling


@dataclass(frozen=True)
class Prescription:
    """The defaults are ImageNet's."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resize: int = 256
    crop: int = 224
    kernel: Resampling = Resampling.BICUBIC
    # Whether both sides go to `resize`, or only the shorter one.
    squashes: bool = False
    # timm rounds the crop's corner, and transformers rounds it down.
    rounds: bool = False

    @classmethod
    def of(cls, folder: Path) -> Self:
        if config := _read(folder / "open_clip_config.json"):
            side = config["model_cfg"]["vision_cfg"]["image_size"]
            colours = config["preprocess_cfg"]
            return cls(tuple(colours["mean"]), tuple(colours["std"]), side, side)
        if config := _read(folder / "config.json").get("pretrained_cfg", {}):
            return cls._of_timm(config)
        if config := _read(folder / "preprocessor_config.json"):
            return cls._of_transformers(config)
        return cls()

    @classmethod
    def _of_timm(cls, config: dict[str, Any]) -> Self:
        crop = config["input_size"][-1]
        return cls(
            tuple(config["mean"]),
            tuple(config["std"]),
            int(crop / config.get("crop_pct", 0.875)),
            crop,
            Resampling[config.get("interpolation", "bicubic").upper()],
            config.get("crop_mode") == "squash",
            rounds=True,
        )

    @classmethod
    def _of_transformers(cls, config: dict[str, Any]) -> Self:
        size = config["size"]
        resize = crop = _side(size)
        if config.get("do_center_crop"):
            crop = _side(config["crop_size"])
        elif config.get("crop_pct") and crop < 384:
            resize = int(crop / config["crop_pct"])
        has_two_sides = isinstance(size, dict) and bool(size.get("height"))
        return cls(
            tuple(config.get("image_mean", cls.mean)),
            tuple(config.get("image_std", cls.std)),
            resize,
            crop,
            Resampling(config.get("resample", cls.kernel)),
            has_two_sides or (resize == crop and not config.get("do_center_crop")),
        )


def _read(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_text())) if file.exists() else {}


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]
