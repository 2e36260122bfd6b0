"""Running jobs in this process, and watching what they do."""

import os
from collections import Counter
from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import encoded
from measured import STATISTIC, calibration_of, real_frame
from PIL import Image
from pyarrow.fs import S3FileSystem

from nullsift.actors import decoder
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import SAMPLES
from nullsift.jobs.engine import running
from nullsift.jobs.store.locations import locate


@cache
def picture(level):
    """`measured.FirstFeature` gives it this level, from 0 to 255."""
    pixels = np.random.default_rng(level).integers(0, 256, (64, 64, 3), np.uint8)
    pixels[:24, :24] = level
    return encoded(Image.fromarray(pixels))


def write_calibration(folder, levels=range(200), segments="all", segment_by="none"):
    """For `picture`s, with the given levels for its real files."""
    levels = np.random.default_rng(0).choice(levels, 600)
    made = calibration_of(real_frame(levels, segments), segment_by=segment_by)
    canaries = {f"image/{STATISTIC.raw_column}": _canary()}
    files = Calibration(made.statistics, (), made.references, {}, canaries, segment_by).files
    for name, data in files.items():
        (locate(folder) / name).write(data)
    return str(folder)


@cache
def _canary():
    from nullsift.detectors.passes import PassRunner

    cut = STATISTIC.passes[0].view.cut
    frames = [np.asarray(cut(frame)) for sample in SAMPLES["image"] for frame in sample.frames()]
    return PassRunner().measure([STATISTIC], {cut: frames})[STATISTIC.raw_column].values


@pytest.fixture
def decodes(monkeypatch):
    """Jobs of any size run here, with no child processes. Counts the files decoded."""
    count = Counter()

    class Inline:
        def __init__(self, _):
            pass

        def run(self, work):
            count["files"] += 1
            return work()

    monkeypatch.setattr(decoder, "Sandbox", Inline)
    monkeypatch.setattr(running, "has_cluster", lambda: False)
    monkeypatch.setattr(running, "MAX_FILES_IN_PROCESS", 10**6)
    monkeypatch.setattr(running._SmallLedger, "enter", running.Ledger.enter)
    pace = running.Pace
    monkeypatch.setattr(running, "Pace", lambda *_: pace(4))
    return count


def read_rows(folder):
    """As a user would."""
    if not str(folder).startswith("s3://"):
        return pq.read_table(folder).to_pylist()
    files = S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
    return pq.read_table(folder.removeprefix("s3://"), filesystem=files).to_pylist()


def write_manifest(file, header, rows):
    locate(file).write("\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode())
    return str(file)
