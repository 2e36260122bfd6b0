"""From training settings to the heads that will be fitted."""

from dataclasses import dataclass, replace

from nullsift.detectors.backbones import Backbone
from nullsift.detectors.errors import UsageError
from nullsift.detectors.models import Head, Layout, Model
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.compact import CompactProbe
from nullsift.detectors.statistics.frames import FRAME_VIEW
from nullsift.detectors.statistics.probe import ProbeFeatures
from nullsift.jobs.ranking.calibrations import load_calibration
from nullsift.jobs.settings import TrainingSettings

QUARTER_OF_THE_PATCHES = 2


@dataclass(frozen=True)
class Blueprint:
    name: str
    layout: Layout
    # What its own gate looks at.
    look: Layout | None = None
    # A model whose compact features it reads, so that results stored with that one need no pass.
    base: Model | None = None

    @property
    def base_head(self) -> Head | None:
        return _compact_head(self.base, self.layout) if self.base else None

    @property
    def statistics(self) -> list[Statistic]:
        """What the probe is fitted on."""
        if head := self.base_head:
            return [CompactProbe("features", head.without_gate(), "")]
        return [ProbeFeatures(each) for each in (self.layout, self.look) if each and each.blocks]


def plan_heads(settings: TrainingSettings) -> list[Blueprint]:
    views, blocks = settings.image_reading
    if not (views and settings.video_blocks and (blocks or settings.method == "mlorc")):
        raise UsageError("a probe needs at least one view and one block")
    for_images, for_clips = (
        Backbone(name).pinned() for name in (settings.backbone, settings.video_backbone)
    )
    images = Blueprint(settings.name or settings.method, Layout("image", for_images, views, blocks))
    if settings.gate_blocks:
        if settings.method != "probe":
            raise UsageError("only the probe can have a gate: leave out `gate_blocks`")
        gate_blocks = tuple(sorted(settings.gate_blocks))
        look = Layout("image", for_images, views[:1], gate_blocks, QUARTER_OF_THE_PATCHES)
        images = replace(images, look=look)
    elif settings.method == "probe" and not settings.own_features:
        fitting = (each for each in load_calibration().models if _compact_head(each, images.layout))
        images = replace(images, base=next(fitting, None))
    clips = Layout(
        "video", for_clips, (FRAME_VIEW.cut.region,), tuple(sorted(settings.video_blocks))
    )
    return [images, Blueprint(f"video_{settings.name or 'probe'}", clips)]


def _compact_head(model: Model, layout: Layout) -> Head | None:
    alike = (head for head in model.heads if head.method == "compact" and head.layout == layout)
    return next(alike, None)
