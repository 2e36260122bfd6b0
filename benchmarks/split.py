"""Where a command's time goes: its own steps, run in this process without Ray."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import patch

import pyarrow as pa

import nullsift
from benchmarks.timing import Call
from nullsift.jobs.engine import running
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.engine.stopwatch import Stopwatch
from nullsift.jobs.inputs.tables import Input, Shard

WARM_UP_FILES = 2


@dataclass(frozen=True)
class Split:
    """Seconds for one file, on all cores."""

    # The time that the loop waits for each step. Fetching and decoding also run ahead of it.
    steps: dict[str, float]
    # All steps together, as `Detector` runs them.
    loop: float


def split(call: Call, files: int) -> Split:
    listed, pipeline = _pipeline_of(call)
    measurer = Measurer(pipeline)
    measurer(listed.slice(0, WARM_UP_FILES))
    measurer.stopwatch, started = Stopwatch(), time.perf_counter()
    measurer(listed.slice(WARM_UP_FILES, files))
    loop = time.perf_counter() - started
    steps = {name: each / files for name, each in measurer.stopwatch.seconds.items()}
    return Split(steps, loop / files)


def _pipeline_of(call: Call) -> tuple[pa.Table, Pipeline]:
    """Run the command only as far as its job."""
    caught = []

    def catch(job: Job, shards: Sequence[Shard | pa.Table]) -> None:
        tables = Input(None, shards).tables() if isinstance(shards[0], Shard) else iter(shards)
        caught.append((next(tables), job.pipeline))
        raise InterruptedError

    with patch.object(running, "_driver", catch), suppress(InterruptedError):
        getattr(nullsift, call.command)(call.input, call.out, **call.options)
    return caught[0]
