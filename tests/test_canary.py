"""A worker must compute what the references went through, or stop."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from measured import STATISTIC, batch_of, calibration_of, real_frame

from nullsift import NullsiftError, UsageError
from nullsift.actors import rows
from nullsift.actors.extractor import Extractor
from nullsift.actors.reducer import HELD_OUT, Reducer, Split, part_summary
from nullsift.detectors.calibration.canary import SAMPLES, Checker, Recorder, spread
from nullsift.detectors.passes import Measured, PassRunner
from nullsift.jobs.ranking.fitting import compare_workers

COLUMN, CUT = STATISTIC.raw_column, STATISTIC.passes[0].view.cut


class Worker:
    """Stands in for the device: it measures a brightness, off by `shift` and with `noise`."""

    def __init__(self):
        self.shift, self.noise, self.room, self.frames, self.generation = 0, 0, 99, 0, 0
        self.rng = np.random.default_rng(0)

    def measure(self, statistics, pixels, gates_open=False):
        count = len(pixels[CUT])
        if count > self.room:
            raise torch.OutOfMemoryError
        self.frames += count
        values = np.mean(pixels[CUT], axis=(1, 2, 3)) / 128
        values += self.rng.normal(self.shift, self.noise, count)
        return {COLUMN: Measured(values.astype(np.float16), None)}

    def batch_size(self):
        return 4


def extractor(guard, worker=None):
    made = Extractor([STATISTIC], guard, "fp32", None)
    assert isinstance(made.runner, PassRunner)
    made.runner = worker or Worker()
    return made


def decoded(*shades, kind="image"):
    frames = 1 if kind == "image" else 16
    batch = batch_of([np.zeros((1, frames, 1))] * len(shades), kind).drop_columns(COLUMN)
    pixels = [bytes([shade]) * frames * CUT.size**2 * 3 for shade in shades]
    batch = batch.drop_columns("pixel_hash").append_column("pixel_hash", pa.array(pixels))
    return batch.append_column(CUT.column, pa.array(pixels))


def records_of(*workers):
    reducer = Reducer()
    for number, worker in enumerate(workers):
        for kind in ("image", "video"):
            (part,) = extractor(Recorder(), worker)(decoded(1, 2, kind=kind))
            assert part[rows.canary_column(COLUMN)].null_count == 1
            summary = part_summary(part, [STATISTIC], Split({}, 0), {HELD_OUT: {}}, "none")
            reducer.add_summary("store", f"{number} {kind}", summary)
    return reducer.records()


@pytest.fixture(scope="module")
def calibration():
    """Its references have a deviation of 1."""
    values = np.random.default_rng(0).normal(size=3000)
    plain = calibration_of(real_frame(values), real_frame(values, population="video"))
    return replace(plain, canaries={name: each[0] for name, each in records_of(Worker()).items()})


@pytest.fixture
def checked(calibration):
    return extractor(Checker(calibration.live_canaries()))


def test_a_worker_that_agrees_pays_for_two_pictures_once(checked):
    for shade in (1, 2):
        list(checked(decoded(shade)))
    assert checked.runner.frames == 2 + 2


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize(("shift", "noise"), [(0.15, 0), (-0.15, 0.02), (0, 2), (np.nan, 0)])
def test_a_worker_that_strays_is_refused_every_time(checked, kind, shift, noise):
    checked.runner.shift, checked.runner.noise = shift, noise
    for _ in range(2):
        with pytest.raises(NullsiftError, match="p-values would not hold"):
            list(checked(decoded(1, kind=kind)))


def test_noise_like_that_of_half_precision_passes(calibration):
    worker = Worker()
    worker.shift, worker.noise = 0.01, 0.05
    for _ in range(5):
        (batch,) = extractor(Checker(calibration.live_canaries()), worker)(decoded(1))
        assert batch["status"].to_pylist() == ["scored"]


def test_the_compiled_path_is_checked_too(checked):
    list(checked(decoded(1)))
    checked.runner.generation, checked.runner.shift = 1, 0.2
    with pytest.raises(NullsiftError, match="p-values would not hold"):
        list(checked(decoded(2)))


def test_a_statistic_without_a_canary_is_refused(calibration):
    with pytest.raises(UsageError, match=r"no record of how measured\.FirstFeature measures"):
        replace(calibration, canaries={}).live_canaries()


def test_calibrating_workers_must_agree(calibration):
    other = Worker()
    other.shift = 0.02
    compare_workers(calibration, records_of(Worker(), Worker(), other))
    other.shift = 0.2
    with pytest.raises(NullsiftError, match="not all measured alike"):
        compare_workers(calibration, records_of(Worker(), Worker(), other))


@pytest.mark.parametrize("threshold", [0.8, 1.2])
def test_a_gate_does_not_widen_the_spread(threshold):
    values = np.random.default_rng(1).normal(size=5000)
    gated = np.where(values > threshold, values, values - 20)
    assert spread(gated, "high") == pytest.approx(1, abs=0.1)
    assert spread(-gated, "low") == spread(gated, "high")


def test_a_clip_that_the_device_has_no_room_for_is_one_error_row(checked):
    checked.runner.room = 8
    (batch,) = checked(pa.concat_tables([decoded(1, kind="video"), decoded(2)]))
    assert batch["status"].to_pylist() == ["error", "scored"]
    assert batch["reason"][0].as_py().startswith("out of memory")
