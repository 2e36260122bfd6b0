"""`nullsift adapt`: a calibration that has learned from an archive and its reviewers' verdicts."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from nullsift.actors.ranker import Threshold
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.adaptation import FOLDS, VERDICTS_FILE, Adaptation
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.learning import FAKE_LABELS, MIN_FAKES, Learner
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.statistics.base import Statistic
from nullsift.jobs.engine.console import progress_bar
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.inputs.labels import read_verdicts
from nullsift.jobs.ranking.calibrations import (
    built_in_id,
    calibration_files,
    load_calibration,
    scoring_stages,
)
from nullsift.jobs.ranking.stored import check_stored
from nullsift.jobs.reports.adapting import AdaptSummary, summarise
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
from nullsift.jobs.store.results import Results
from nullsift.jobs.training.archive import JUDGED, read_examples
from nullsift.jobs.wording import counted


def adapt(
    results: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    verdicts: PathLike | None = None,
) -> AdaptSummary:
    """Write a calibration for `rescore` or `score`. It reads stored features, and no media.

    An adapted `calibration` remembers its verdicts, and new ones for the same content win.
    """
    archive, folder = Results.open(locate(results)), locate(out)
    before, read = load_calibration(calibration), calibration_files(calibration)
    source = _feature_statistic(before)
    archive.require_measurements()
    if calibration is None and archive.run["calibration"]["id"] != built_in_id():
        raise UsageError(
            f"give the calibration that {archive.folder} was scored with: --calibration"
        )
    if calibration is not None and locate(calibration) == folder:
        raise UsageError("--out must be another folder than the calibration that is read")
    check_stored(archive, before, scoring_stages(before, Threshold(), Resources()))
    if (real := real_files.read_real_files(before, read)) is None:
        raise UsageError(
            f"the calibration lacks {real_files.FILE_NAME}, as the copy inside results does: give "
            "the folder that `calibrate` or `adapt` wrote"
        )
    given = {} if verdicts is None else read_verdicts(locate(verdicts))

    with claim(folder, "adapt", {}) as lease:
        examples, used = read_examples(_parts(archive, before), given, before, source)
        if examples.empty:
            raise UsageError(f"{archive.folder} holds no scored image")
        if given and not used:
            raise UsageError(
                f"no verdict is for an image that {archive.folder} has scored. Paths must be as "
                f"the results give them; the first is {next(iter(given))}"
            )
        examples = _with_earlier(examples, real_files.read_judged_files(before, read))
        judged = real_files.to_parquet(examples[examples["label"].isin(JUDGED)])
        _require_fakes(int(examples["label"].isin(FAKE_LABELS).sum()))
        real = real[(real["population"] == "image") & real[source.raw_column].notna()]
        after, learned = learn(before, source, real, examples, fingerprint_bytes(judged))

        lease.check()
        side_files = {real_files.FILE_NAME: read(real_files.FILE_NAME), VERDICTS_FILE: judged}
        for name, data in (side_files | after.files).items():
            (folder / name).write(data)
    return summarise(before, after, learned, source, real, examples, len(given) - used)


def learn(
    before: Calibration,
    source: Statistic,
    real: pd.DataFrame,
    examples: pd.DataFrame,
    verdicts: str,
) -> tuple[Calibration, int]:
    """The new calibration, and how many folds got a new head. The others keep what they had."""
    base = before.references["image"]
    if real.loc[real["side"] == "reference", "key"].nunique() < base.size:
        # All folds must rank among the same references, and only so many kept their features.
        votes = {name: replace(vote, required=True) for name, vote in base.votes.items()}
        base = replace(real_files.fit_reference(real, votes, base.rule), selection=base.selection)
    learner = Learner(source, base, real, examples)
    folds = {number: fold for number in range(FOLDS) if (fold := learner.fold(number))}
    adaptation = Adaptation(before.origin, {**before.folds, **folds}, verdicts)
    references = {**before.references, "image": base} if folds else before.references
    return replace(before, references=references, adaptation=adaptation, stored=None), len(folds)


def _feature_statistic(calibration: Calibration) -> Statistic:
    votes = calibration.references["image"].votes if "image" in calibration.references else {}
    for statistic in calibration.statistics:
        if statistic.has_features and statistic.name in votes:
            return statistic
    has = f"this one has only {', '.join(votes)}" if votes else "this one has no image reference"
    raise UsageError(
        f"adapting needs a calibration whose image model stores features, and {has}. Calibrate "
        "again with the built-in model (--model built-in), and score into a new --out."
    )


def _parts(archive: Results, calibration: Calibration) -> Iterator[pa.Table]:
    columns = {e.raw_column for e in calibration.statistics if e.passes and "image" in e.kinds}
    with progress_bar("Reading", len(archive.parts), "parts") as advance:
        for part in archive.parts:
            yield archive.measured(part, sorted(columns))
            advance(1)


def _with_earlier(examples: pd.DataFrame, earlier: pd.DataFrame | None) -> pd.DataFrame:
    """This round's verdicts come first, then those of earlier rounds, and then the samples."""
    is_judged = examples["label"].isin(JUDGED)
    in_order = pd.concat([examples[is_judged], earlier, examples[~is_judged]])
    return in_order.drop_duplicates("key").sort_values("key", ignore_index=True)


def _require_fakes(count: int) -> None:
    if count < MIN_FAKES:
        raise UsageError(
            f"adapting needs at least {MIN_FAKES} distinct images that a verdict or their metadata "
            f"calls generated, and found {counted(count, 'such image')}: review more of the queue"
        )
