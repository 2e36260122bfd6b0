"""The pipeline from listed files to p-values, shared by every way to score."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from nullsift.actors.examination import Recipe
from nullsift.actors.ranker import Ranker, Threshold
from nullsift.actors.summaries import POPULATIONS, segment_column
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.rates import flagged_ranks, references_needed
from nullsift.detectors.errors import UsageError
from nullsift.detectors.media.types import Kind
from nullsift.detectors.media.windows import MAX_WINDOWS
from nullsift.detectors.statistics.column import Column
from nullsift.jobs.engine.stages import Resources, Stage, cuts_by_kind, measuring_stages
from nullsift.jobs.store.locations import PathLike, locate

BUILT_IN_FOLDER = str(files("nullsift") / "builtin")


def load_calibration(path: PathLike | None = None) -> Calibration:
    """Without a path, the built-in one."""
    folder = locate(BUILT_IN_FOLDER if path is None else path)
    return Calibration.read(lambda name: (folder / name).read())


def is_built_in(calibration: Calibration) -> bool:
    """By content, so that a copy of it counts too."""
    return (
        calibration.files["calibration.json"]
        == Path(BUILT_IN_FOLDER, "calibration.json").read_bytes()
    )


def manifest_columns(statistics: Sequence[object], segment_by: str) -> list[str]:
    """The manifest's columns that p-values depend on."""
    names = [
        segment_column(segment_by),
        *(each.column for each in statistics if isinstance(each, Column)),
    ]
    return [name for name in names if name]


def scoring_stages(
    calibration: Calibration,
    threshold: Threshold,
    resources: Resources,
    alterations: Mapping[Kind, Sequence[str]] | None = None,
) -> list[Stage]:
    alpha, confidence = threshold.alpha, threshold.confidence
    if not (0 < alpha < 1 and (confidence is None or 0.5 <= confidence < 1)):
        raise UsageError("alpha must be between 0 and 1, and the confidence from 0.5 to under 1")
    sizes = {name: reference.size for name, reference in calibration.references.items()}
    usable = {name: size for name, size in sizes.items() if flagged_ranks(size, alpha, confidence)}
    if not usable:
        sure = f" with confidence {confidence:g}" if confidence else ""
        raise UsageError(
            f"alpha {alpha:g}{sure} needs at least {references_needed(alpha, confidence):,} "
            f"references, and the calibration has {max(sizes.values()):,}: raise alpha, or "
            "calibrate on more files"
        )

    # As many windows as still let one of them be flagged.
    clips = min((size for name, size in usable.items() if name != "image"), default=0)
    windows = sum(
        flagged_ranks(clips, alpha / count, confidence) > 0 for count in range(1, MAX_WINDOWS + 1)
    )
    kinds = {POPULATIONS[name][0] for name in usable}
    cuts = {
        kind: each for kind, each in cuts_by_kind(calibration.statistics).items() if kind in kinds
    }
    recipe = Recipe(cuts, windows, alterations or {})
    rank = partial(Ranker, calibration, threshold, with_variant=bool(alterations))
    return measuring_stages(calibration.statistics, recipe, resources, calibration.canaries, rank)
