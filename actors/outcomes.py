"""What became of a file, and whether another try could change that."""

from dataclasses import dataclass
from typing import Any, Literal

from nullsift.detectors.errors import MissingError, StorageError, UnreadableError

Row = dict[str, Any]

NOT_FOUND = "not found"
TIMED_OUT = "timed out"
OUT_OF_MEMORY = "out of memory"
NO_REFERENCE = "no reference"


class CutShortError(UnreadableError):
    """Decoding ran out of time or memory, which says as much about the machine as the file."""


@dataclass(frozen=True)
class Outcome:
    # Until the file is ranked, `scored` says only that nothing stands in the way.
    status: Literal["scored", "abstained", "error"]
    # A cause, and after a colon its details.
    reason: str | None = None
    # A passing failure replaces no finished row, and the next run tries the file again.
    final: bool = True

    def as_row(self) -> Row:
        return {"status": self.status, "reason": self.reason, "final": self.final}


def failure(error: Exception) -> Outcome:
    """Only what lies in the file's own bytes is final."""
    if isinstance(error, MissingError):
        return Outcome("error", NOT_FOUND, final=False)
    if isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError):
        return Outcome("error", OUT_OF_MEMORY, final=False)
    if isinstance(error, StorageError | CutShortError):
        return Outcome("error", str(error), final=False)
    if isinstance(error, UnreadableError):
        return Outcome("error", str(error))
    return Outcome("error", f"truncated or damaged: {getattr(error, 'strerror', None) or error!r}")


def cause_of(reason: str) -> str:
    return reason.partition(":")[0]
