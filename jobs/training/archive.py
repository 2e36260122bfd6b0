"""The images that `adapt` learns from: all judged ones, and a bounded sample of the others."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.summaries import Windows, segments
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.learning import values_of
from nullsift.detectors.calibration.reference import highest_of_each
from nullsift.detectors.identity import content_keys
from nullsift.detectors.media.provenance import GENERATED
from nullsift.detectors.statistics.base import Statistic

# By label. Anyone can forge a declaration, so those may not drown the reviewers' verdicts.
SAMPLE_SIZES = {"unjudged": 40_000, "declared": 300}
JUDGED = ("fake", "real")


def read_examples(
    parts: Iterable[pa.Table],
    verdicts: Mapping[str, bool],
    calibration: Calibration,
    source: Statistic,
) -> tuple[pd.DataFrame, int]:
    """A row with a `label` for each content, and how many verdicts were for a scored image.

    A sample is the contents with the lowest hashes, so it does not depend on order or on copies.
    """
    paths = pa.array(list(verdicts), pa.string())
    is_image = (pc.field("status") == "scored") & (pc.field("kind") == "image")
    wanted = {
        "unjudged": pc.field("provenance").is_null(),
        "declared": pc.field("provenance") == GENERATED,
    }
    samples: dict[str, pd.DataFrame] = {}
    judged = []
    for part in parts:
        part = part.filter(is_image & pc.field(source.raw_column).is_valid())
        if len(own := _frame(part.filter(pc.field("path").isin(paths)), calibration, source)):
            judged.append(own.assign(label=np.where(own["path"].map(verdicts), *JUDGED)))
        for label, size in SAMPLE_SIZES.items():
            fresh, held = part.filter(wanted[label]), samples.get(label)
            if held is not None and len(held) == size:
                fresh = fresh.filter(pc.field("sha256") < held["sha256"].iloc[-1])
            if len(own := _frame(fresh, calibration, source)):
                both = pd.concat([held, own.assign(label=label)]).drop_duplicates("key")
                samples[label] = both.sort_values("key")[:size]
    if not (judged or samples):
        return pd.DataFrame(), 0
    examples = pd.concat([*judged, *samples.values()], ignore_index=True)
    has_verdict = examples["label"].isin(JUDGED)
    # Copies of one content with opposite verdicts are as good as unsure.
    labels = examples[has_verdict].groupby("key")["label"].nunique()
    used = examples.loc[has_verdict, "path"].nunique()
    examples = examples[~examples["key"].isin(labels.index[labels > 1])].drop_duplicates("key")
    return examples.drop(columns=["path", "sha256"]), used


def _frame(batch: pa.Table, calibration: Calibration, source: Statistic) -> pd.DataFrame:
    """Each image's most suspicious picture, which is the one that a reviewer was shown."""
    if not len(batch):
        return pd.DataFrame()
    windows, reference = Windows.of(batch), calibration.references["image"]
    summaries = {
        f"stat_{each.name}": windows.summaries(each, "image", calibration.whitenings)
        for each in calibration.statistics
        if each.name in reference.votes
    }
    files = pd.DataFrame(summaries).replace([np.inf, -np.inf], np.nan).dropna()
    if files.empty:
        return files
    scores = reference.score(values_of(files, reference))
    files = files.iloc[highest_of_each(windows.row[files.index], scores)]
    windows = windows[files.index.to_numpy()]
    names = batch.select(["path", "sha256"]).take(windows.row).to_pydict()
    features = windows.series(source, 1).astype(source.dtype)
    return files.assign(
        **names,
        key=content_keys(names["sha256"]),
        segment=segments(batch, calibration.segment_by)[windows.row],
        **{source.raw_column: [row.tobytes() for row in features]},
    )
