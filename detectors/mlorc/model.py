"""The head, and the trainable network around it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from nullsift.detectors import hub
from nullsift.detectors.artefacts import Arrays
from nullsift.detectors.backbones import Taps, Tokens
from nullsift.detectors.errors import UsageError
from nullsift.detectors.models import Layout
from nullsift.detectors.networks.preprocessing import normalise
from nullsift.detectors.networks.trunks import load_trunk
from nullsift.detectors.prescription import Prescription
from nullsift.detectors.statistics.probe import probe_features
from nullsift.detectors.statistics.residual import residual
from nullsift.detectors.views import Cut

ATTENTION_RANK = 64
LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "out_proj"]
# The ridge aims at -1 and 1; this brings it to the scale of a logit.
PROBE_GAIN = 3.0


def taps_of(layout: Layout) -> Taps:
    return Taps(cls=True, patches=True, blocks=layout.blocks)


class LowRankHead(nn.Module):
    """One narrow attention head on the residual, and a linear classifier."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (
            nn.Linear(width, ATTENTION_RANK, bias=False) for _ in range(3)
        )
        self.output = nn.Linear(ATTENTION_RANK, width, bias=False)
        self.classifier = nn.Linear(2 * width, 1)
        # Training then starts exactly from the probe, if there is one.
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)

    def forward(self, cls: Tensor, residuals: Tensor) -> Tensor:
        projected = (layer(residuals)[:, None] for layer in (self.query, self.key, self.value))
        attended = scaled_dot_product_attention(*projected)[:, 0]
        pooled = self.output(attended.mean(dim=1))
        return self.classifier(torch.cat([pooled, cls.detach()], dim=1))[:, 0]


class MlorcNetwork(nn.Module):
    """A frozen trunk with LoRA, and the head. A fitted probe, if given, adds its logit."""

    def __init__(self, layout: Layout, lora_rank: int, probe: Arrays | None) -> None:
        super().__init__()
        import peft

        self.layout, self.taps = layout, taps_of(layout)
        self.cuts = [Cut(region) for region in layout.views]
        self.makers = Prescription.of(
            hub.weights_folder(layout.backbone.name, layout.backbone.revision)
        )
        self.trunk = load_trunk(layout.backbone, self.taps, self.cuts[0].size)
        if not any(name.endswith(LORA_TARGETS[0]) for name, _ in self.trunk.named_modules()):
            raise UsageError(
                f"mLoRC needs a vision transformer, and {layout.backbone.name} is none"
            )
        config = peft.LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=LORA_TARGETS)
        peft.inject_adapter_in_model(config, self.trunk)
        self.head = LowRankHead(cast(int, self.trunk.width))
        self.probe = {name: PROBE_GAIN * array for name, array in (probe or {}).items()}

    def forward(self, pixels: Sequence[Tensor], energy: Tensor) -> tuple[Tensor, Tensor]:
        """From uint8 pixels for each view: logits, and residuals as (files, patches, width)."""
        views = [self._tokens(each) for each in pixels]
        residuals = [residual(view.cls, view.patches) * energy[:, None, None] for view in views]
        logits = torch.stack(
            [self.head(v.cls, r).float() for v, r in zip(views, residuals, strict=True)]
        ).mean(dim=0)
        if self.probe:
            coefficients = torch.as_tensor(self.probe["coefficients"], device=logits.device)
            terms = probe_features(views, self.layout) * coefficients
            logits = logits + terms.sum(dim=1) + self.probe["intercept"].item()
        return logits, torch.cat(residuals, dim=1)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: each for name, each in self.named_parameters() if each.requires_grad}

    def export(self) -> dict[str, np.ndarray]:
        """The weights as the `Mlorc` statistic reads them."""
        weights = dict(self.probe)
        for name, parameter in self.trainable().items():
            stored = (
                name.replace("trunk.", "lora/", 1)
                .removesuffix(".default.weight")
                .replace("head.", "head/", 1)
            )
            weights[stored] = parameter.detach().cpu().numpy()
        return weights

    def _tokens(self, pixels: Tensor) -> Tokens:
        outputs = self.trunk(normalise(pixels, self.makers))
        return Tokens(
            pixels,
            {name: each.float() for name, each in zip(self.taps.names, outputs, strict=True)},
        )


def load_head(weights: Mapping[str, np.ndarray]) -> LowRankHead:
    head = LowRankHead(weights["query.weight"].shape[1])
    head.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return head.eval()
