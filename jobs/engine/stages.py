"""A pipeline as plain values, and the way to run it in this process."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from nullsift.actors.decoder import Decoder
from nullsift.actors.examination import Recipe
from nullsift.detectors.backbones import Backbone, Precision
from nullsift.detectors.calibration.artefact import Canary
from nullsift.detectors.errors import UsageError
from nullsift.detectors.media.types import Kind
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.views import Cut
from nullsift.jobs.store.locations import fetch

Step = Callable[[pa.Table], Iterable[pa.Table]]
MakeStep = Callable[[], Step]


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


@dataclass(frozen=True)
class Stage:
    """The steps that one pool of actors runs."""

    steps: tuple[MakeStep, ...]
    holds_model: bool


class Worker:
    """Builds its steps once, and passes each batch through them."""

    def __init__(self, steps: Sequence[MakeStep]) -> None:
        self.steps = [make() for make in steps]

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        batches: Iterator[pa.Table] = iter([batch] if len(batch) else [])
        for step in self.steps:
            batches = chain.from_iterable(map(step, batches))
        yield from batches


def deferred(class_path: str, *arguments: Any) -> MakeStep:
    """A step whose module loads only in the actor, which spares the driver PyTorch."""
    return partial(_construct, class_path, *arguments)


def _construct(class_path: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(class_path)(*arguments)


def cuts_by_kind(statistics: Sequence[Statistic]) -> dict[Kind, list[Cut]]:
    cuts: dict[Kind, dict[Cut, None]] = {}
    for statistic in statistics:
        for kind in statistic.kinds:
            cuts.setdefault(kind, {}).update(
                dict.fromkeys(each.view.cut for each in statistic.passes)
            )
    return {kind: list(each) for kind, each in cuts.items()}


def decode_stage(recipe: Recipe, resources: Resources) -> Stage:
    return Stage((partial(Decoder, recipe, fetch, resources.decode_seconds),), holds_model=False)


def measuring_stages(
    statistics: Sequence[Statistic],
    recipe: Recipe,
    resources: Resources,
    canaries: Mapping[str, Canary] | None = None,
    last_step: MakeStep | None = None,
) -> list[Stage]:
    """Decode, then one stage for each backbone. The last also runs `last_step`."""
    groups: dict[Backbone | None, list[Statistic]] = {}
    for statistic in statistics:
        if statistic.passes and set(statistic.kinds) & set(recipe.cuts):
            groups.setdefault(statistic.passes[0].backbone, []).append(statistic)

    stages = [decode_stage(recipe, resources)]
    columns = {cut.column for cuts in recipe.cuts.values() for cut in cuts}
    remaining = list(groups.values())
    while remaining:
        group = remaining.pop(0)
        needed = {
            each.view.cut.column for later in remaining for one in later for each in one.passes
        }
        arguments = group, columns - needed, canaries, resources.precision, resources.batch_size
        stages.append(
            Stage((deferred("nullsift.actors.extractor:Extractor", *arguments),), holds_model=True)
        )
        columns &= needed
    if last_step:
        stages[-1] = Stage((*stages[-1].steps, last_step), stages[-1].holds_model)
    return stages


def joined(stages: Sequence[Stage]) -> Stage:
    steps = tuple(step for stage in stages for step in stage.steps)
    return Stage(steps, any(stage.holds_model for stage in stages))


def single_worker(stages: Sequence[Stage]) -> Worker:
    """The whole pipeline in this process."""
    return Worker(joined(stages).steps)
