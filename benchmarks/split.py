"""Where a command's time goes: its own steps, run in this process without Ray."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import pyarrow as pa

import nullsift
from benchmarks.timing import Call
from nullsift.jobs.engine import pipeline
from nullsift.jobs.engine.stages import Stage, single_worker
from nullsift.jobs.store.locations import fetch, locate
from nullsift.jobs.store.parts import write_table

WARM_UP_FILES = 2


@dataclass(frozen=True)
class Split:
    """Seconds for one file, on all cores."""

    steps: dict[str, float]
    # All steps together, as `Detector` runs them.
    loop: float


def split(call: Call, files: int) -> Split:
    """Each measurement takes other files, since a worker remembers recent ones."""
    listed, stages = _pipeline_of(call)
    worker = single_worker(stages)
    list(worker(listed.slice(0, WARM_UP_FILES)))
    sample, other = (listed.slice(WARM_UP_FILES + n * files, files) for n in (0, 1))
    loop, _ = _timed(lambda: list(worker(other)))

    decoder, worker.steps = worker.steps[0], worker.steps[1:]
    rows = sample.to_pylist()
    fetching, _ = _timed(lambda: [fetch(r["location"], r["offset"], r["size"]) for r in rows])
    decoding, decoded = _timed(lambda: list(decoder(sample)))
    modelling, results = _timed(lambda: [each for batch in decoded for each in worker(batch)])
    writing, _ = _timed(lambda: write_table(locate(call.out) / "_split", pa.concat_tables(results)))
    steps = {"fetch": fetching, "decode": decoding, "model": modelling, "write": writing}
    return Split({name: each / files for name, each in steps.items()}, loop / files)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _pipeline_of(call: Call) -> tuple[pa.Table, Sequence[Stage]]:
    """Run the command only as far as its pipeline."""
    caught = []

    def catch(listed: Iterator[pa.Table], _: int, stages: Sequence[Stage], *__: object) -> None:
        caught.append((next(listed), stages))
        raise InterruptedError

    with patch.object(pipeline, "_process", catch), suppress(InterruptedError):
        getattr(nullsift, call.command)(call.input, call.out, **call.options)
    return caught[0]
