"""Loading a calibration, what it can flag, and the pipeline that it calls for."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from nullsift.actors.examination import Recipe
from nullsift.actors.ranker import Ranker, Threshold
from nullsift.actors.summaries import POPULATIONS, segment_column
from nullsift.detectors.artefacts import ReadFile
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import Checker
from nullsift.detectors.calibration.rates import flagged_ranks, references_needed
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.media.types import Kind
from nullsift.detectors.media.windows import MAX_WINDOWS
from nullsift.detectors.statistics.column import Column
from nullsift.jobs.engine.stages import Pipeline, Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.store.locations import PathLike, locate

BUILT_IN_FOLDER = str(files("nullsift") / "builtin")
# The built-in calibrations of releases whose results kept no copy, by id.
EARLIER_FOLDER = str(files("nullsift") / "earlier")
MAX_NAMED_SEGMENTS = 6


def load_calibration(path: PathLike | None = None) -> Calibration:
    """Without a path, the built-in one."""
    return Calibration.read(calibration_files(path))


def calibration_files(path: PathLike | None = None) -> ReadFile:
    folder = locate(BUILT_IN_FOLDER if path is None else path)
    return lambda name: (folder / name).read()


def built_in_id() -> str:
    return fingerprint_bytes(Path(BUILT_IN_FOLDER, "calibration.json").read_bytes())


def is_built_in(calibration: Calibration) -> bool:
    """Whether its references are the public ones. Copies and adapted ones count too."""
    return calibration.origin in (built_in_id(), *os.listdir(EARLIER_FOLDER))


def manifest_columns(statistics: Sequence[object], segment_by: str) -> list[str]:
    """The manifest's columns that p-values depend on."""
    names = [
        segment_column(segment_by),
        *(each.column for each in statistics if isinstance(each, Column)),
    ]
    return [name for name in names if name]


def check_threshold(calibration: Calibration, threshold: Threshold) -> None:
    """Refuse a threshold at which no file could be flagged."""
    alpha, confidence = threshold.alpha, threshold.confidence
    if not (0 < alpha < 1 and (confidence is None or 0.5 <= confidence < 1)):
        raise UsageError("alpha must be between 0 and 1, and the confidence from 0.5 to under 1")
    needed, largest = references_needed(alpha, confidence), max(calibration.segment_sizes.values())
    if largest >= needed:
        return
    pooled = max(reference.size for reference in calibration.references.values())
    has = f"{largest:,}" if largest == pooled else f"{largest:,} in its largest segment"
    advice = "with --segment-by none" if pooled >= needed else "on more files"
    raise UsageError(
        f"{_in_words(threshold)} needs at least {needed:,} references, and the calibration has "
        f"{has}: raise alpha, or calibrate {advice}"
    )


def out_of_reach(calibration: Calibration, threshold: Threshold) -> list[str]:
    """Sentences on the files that get a p-value but can't be flagged at this threshold."""
    alpha, confidence = threshold.alpha, threshold.confidence
    needed, sizes = references_needed(alpha, confidence), calibration.segment_sizes
    notes = []
    if small := [name for name, size in sizes.items() if size < needed]:
        more = len(small) - MAX_NAMED_SEGMENTS
        names = ", ".join(small[:MAX_NAMED_SEGMENTS]) + f" and {more:,} more" * (more > 0)
        notes.append(
            f"No file in {names} can be flagged: {_in_words(threshold)} needs {needed:,} "
            "references in a segment. Calibrate on more files, or with --segment-by none."
        )
    windows = clip_windows(calibration)
    for_long_clips = references_needed(alpha / windows, confidence)
    if any(needed <= size < for_long_clips for size in _clip_segment_sizes(calibration)):
        notes.append(
            f"Long clips may be impossible to flag: on {windows} windows, {_in_words(threshold)} "
            f"needs {for_long_clips:,} references."
        )
    return notes


def clip_windows(calibration: Calibration) -> int:
    """As many windows as still let one of them be flagged at the default alpha.

    The alpha in use plays no part, or it would change p-values.
    """
    fewest = min(_clip_segment_sizes(calibration), default=0)
    return max(1, min(MAX_WINDOWS, flagged_ranks(fewest, Threshold().alpha)))


def scoring_recipe(
    calibration: Calibration, alterations: Mapping[Kind, Sequence[str]] | None = None
) -> Recipe:
    kinds = {POPULATIONS[name][0] for name in calibration.references}
    cuts = {
        kind: each for kind, each in cuts_by_kind(calibration.statistics).items() if kind in kinds
    }
    return Recipe(cuts, clip_windows(calibration), alterations or {}, calibration.framing)


def scoring_stages(
    calibration: Calibration,
    threshold: Threshold,
    resources: Resources,
    alterations: Mapping[Kind, Sequence[str]] | None = None,
) -> Pipeline:
    check_threshold(calibration, threshold)
    recipe = scoring_recipe(calibration, alterations)
    rank = partial(Ranker, calibration, threshold, with_variant=bool(alterations))
    checker = Checker(calibration.live_canaries())
    return measuring_stages(calibration.statistics, recipe, resources, checker, rank)


def _clip_segment_sizes(calibration: Calibration) -> list[int]:
    return [size for name, size in calibration.segment_sizes.items() if name.startswith("video")]


def _in_words(threshold: Threshold) -> str:
    sure = f" with confidence {threshold.confidence:g}" if threshold.confidence else ""
    return f"alpha {threshold.alpha:g}{sure}"
