"""A published image classifier, from transformers or timm: the log-odds of one of its labels."""

import difflib
from functools import cached_property

import torch
import transformers
from torch import Tensor

from nullsift.detectors import hub
from nullsift.detectors.backbones import Backbone, ClassifierBackbone, Pass, Taps, Tokens
from nullsift.detectors.errors import UsageError
from nullsift.detectors.networks.preprocessing import normalise
from nullsift.detectors.prescription import Prescription
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.detectors.views import MakersCut, Region, View

LISTED_LABELS = 30
# In normalised pixels. Two libraries' resizing differs by a tenth of this.
MAX_PREPROCESSING_GAP = 0.03


class Classifier(Statistic):
    tail = "high"
    always_kept = True
    weight = 4.0
    own_backbone = ClassifierBackbone("")

    def __init__(self, name: str, backbone: Backbone, parameter: str | None = None) -> None:
        super().__init__(name, backbone, parameter)
        if not backbone.name:
            raise UsageError(f"{name} names no model: write classifier:LABEL@MODEL")
        self.folder = hub.weights_folder(backbone.name, backbone.revision)
        self.makers = Prescription.of(self.folder)
        self.label = self._find_label(self._labels())
        self._check_preprocessing()

    @cached_property
    def cut(self) -> MakersCut:
        region: Region = "whole" if self.makers.squashes else "square"
        return MakersCut(region, self.makers.crop, self.makers)

    @property
    def passes(self) -> list[Pass]:
        return [Pass(self.backbone, View(self.cut), Taps(cls=True))]

    @property
    def measurement(self) -> str:
        return f"log-odds of label {self.label}"

    def measure(self, *tokens: Tokens) -> Tensor:
        logits = tokens[0].cls
        if logits.shape[1] == 1:
            return logits[:, 0]
        others = torch.cat([logits[:, : self.label], logits[:, self.label + 1 :]], dim=1)
        return logits[:, self.label] - others.logsumexp(dim=1)

    def _labels(self) -> list[str]:
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise UsageError(
                f"{self.backbone.name} is no transformers or timm model, or needs code of its own, "
                "which nullsift does not run"
            ) from error
        is_timm = config.model_type == "timm_wrapper"
        has_head = any("ForImageClassification" in each for each in config.architectures or ())
        if not (config.num_labels and (is_timm or has_head)):
            raise UsageError(f"{self.backbone.name} is no image classifier: it has no labels")
        return [config.id2label[number] for number in range(config.num_labels)]

    def _find_label(self, labels: list[str]) -> int:
        """By its name, by one of the names that commas join in it, or by its number."""
        wanted = (self.parameter or "").strip().casefold()
        names = [label.casefold() for label in labels]
        found = (
            [number for number, name in enumerate(names) if wanted == name]
            or [number for number, name in enumerate(names) if wanted in name.split(", ")]
            or [number for number in range(len(names)) if wanted == str(number)]
        )
        if len(found) == 1:
            return found[0]
        near = difflib.get_close_matches(wanted, names, LISTED_LABELS, cutoff=0) if wanted else []
        shown = found or sorted(map(names.index, near)) or range(len(names))[:LISTED_LABELS]
        listing = "; ".join(f"{number} {labels[number]}" for number in shown)
        more = f" ({len(shown)} of {len(labels):,})" if len(shown) < len(labels) else ""
        raise UsageError(
            f"{self.name}: give the one label that means generated, by name or number, as in "
            f"classifier:LABEL@{self.backbone.name}. Its labels{more}: {listing}"
        )

    def _check_preprocessing(self) -> None:
        """The decoders imitate the model's own processor, which they are too light to load."""
        picture = synthetic_picture(0, 600, 400)
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(
                self.folder, trust_remote_code=False
            )
        except (ValueError, OSError) as error:
            raise UsageError(
                f"{self.backbone.name} does not say how to prepare its pictures"
            ) from error
        theirs = processor(picture, return_tensors="pt").pixel_values
        cut = torch.frombuffer(bytearray(self.cut(picture).tobytes()), dtype=torch.uint8)
        ours = normalise(cut.view(1, self.cut.size, -1, 3).permute(0, 3, 1, 2), self.makers)
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > MAX_PREPROCESSING_GAP:
            raise UsageError(
                f"{self.backbone.name} prepares its pictures by more than a resize, a square "
                "centre crop and a normalisation, which nullsift can't follow"
            )
