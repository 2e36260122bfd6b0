"""What happens to each file, as plain values. Nothing here says where it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.examination import Recipe
from nullsift.actors.outcomes import NO_REFERENCE
from nullsift.detectors.backbones import Backbone, Precision
from nullsift.detectors.calibration.canary import Guard
from nullsift.detectors.errors import UsageError
from nullsift.detectors.media.types import Kind
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.views import Cut

Step = Callable[[pa.Table], Iterable[pa.Table]]


@dataclass(frozen=True)
class Resources:
    """How a job runs. Nothing here changes a score beyond rounding."""

    precision: Precision = "auto"
    # Images in one call of a model. By default it follows the device.
    batch_size: int | None = None
    decode_seconds: int = 120

    def __post_init__(self) -> None:
        if self.precision not in ("auto", "bf16", "fp32"):
            raise UsageError("the precision is auto, bf16 or fp32")
        if (self.batch_size is not None and self.batch_size < 1) or self.decode_seconds < 1:
            raise UsageError("the batch size and the time limit must be at least 1")


class ModelStage(ABC):
    """Reads decoded views and adds columns. It runs on a GPU if the cluster has one."""

    @property
    def writes(self) -> Mapping[str, Sequence[Kind]]:
        """Each column that it fills, and for which kinds of file."""
        return {}

    @abstractmethod
    def start(self) -> Step:
        """Called on the worker. Importing the actor only here spares the driver PyTorch."""


@dataclass(frozen=True)
class Measuring(ModelStage):
    """The statistics of one backbone."""

    statistics: Sequence[Statistic]
    guard: Guard | None
    resources: Resources

    @property
    def writes(self) -> Mapping[str, Sequence[Kind]]:
        return {each.raw_column: each.kinds for each in self.statistics}

    def start(self) -> Step:
        from nullsift.actors.extractor import Extractor

        resources = self.resources
        return Extractor(self.statistics, self.guard, resources.precision, resources.batch_size)


@dataclass(frozen=True)
class Pipeline:
    """Fetch, decode by the recipe, run the models, rank."""

    recipe: Recipe
    resources: Resources
    models: Sequence[ModelStage] = ()
    # Makes the step from measured rows to the rows that users read.
    ranking: Callable[[], Step] | None = None

    @property
    def raw_columns(self) -> dict[str, Sequence[Kind]]:
        return {name: kinds for stage in self.models for name, kinds in stage.writes.items()}

    @property
    def description(self) -> dict[str, Any]:
        """What its measurements hold, and how files were cut up for them."""
        framing, windows = self.recipe.framing, self.recipe.max_windows
        return {"columns": sorted(self.raw_columns), "framing": framing, "windows": windows}

    def usable(self, stored: pa.Table) -> pa.Table:
        """Those of some stored measurements that hold all that this pipeline would measure."""
        status, kind = pc.field("status"), pc.field("kind")

        def is_among(kinds: Iterable[Kind]) -> pc.Expression:
            return kind.isin(pa.array([k for k in kinds if k in self.recipe.cuts], pa.string()))

        lacking = pc.starts_with(pc.field("reason"), NO_REFERENCE) & is_among(self.recipe.cuts)
        for name, kinds in self.raw_columns.items():
            is_absent = pc.field(name).is_null() if name in stored.column_names else True
            lacking |= (status == "scored") & is_among(kinds) & is_absent
        return stored.filter(~lacking | lacking.is_null())


def cuts_by_kind(statistics: Sequence[Statistic]) -> dict[Kind, list[Cut]]:
    cuts: dict[Kind, dict[Cut, None]] = {}
    for statistic in statistics:
        for kind in statistic.kinds:
            cuts.setdefault(kind, {}).update(
                dict.fromkeys(each.view.cut for each in statistic.passes)
            )
    return {kind: list(each) for kind, each in cuts.items()}


def measuring_stages(
    statistics: Sequence[Statistic],
    recipe: Recipe,
    resources: Resources,
    guard: Guard | None = None,
    ranking: Callable[[], Step] | None = None,
) -> Pipeline:
    """One stage for each backbone."""
    groups: dict[Backbone | None, list[Statistic]] = {}
    for statistic in statistics:
        if statistic.passes and set(statistic.kinds) & set(recipe.cuts):
            groups.setdefault(statistic.passes[0].backbone, []).append(statistic)
    models = [Measuring(group, guard, resources) for group in groups.values()]
    return Pipeline(recipe, resources, models, ranking)
