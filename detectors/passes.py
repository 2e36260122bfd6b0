"""Runs each distinct pass once and hands its tokens to every statistic that needs them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nullsift.detectors.backbones import Backbone, Precision, Taps
from nullsift.detectors.networks.encoder import Encoder, VisionEncoder, load_encoder
from nullsift.detectors.networks.gpu import current_device
from nullsift.detectors.statistics.base import Gate, Statistic
from nullsift.detectors.views import Cut, View

# Small enough for the tokens to stay in the cache.
CPU_FRAMES_PER_THREAD = 8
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


class PassRunner:
    def __init__(self, precision: Precision = "auto") -> None:
        self.precision = precision
        self.device = current_device()
        self.encoders: dict[Backbone | None, Encoder] = {}

    @property
    def generation(self) -> int:
        """Changes when a network moves to its compiled path, which no canary has seen yet."""
        encoders = self.encoders.values()
        return sum(each.compiled_runtimes for each in encoders if isinstance(each, VisionEncoder))

    def batch_size(self) -> int:
        """How many frames to give `measure` at once."""
        if self.device.type == "cpu":
            return CPU_FRAMES_PER_THREAD * torch.get_num_threads()
        free_bytes, _ = torch.cuda.mem_get_info()
        return int(np.clip(free_bytes // 4 // GPU_BYTES_PER_FRAME, 1, MAX_GPU_FRAMES))

    @torch.no_grad()
    def measure(
        self,
        statistics: Sequence[Statistic],
        pixels: Mapping[Cut, Sequence[np.ndarray]],
        gates_open: bool = False,
    ) -> dict[str, Measured]:
        """Measure a batch of images, or one window of a clip. Frames are uint8 (side, side, 3)."""
        uploaded = {cut: self._upload(frames) for cut, frames in pixels.items()}
        looks = self._run([each.gate.look if each.gate else each for each in statistics], uploaded)
        return {
            each.raw_column: self._go_on(each, each.gate, look, uploaded, gates_open)
            if each.gate
            else look
            for each, look in zip(statistics, looks, strict=True)
        }

    def _run(self, statistics: Sequence[Statistic], pixels: Mapping[Cut, Tensor]) -> list[Measured]:
        taps: dict[tuple[Backbone | None, View], Taps] = defaultdict(Taps)
        for statistic in statistics:
            for needed in statistic.passes:
                taps[needed.backbone, needed.view] |= needed.taps
        tokens = {
            (backbone, view): self._encoder(backbone)(pixels[view.cut], view, wanted)
            for (backbone, view), wanted in taps.items()
        }
        measured = []
        for statistic in statistics:
            inputs = [tokens[needed.backbone, needed.view] for needed in statistic.passes]
            values = statistic.measure(*inputs).float().cpu().numpy().astype(statistic.dtype)
            evidence = statistic.locate(*inputs)
            measured.append(Measured(values, None if evidence is None else evidence.cpu().numpy()))
        return measured

    def _go_on(
        self,
        statistic: Statistic,
        gate: Gate,
        look: Measured,
        pixels: Mapping[Cut, Tensor],
        gates_open: bool,
    ) -> Measured:
        """Gather the frames that pass the gate into one batch for the statistic's own passes."""
        frames, seen = look.values.shape
        values = np.zeros((frames, gate.width), statistic.dtype)
        values[:, :seen] = look.values
        passing = np.flatnonzero((look.values[:, 0] >= gate.threshold) | gates_open)
        if len(passing):
            (rest,) = self._run([statistic], {cut: each[passing] for cut, each in pixels.items()})
            values[passing, seen:] = rest.values
            if look.evidence is not None:
                look.evidence[passing] = rest.evidence
        return Measured(values, look.evidence)

    def _encoder(self, backbone: Backbone | None) -> Encoder:
        if backbone not in self.encoders:
            self.encoders[backbone] = load_encoder(backbone, self.precision)
        return self.encoders[backbone]

    def _upload(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Stack into pinned memory, from which the copy overlaps the passes already queued."""
        pinned = self.device.type == "cuda"
        batch = torch.empty(len(frames), *frames[0].shape, dtype=torch.uint8, pin_memory=pinned)
        np.stack(frames, out=batch.numpy())
        return batch.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
