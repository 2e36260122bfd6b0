"""From a backbone's description to the loaded network."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial

from torch import Tensor

from nullsift.detectors import hub
from nullsift.detectors.backbones import Backbone, DiffusionBackbone, Precision, Taps, Tokens
from nullsift.detectors.identity import fingerprint
from nullsift.detectors.networks.gpu import TorchRuntime
from nullsift.detectors.networks.preprocessing import finish, normalise
from nullsift.detectors.networks.trunks import load_trunk
from nullsift.detectors.prescription import Prescription
from nullsift.detectors.views import View

Encoder = Callable[[Tensor, View, Taps], Tokens]
Runtime = Callable[[Tensor], list[Tensor]]


def load_encoder(backbone: Backbone | None, precision: Precision) -> Encoder:
    if backbone is None:
        return lambda pixels, view, _: Tokens(finish(pixels, view), {})
    if isinstance(backbone, DiffusionBackbone):
        from nullsift.detectors.networks import diffusion  # Needs the `train` extra.

        folders = (hub.weights_folder(*part) for part in backbone.parts)
        return diffusion.NETWORKS[backbone.network](*folders)
    return VisionEncoder(backbone, precision)


class VisionEncoder:
    """Each set of taps gets a runtime of its own on first use, without what it does not read."""

    def __init__(self, backbone: Backbone, precision: Precision) -> None:
        self.backbone, self.precision = backbone, precision
        self.makers = Prescription.of(hub.weights_folder(backbone.name, backbone.revision))
        self.runtimes: dict[tuple[Taps, int, int], Runtime] = {}

    def __call__(self, pixels: Tensor, view: View, taps: Taps) -> Tokens:
        pixels = finish(pixels, view, self.makers)
        key = taps, pixels.shape[-1], view.patch_step
        if key not in self.runtimes:
            self.runtimes[key] = self._runtime(*key, pixels)
        outputs = self.runtimes[key](normalise(pixels, self.makers))
        return Tokens(pixels, dict(zip(taps.names, outputs, strict=True)))

    @property
    def compiled_runtimes(self) -> int:
        runtimes = self.runtimes.values()
        return sum(isinstance(each, TorchRuntime) and each.is_compiled for each in runtimes)

    def _runtime(self, taps: Taps, side: int, patch_step: int, pixels: Tensor) -> Runtime:
        build = partial(load_trunk, self.backbone, taps, side, patch_step)
        if pixels.is_cuda:
            return TorchRuntime(build(), pixels.device, self.precision)

        from nullsift.detectors.networks.cpu import CpuRuntime  # GPU machines need no OpenVINO.

        network = type(self.backbone).__name__, self.backbone.identity, astuple(taps), patch_step
        # With few tokens, one frame can't keep a core busy while the weights stream past.
        group = 1 if patch_step == 1 else 2 * patch_step**2
        return CpuRuntime(build, fingerprint(network), side, self.precision, group)
