"""Runs each distinct pass once and hands its tokens to every statistic that needs them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nullsift.detectors.backbones import Backbone, Encoder, Precision, Taps, Tokens
from nullsift.detectors.networks.gpu import current_device
from nullsift.detectors.networks.preprocessing import Preprocessing
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.views import Cut, View

# Small enough for the tokens to stay in the cache.
CPU_FRAMES_PER_THREAD = 4
GPU_BYTES_PER_FRAME = 40 * 2**20
MAX_GPU_FRAMES = 256


@dataclass(frozen=True)
class Measured:
    """One statistic's outputs, each with a row per frame."""

    values: np.ndarray
    evidence: np.ndarray | None

    def frame(self, index: int) -> "Measured":
        return Measured(
            self.values[[index]], None if self.evidence is None else self.evidence[[index]]
        )


class Extraction:
    def __init__(self, precision: Precision = "auto") -> None:
        self.precision = precision
        self.device = current_device()
        self.encoders: dict[Backbone | None, Encoder] = {None: _pixels_alone}

    def batch_size(self) -> int:
        """How many frames to give `measure` at once."""
        if self.device.type == "cpu":
            return CPU_FRAMES_PER_THREAD * torch.get_num_threads()
        free_bytes, _ = torch.cuda.mem_get_info()
        return int(np.clip(free_bytes // 4 // GPU_BYTES_PER_FRAME, 1, MAX_GPU_FRAMES))

    @torch.no_grad()
    def measure(
        self, statistics: Sequence[Statistic], pixels: Mapping[Cut, Sequence[np.ndarray]]
    ) -> dict[str, Measured]:
        """Measure a batch of images, or one window of a clip. Frames are uint8 (side, side, 3)."""
        taps: dict[tuple[Backbone | None, View], Taps] = defaultdict(Taps)
        for statistic in statistics:
            for needed in statistic.passes:
                taps[needed.backbone, needed.view] |= needed.taps
        uploaded = {cut: self._upload(frames) for cut, frames in pixels.items()}
        tokens = {
            (backbone, view): self._encoder(backbone)(uploaded[view.cut], view, wanted)
            for (backbone, view), wanted in taps.items()
        }
        measured = {}
        for statistic in statistics:
            inputs = [tokens[needed.backbone, needed.view] for needed in statistic.passes]
            values, evidence = statistic.measure(*inputs), statistic.locate(*inputs)
            measured[statistic.raw_column] = Measured(
                values.float().cpu().numpy().astype(statistic.dtype),
                None if evidence is None else evidence.cpu().numpy(),
            )
        return measured

    def _encoder(self, backbone: Backbone | None) -> Encoder:
        if backbone is not None and backbone not in self.encoders:
            self.encoders[backbone] = backbone.load(self.precision)
        return self.encoders[backbone]

    def _upload(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Stack into pinned memory, from which the copy overlaps the passes already queued."""
        pinned = self.device.type == "cuda"
        batch = torch.empty(len(frames), *frames[0].shape, dtype=torch.uint8, pin_memory=pinned)
        np.stack(frames, out=batch.numpy())
        return batch.to(self.device, non_blocking=True).permute(0, 3, 1, 2)


def _pixels_alone(pixels: Tensor, view: View, _: Taps) -> Tokens:
    return Tokens(Preprocessing().finish(pixels, view), {})
