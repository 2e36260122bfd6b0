"""Archives of stored features, as `calibrate` and `score` would leave them, without any media."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from measured import WHOLE, FirstFeature

from nullsift.actors import rows
from nullsift.actors.ranker import Ranker, Threshold
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import sample_frames
from nullsift.detectors.calibration.reference import Vote, fitting_share
from nullsift.detectors.identity import content_keys, fingerprint_bytes
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.ranking.calibrations import scoring_stages
from nullsift.jobs.ranking.outputs import keep_calibration
from nullsift.jobs.store.columns import conformed
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.output import write_run
from nullsift.jobs.store.parts import write_table


class Gated(FirstFeature):
    """Laid out like the built-in model's features: a gate's, then zeros unless it went on."""

    kinds = ("image",)

    @property
    def look_width(self):
        return int(self.parameter)

    def summarise_all(self, series, whitening):
        own = series[:, 0, self.look_width]
        return np.where(own != 0, own, series[:, 0, 0] - 20).astype(float)


def gated(look_width):
    return Gated(f"archives.Gated:{look_width}", Backbone("none"), str(look_width))


def files_of(statistic, features, rng):
    """A frame of images with random hashes, as `learning` takes it."""
    features = features.astype(np.float16)
    digests = [each.tobytes().hex() for each in rng.integers(0, 256, (len(features), 32), np.uint8)]
    return pd.DataFrame(
        {
            "sha256": digests,
            "key": content_keys(digests),
            "segment": "all",
            f"stat_{statistic.name}": statistic.summarise_all(features[:, None].astype("f"), None),
            statistic.raw_column: [each.tobytes() for each in features],
        }
    )


def calibrated(statistic, files):
    """The calibration, and its real files."""
    real = files.drop(columns="sha256").sort_values("key").assign(population="image", window=0)
    real["side"] = np.where(np.arange(len(real)) < fitting_share(len(real)), "fitting", "reference")
    votes = {statistic.name: Vote("high", required=True)}
    references = {"image": real_files.fit_reference(real, votes, "stouffer")}
    width = len(real[statistic.raw_column].iloc[0]) // 2
    canaries = {f"image/{statistic.raw_column}": np.ones((sample_frames("image"), width), "f2")}
    return Calibration((statistic,), (), references, {}, canaries, "none"), real


def write_calibration(folder, calibration, real):
    kept = real_files.to_parquet(real)
    calibration = replace(calibration, real_files=fingerprint_bytes(kept))
    for name, data in {real_files.FILE_NAME: kept, **calibration.files}.items():
        (locate(folder) / name).write(data)
    return calibration


def write_results(folder, calibration, parts):
    """Each part is a frame from `files_of`, with `path` and perhaps `provenance`."""
    folder, (statistic,) = locate(folder), calibration.statistics
    settings = {"calibration": calibration.id, **asdict(Threshold())}
    pipeline = scoring_stages(calibration, Threshold(), Resources())
    write_run(folder, command="score", settings=settings, columns={}, measured=pipeline.description)
    keep_calibration(folder, calibration)
    same = {"status": "scored", "final": True, "kind": "image", "format": "PNG"}
    same |= {"width": 400, "height": 200, "windows": [{"start": 0.0, "frames": 1, "box": WHOLE}]}
    for number, files in enumerate(parts):
        given = pa.Table.from_pandas(files.assign(content_id=files["sha256"]))
        for name, value in same.items():
            given = given.append_column(name, pa.repeat(value, len(files)))
        measured = conformed(given, pa.schema([*rows.DECODED, (statistic.raw_column, pa.binary())]))
        paths = given["path"].cast(pa.string())
        own = measured.append_column("path", paths).append_column("row_id", paths)
        (ranked,) = Ranker(calibration, Threshold())(own)
        Measurements(folder).write(f"part-{number}.parquet", measured)
        write_table(folder / f"part-{number}.parquet", ranked)
    write_run(folder, finished=True)
