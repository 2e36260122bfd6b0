"""Running a trunk with PyTorch on a GPU."""

import torch
from torch import Tensor, nn

from nullsift.detectors.backbones import Precision

# Compiling takes up to a minute, which only a long job wins back.
COMPILE_AFTER_FRAMES = 10_000


def current_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def is_fast_at_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class TorchRuntime:
    """Weights held in bf16, so that no call pays for autocast's conversions."""

    def __init__(self, trunk: nn.Module, device: torch.device, precision: Precision) -> None:
        in_bf16 = precision == "bf16" or (precision == "auto" and is_fast_at_bf16(device))
        self.dtype = torch.bfloat16 if in_bf16 else torch.float32
        self.trunk = trunk.to(device, self.dtype)
        self.compiled = torch.compile(self._forward)
        self.frames = 0

    @property
    def is_compiled(self) -> bool:
        """Whether the next call takes the compiled path."""
        return self.frames >= COMPILE_AFTER_FRAMES

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        if not self.is_compiled:
            self.frames += len(pixels)
            return self._forward(pixels)
        # A machine without a C compiler carries on uncompiled.
        with torch._dynamo.config.patch(suppress_errors=True):
            return self.compiled(pixels)

    def _forward(self, pixels: Tensor) -> list[Tensor]:
        return [output.float() for output in self.trunk(pixels.to(self.dtype))]
