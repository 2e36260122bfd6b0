"""Rows as an extractor leaves them, and calibrations made of them, without media or Ray."""

import numpy as np
import pandas as pd
import pyarrow as pa

from nullsift import Cut, Pass, Statistic, View
from nullsift.actors import rows
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.reference import Vote, fitting_share
from nullsift.jobs.store.results import OWN_COLUMNS

WHOLE = (0.0, 0.0, 1.0, 1.0)


class FirstFeature(Statistic):
    kinds = ("image", "video")
    tail = "high"
    dtype = np.float16
    has_features = True
    passes = (Pass(None, View(Cut("square", 32))),)

    def measure(self, tokens):
        return tokens.pixels.float().flatten(1)[:, :8]

    def summarise_all(self, series, whitening):
        return series[:, :, 0].mean(axis=1).astype(float)


STATISTIC = FirstFeature("measured.FirstFeature", Backbone("none"))


def batch_of(files, kind="image", boxes=None, format="png", **carried):
    """Each file is an array of (windows, frames, width), or None for an unreadable one."""
    gap = 2.0 if "video" in (kind, format) else 0.0
    decoded = [
        {"path": str(number), "status": "error", "reason": "not found"}
        if each is None
        else {
            "path": str(number),
            "status": "scored",
            "kind": kind,
            "format": format,
            "width": 400,
            "height": 200,
            "windows": [
                {"start": n * gap, "frames": len(window), "box": boxes[n] if boxes else WHOLE}
                for n, window in enumerate(each)
            ],
        }
        for number, each in enumerate(files)
    ]
    cells = [None if each is None else np.asarray(each, np.float16).tobytes() for each in files]
    batch = pa.Table.from_pylist(decoded, pa.schema([*OWN_COLUMNS, *rows.DECODED]))
    batch = batch.append_column(STATISTIC.raw_column, pa.array(cells, pa.binary()))
    if carried:
        batch = batch.append_column(rows.CARRIED, pa.table(carried).to_struct_array())
    return batch


def real_frame(values, segments="all", population="image"):
    """`values` is (files, windows), or one number for each file."""
    values = np.reshape(values, (len(values), -1))
    count, windows = values.shape
    sides = np.where(np.arange(count) < fitting_share(count), "fitting", "reference")
    return pd.DataFrame(
        {
            "population": population,
            "key": np.arange(count).repeat(windows),
            "window": np.tile(np.arange(windows), count),
            "side": sides.repeat(windows),
            "segment": np.broadcast_to(segments, count).repeat(windows),
            f"stat_{STATISTIC.name}": values.ravel().astype(np.float16).astype(float),
        }
    )


def calibration_of(*frames, segment_by="none"):
    votes = {STATISTIC.name: Vote("high", required=True)}
    references = {
        frame["population"].iloc[0]: real_files.fit_reference(frame, votes, "stouffer")
        for frame in frames
    }
    return Calibration((STATISTIC,), (), references, {}, {}, segment_by)
