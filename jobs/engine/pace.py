"""How many rows a batch takes, and when a failing job should stop."""

import time
from collections import Counter

from nullsift.detectors.errors import NullsiftError
from nullsift.detectors.media.types import NOT_MEDIA
from nullsift.jobs.engine.job import Tally

MIN_ROWS, MAX_ROWS = 16, 20_000
# A clip's measurements are a hundred times a picture's.
MAX_BYTES = 64 * 2**20
# A batch is a part, written once. So batches grow with the job, which a stop then sets back by a
# twentieth at most, while a large job still ends up with large parts.
SHARE_OF_JOB = 0.05
MIN_SECONDS, MAX_SECONDS = 5, 300
FAILURES_BEFORE_STOPPING = 200


class Pace:
    def __init__(self, fewest: int = MIN_ROWS) -> None:
        self.started = time.monotonic()
        self.fewest, self.largest, self.most, self.rate = fewest, 0, MAX_ROWS, 0.0

    def note(self, tally: Tally, seconds: float, size: int = 0) -> None:
        """Errors come quickly, and say nothing of how long the next files will take."""
        fine = sum(count for (status, _, _), count in tally.items() if status != "error")
        if seconds:
            self.largest, self.rate = max(self.largest, fine), tally.total() / seconds
            self.most = min(MAX_ROWS, MAX_BYTES * tally.total() // max(1, size))

    def rows(self, waiting: int, workers: int) -> int:
        planned = SHARE_OF_JOB * (time.monotonic() - self.started)
        timely = self.rate * min(max(MIN_SECONDS, planned), MAX_SECONDS)
        # Towards the end batches shrink again, so that the workers finish together.
        shared = max(waiting / (2 * max(1, workers)), self.rate * MIN_SECONDS / 2)
        return min(waiting, max(self.fewest, int(min(timely, shared, 4 * self.largest, self.most))))


class FailureAlarm:
    """Stops a job in which nearly every file fails, instead of writing errors for a week."""

    def __init__(self) -> None:
        self.causes: Counter[str] = Counter()
        self.fine = self.streak = 0

    def note(self, tally: Tally, refused: bool) -> None:
        self.streak = self.streak + tally.total() if refused else 0
        for (status, cause, _), count in tally.items():
            if status == "error" and cause and cause != NOT_MEDIA:
                self.causes[cause] += count
            else:
                self.fine += count

    def check(self, fine_before: int, retried: int) -> None:
        """Files that storage refused in an earlier run may well come in a row."""
        enough = max(FAILURES_BEFORE_STOPPING, 50 * (self.fine + fine_before))
        if self.causes.total() >= enough + retried or (
            self.streak >= FAILURES_BEFORE_STOPPING + retried
        ):
            cause, count = self.causes.most_common(1)[0]
            raise NullsiftError(
                f"stopped, because nearly every file fails ({count:,} with: {cause}). No finished "
                "row was lost. Once that is mended, the same command continues."
            )
