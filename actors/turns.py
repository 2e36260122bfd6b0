"""Huge images take turns on a machine, so that its decoders don't all hold gigabytes at once."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock

from nullsift.detectors.media.decoding import pixel_count

HUGE_PIXELS = 70_000_000


@contextmanager
def turn_to_decode(file: IO[bytes]) -> Iterator[None]:
    """Hold this for as long as the file's pixels live. A process that dies gives its turn up."""
    if pixel_count(file) <= HUGE_PIXELS:
        yield
        return
    # Waiting is not decoding, so the sandbox's clock stops. Whoever has the turn is still timed.
    seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    with FileLock(Path(tempfile.gettempdir(), f"nullsift-{os.getuid()}-huge-image.lock")):
        signal.setitimer(signal.ITIMER_REAL, seconds_left)
        yield
