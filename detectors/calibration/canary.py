"""Checking on fixed synthetic inputs that a worker computes what the references went through."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image
from scipy.special import ndtr

from nullsift.detectors.calibration.aggregation import Tail
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.media.types import Kind
from nullsift.detectors.media.windows import SHORT_WINDOW_FRAMES
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.synthetic import synthetic_picture

# In deviations of the references. At alpha 0.01 they raise the rate by a third and by a fifth.
MAX_SHIFT = 0.1
MAX_NOISE = 0.25
# Fast, since rounding turns the small steps of a slow pan into noise.
PAN_PIXELS = 24


@dataclass(frozen=True)
class Sample:
    """Synthetic input: a picture for each seed, or a clip that pans over one."""

    seeds: tuple[int, ...]
    pans: bool = False

    def frames(self) -> list[Image.Image]:
        if not self.pans:
            return [synthetic_picture(seed) for seed in self.seeds]
        lefts = range(0, SHORT_WINDOW_FRAMES * PAN_PIXELS, PAN_PIXELS)
        scene = synthetic_picture(self.seeds[0], 320 + lefts[-1], 256)
        return [scene.crop((left, 0, left + 320, 256)) for left in lefts]


# A worker that agrees closely on the first is spared the rest. Stored canaries depend on these.
SAMPLES: dict[Kind, tuple[Sample, ...]] = {
    "image": (Sample((0, 1)), Sample(tuple(range(2, 6))), Sample(tuple(range(6, 12)))),
    "video": tuple(Sample((seed,), pans=True) for seed in range(6)),
}
FRAMES_PER_WINDOW: dict[Kind, int] = {"image": 1, "video": SHORT_WINDOW_FRAMES}

# A sample's values on this worker, by raw column, with a row for each frame.
Measure = Callable[[Sample], Mapping[str, np.ndarray]]


def sample_frames(kind: Kind) -> int:
    return FRAMES_PER_WINDOW[kind] * sum(len(sample.seeds) for sample in SAMPLES[kind])


@dataclass(frozen=True)
class Canary:
    """What the references' workers measured on `SAMPLES`, and how far a statistic may stray."""

    statistic: Statistic
    kind: Kind
    # (frames, width), for all samples end to end.
    expected: np.ndarray
    spread: float
    whitening: Whitening | None

    def fault(self, measure: Measure) -> str | None:
        found = self.expected[:0]
        for sample in SAMPLES[self.kind]:
            found = np.concatenate([found, measure(sample)[self.statistic.raw_column]])
            if np.abs(self._gaps(found)).max() <= MAX_SHIFT:
                return None
        return self.compare(found)

    def compare(self, found: np.ndarray) -> str | None:
        """What is wrong with the values of all samples, if anything."""
        gaps = self._gaps(found)
        # Less its standard error, so that noise alone is not taken for a shift.
        shift = abs(gaps.mean()) - gaps.std() / np.sqrt(len(gaps))
        noise = np.sqrt(np.square(gaps).mean())
        if shift <= MAX_SHIFT and noise <= MAX_NOISE:
            return None
        gap, limit = (noise, MAX_NOISE) if shift <= MAX_SHIFT else (shift, MAX_SHIFT)
        return _off_by(self.statistic, gap, limit)

    def _gaps(self, found: np.ndarray) -> np.ndarray:
        ours, theirs = map(self._summaries, (found, self.expected[: len(found)]))
        # Allow for rounding, which is all that is left of a constant statistic's spread.
        gaps = (ours - theirs) / (self.spread + 1e-4 * np.abs(theirs) + 1e-12)
        return np.where(np.isnan(ours) & np.isnan(theirs), 0.0, gaps)

    def _summaries(self, values: np.ndarray) -> np.ndarray:
        series = values.reshape(-1, FRAMES_PER_WINDOW[self.kind], values.shape[-1])
        return self.statistic.summarise_all(series.astype(np.float32), self.whitening)


@dataclass(frozen=True)
class RawCanary:
    """Format 1 kept the first few raw values of two pictures, and 0.3 of their deviation."""

    statistic: Statistic
    kind: Kind
    values: Sequence[float]
    tolerance: float

    def fault(self, measure: Measure) -> str | None:
        found = measure(Sample((0, 1)))[self.statistic.raw_column].ravel()[: len(self.values)]
        gap = 0.3 * np.abs(found - self.values).mean() / (self.tolerance + 1e-12)
        return None if gap <= MAX_SHIFT else _off_by(self.statistic, gap, MAX_SHIFT)


class Guard(Protocol):
    """What an extractor does before it measures a kind, and again when its arithmetic changes."""

    def __call__(
        self, statistics: Sequence[Statistic], kind: Kind, measure: Measure
    ) -> Mapping[str, np.ndarray]:
        """Raises, or gives values to keep beside the worker's rows, by raw column."""


class Recorder:
    """For calibrating: workers are compared later, once the references' spread is known."""

    def __call__(
        self, statistics: Sequence[Statistic], kind: Kind, measure: Measure
    ) -> Mapping[str, np.ndarray]:
        measured = [measure(sample) for sample in SAMPLES[kind]]
        return {name: np.concatenate([each[name] for each in measured]) for name in measured[0]}


@dataclass(frozen=True)
class Checker:
    """For scoring: stops a worker that strays from the calibration."""

    canaries: Sequence[Canary | RawCanary]

    def __call__(
        self, statistics: Sequence[Statistic], kind: Kind, measure: Measure
    ) -> Mapping[str, np.ndarray]:
        columns = {each.raw_column for each in statistics}
        for canary in self.canaries:
            is_ours = canary.kind == kind and canary.statistic.raw_column in columns
            if is_ours and (fault := canary.fault(measure)):
                raise NullsiftError(
                    f"on this worker {fault}, so its p-values would not hold. Try --precision "
                    "fp32, or calibrate on the hardware and code that will score."
                )
        return {}


def spread(values: np.ndarray, tail: Tail) -> float:
    """The references' deviation, or less if they lie closer together where files get flagged.

    A gate splits the references into two groups far apart, and only the upper one matters.
    """
    if tail == "both":
        return float(values.std())
    # Two spans of one deviation each, since the gate's gap may lie in the lower one.
    starts, ends = np.quantile(values if tail == "high" else -values, ndtr([[1, 1.5], [2, 2.5]]))
    return float(min(values.std(), *(span for span in ends - starts if span), np.inf))


def _off_by(statistic: Statistic, gap: float, limit: float) -> str:
    return (
        f"{statistic.name} is off by {gap:.2g} standard deviations on fixed test inputs, where "
        f"{limit:g} is allowed"
    )
