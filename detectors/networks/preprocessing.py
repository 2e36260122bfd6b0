"""The half of a view that runs in batches on the model's device."""

from functools import cache

import numpy as np
import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn.functional import interpolate

from nullsift.detectors.prescription import Prescription
from nullsift.detectors.views import View

NOISE_SEED = 2601
IMAGENET = Prescription()


def finish(pixels: Tensor, view: View, makers: Prescription = IMAGENET) -> Tensor:
    """Add the view's noise and resize, from uint8 to uint8."""
    if view.noise:
        noise = _noise_levels(view.noise, view.cut.size, pixels.device)
        pixels = (pixels + noise).clamp_(0, 255).byte()
    if not view.backbone_resize:
        return pixels
    # Only the CPU has a kernel for uint8, and there it is several times faster than floats.
    source = pixels.float() if pixels.is_cuda else pixels
    mode = "bilinear" if makers.kernel == Resampling.BILINEAR else "bicubic"
    resized = interpolate(source, makers.resize, mode=mode, antialias=True)
    start = (makers.resize - makers.crop) // 2
    cropped = resized[..., start : start + makers.crop, start : start + makers.crop]
    return cropped.round().clamp(0, 255).byte() if pixels.is_cuda else cropped


def normalise(pixels: Tensor, makers: Prescription = IMAGENET) -> Tensor:
    mean, std = (_per_channel(values, pixels.device) for values in (makers.mean, makers.std))
    floats = pixels.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    return floats.sub_(mean).div_(std)


def unit_noise(side: int) -> Tensor:
    """The one noise pattern, (3, side, side). NumPy's `RandomState` never changes its stream."""
    noise = np.random.RandomState(NOISE_SEED).standard_normal((side, side, 3))
    return torch.from_numpy(noise).float().permute(2, 0, 1)


@cache
def _noise_levels(sigma: float, side: int, device: torch.device) -> Tensor:
    return (unit_noise(side) * sigma * 255).round().short()[None].to(device)


@cache
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    return 255 * torch.tensor(values, device=device).view(3, 1, 1)
