"""The commands to time, each with its input and its baseline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

import nullsift
from benchmarks import baselines, inputs

SMALL, LARGE = (f"facebook/dinov2-{size}" for size in ("small", "large"))
Photos = Sequence[Image.Image]


def vit_flops(width: int, blocks: float, tokens: int = 257) -> float:
    """Multiply-adds count twice."""
    return blocks * tokens * (24 * width**2 + 4 * tokens * width)


# Where only the class token is read, the last block's MLP is left out.
SMALL_CLS_FLOPS = vit_flops(384, 11.4)


@dataclass(frozen=True)
class Workload:
    command: str
    # Writes that many distinct files into a new folder.
    write: Callable[[Path, Photos, int], Path]
    files: int
    # From sample files to files a second.
    baseline: Callable[[Sequence[Path]], float]
    baseline_files: int
    # Unknown where a gate decides how much each file costs.
    flops: float | None
    options: Mapping[str, Any] = field(default_factory=dict)
    # Makes a calibration to score with, in a new folder.
    calibrate: Callable[[Path, Photos], Path] | None = None


def _labelled(folder: Path, photos: Photos, count: int) -> Path:
    """The labels are arbitrary, which changes no timing."""
    for label, own in (("real", photos[::2]), ("fake", photos[1::2])):
        inputs.write_photos(folder / label, own, count // 2)
    return folder


def _stall_calibration(folder: Path, photos: Photos) -> Path:
    clips = inputs.write_clips(folder / "clips", photos, 210, 72)
    nullsift.calibrate(clips, folder / "calibration", backbone=SMALL, statistics=["stall"])
    return folder / "calibration"


def _photos(files: int, size: tuple[int, int] | None) -> Workload:
    write = partial(inputs.write_photos, size=size)
    return Workload("score", write, files, partial(baselines.realstats, backbone=LARGE), 4, None)


def _clips(height: int) -> Workload:
    write = partial(inputs.write_clips, height=height)
    plain = partial(baselines.stall, backbone=SMALL)
    return Workload(
        "score", write, 150, plain, 6, 16 * SMALL_CLS_FLOPS, calibrate=_stall_calibration
    )


WORKLOADS = {
    "realstats": Workload(
        "calibrate",
        inputs.write_photos,
        1200,
        partial(baselines.realstats, backbone=SMALL),
        48,
        3 * SMALL_CLS_FLOPS,
        {"backbone": SMALL, "statistics": ["rigid:0.05", "rigid:0.1"]},
    ),
    "photos": _photos(900, None),
    "thumbnails": _photos(200, (160, 120)),
    "12mp": _photos(120, (4000, 3000)),
    "360p": _clips(360),
    "1080p": _clips(1080),
    "pairs": Workload(
        "pairs",
        inputs.write_photos,
        66,
        partial(baselines.pairs, vae="stabilityai/sd-vae-ft-mse"),
        2,
        None,
        {"unused": 0},
    ),
    "train": Workload(
        "train",
        _labelled,
        200,
        partial(baselines.passes, backbones=[LARGE]),
        8,
        vit_flops(1024, 15, 65) + vit_flops(1024, 21),
    ),
    "evaluate": Workload("evaluate", _labelled, 200, _photos(0, None).baseline, 4, None),
}
