"""What shapes a calibration or a model: frozen values, from a preset or a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic.dataclasses import dataclass

from nullsift.detectors.calibration.aggregation import Rule
from nullsift.detectors.errors import MissingError, UsageError
from nullsift.detectors.views import Region
from nullsift.jobs.store.locations import PathLike, locate

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
# Stands for the models inside the built-in calibration.
BUILT_IN = "built-in"
CLIP = "timm/vit_large_patch14_clip_224.openai"


@dataclass(frozen=True, config=STRICT)
class CalibrationSettings:
    statistics: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    backbone: str = "facebook/dinov2-small"
    aggregate: Rule = "stouffer"
    weights: Mapping[str, PositiveFloat] = field(default_factory=dict)
    prefer: tuple[str, ...] = ()
    segment_by: str = "auto"


@dataclass(frozen=True, config=STRICT)
class TrainingSettings:
    method: Literal["probe", "mlorc"] = "probe"
    # Of its statistic and result columns. By default the method.
    name: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")] | None = None
    backbone: str = CLIP
    # By default they follow the backbone: see `image_reading`.
    views: tuple[Region, ...] | None = None
    blocks: tuple[PositiveInt, ...] | None = None
    # A probe that reads what the built-in one reads shares its features and gate, unless told.
    own_features: bool = False
    # With these, it gets features and a gate of its own, which lets this share of real files on.
    gate_blocks: tuple[PositiveInt, ...] = ()
    gate_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    # Clips always get a probe, on the pass that STALL uses.
    video_backbone: str = "facebook/dinov2-small"
    video_blocks: tuple[PositiveInt, ...] = (7, 8, 9, 10, 11)
    # Augmented copies of each file that the probe is fitted on.
    copies: PositiveInt = 1
    ridge: PositiveFloat = 1.0
    # The rest is for mLoRC.
    met: bool = True
    lora_rank: PositiveInt = 32
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 16
    micro_batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    workers: PositiveInt | None = None
    checkpoint_steps: PositiveInt = 50

    @property
    def image_reading(self) -> tuple[tuple[Region, ...], tuple[int, ...]]:
        """The views and the blocks. Backbones other than CLIP get those that suit 12 blocks."""
        views: tuple[Region, ...] = ("square",) if self.backbone == CLIP else ("square", "tiles")
        blocks = (12, 15, 18, 21) if self.backbone == CLIP else (4, 6, 8, 10)
        return (
            views if self.views is None else self.views,
            tuple(sorted(blocks if self.blocks is None else self.blocks)),
        )


def _rigid_on(*backbones: str) -> tuple[str, ...]:
    return tuple(f"rigid:{sigma}@{backbone}" for backbone in backbones for sigma in (0.05, 0.1))


_PAPER_PREFERS = _rigid_on("facebook/dinov2-large", CLIP)
_PAPER_OTHERS = _rigid_on("facebook/dinov3-vits16-pretrain-lvd1689m", "facebook/convnext-base-224")
TRAINING_FREE = ("rigid:0.05", "rigid:0.1", "residual", "stall")
CALIBRATION_PRESETS = {
    "default": CalibrationSettings(("stall",), (BUILT_IN,)),
    "realstats": CalibrationSettings(
        _PAPER_PREFERS + _PAPER_OTHERS, aggregate="min-p", prefer=_PAPER_PREFERS, segment_by="none"
    ),
    "stall": CalibrationSettings(
        ("stall",), backbone="facebook/dinov3-vitl16-pretrain-lvd1689m", aggregate="mean"
    ),
}
TRAINING_PRESETS = {
    "default": TrainingSettings(),
    "mlorc": TrainingSettings(
        "mlorc",
        backbone="facebook/dinov3-vith16plus-pretrain-lvd1689m",
        views=("jpeg_crop",),
        blocks=(),
        batch_size=256,
    ),
}

Settings = TypeVar("Settings", CalibrationSettings, TrainingSettings)


def load_settings(
    presets: Mapping[str, Settings], preset: str | None, config: PathLike | None, **overrides: Any
) -> Settings:
    """A preset or a file, then each override that is not `None`."""
    if preset and config:
        raise UsageError("give --preset or --config, not both")
    if (preset := preset or "default") not in presets:
        raise UsageError(f"unknown preset {preset!r}: choose from {', '.join(presets)}")
    values = _read_toml(config) if config else asdict(presets[preset])
    values |= {key: value for key, value in overrides.items() if value is not None}
    try:
        return TypeAdapter(type(presets[preset])).validate_python(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        text = "; ".join(problems).replace("Unexpected keyword argument", "unknown key")
        raise UsageError(f"wrong settings: {text}") from None


def _read_toml(config: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(locate(config).read().decode("utf-8-sig"))
    except (MissingError, ValueError) as error:
        raise UsageError(f"can't read the settings in {config}: {error}") from error
