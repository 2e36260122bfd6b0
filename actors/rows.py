"""The columns that travel between actors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nullsift.actors.listed import CARRIED, LISTED  # noqa: F401
from nullsift.detectors.errors import UsageError
from nullsift.detectors.media.appearance import SCHEMES

# What follows from a file's content alone.
DECODED = pa.schema(
    {
        "content_id": pa.string(),
        "sha256": pa.string(),
        "pixel_hash": pa.binary(),
        "perceptual_hash": pa.binary(),
        "bytes": pa.int64(),
        "kind": pa.string(),
        "format": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "status": pa.string(),
        "reason": pa.string(),
        "final": pa.bool_(),
        "provenance": pa.string(),
        "provenance_source": pa.string(),
        "appearance": pa.struct(dict.fromkeys(SCHEMES, pa.string())),
        "windows": pa.list_(
            pa.struct({"start": pa.float64(), "frames": pa.int16(), "box": pa.list_(pa.float32())})
        ),
    }
)
VECTOR = pa.list_(pa.float32())


def canary_column(raw_column: str) -> str:
    return f"canary_{raw_column}"


def evidence_column(raw_column: str) -> str:
    return f"evidence_{raw_column}"


def readable(batch: pa.Table, kind: str | None = None) -> list[int]:
    """The rows that have something to measure."""
    pairs = zip(batch["status"].to_pylist(), batch["kind"].to_pylist(), strict=True)
    return [
        row for row, (status, own) in enumerate(pairs) if status == "scored" and kind in (own, None)
    ]


def window_slices(windows: list[dict[str, Any]]) -> Iterator[slice]:
    """Where each window lies among a file's frames."""
    stop = 0
    for window in windows:
        start, stop = stop, stop + window["frames"]
        yield slice(start, stop)


def frames_of(batch: pa.Table, column: str, row: int, side: int) -> np.ndarray:
    """A file's pixels as (frames, side, side, 3), without a copy."""
    return np.frombuffer(batch[column][row].as_buffer(), np.uint8).reshape(-1, side, side, 3)


def carried_names(batch: pa.Table) -> list[str]:
    return list(batch[CARRIED].type.names) if CARRIED in batch.column_names else []


def require_columns(wanted: Sequence[str], listed: pa.Table | pa.StructType | None) -> None:
    """Among the user's columns, given as a batch or as their type."""
    present = (
        carried_names(listed) if isinstance(listed, pa.Table) else [f.name for f in listed or ()]
    )
    if missing := [name for name in wanted if name not in present]:
        has = f"it has {', '.join(present)}" if present else "give a manifest that has it"
        raise UsageError(f"the input has no column {missing[0]!r}: {has}")


def carried_values(batch: pa.Table, name: str) -> list[Any]:
    """One of the user's columns, all null if the input lacks it."""
    if name not in carried_names(batch):
        return [None] * len(batch)
    values: list[Any] = batch[CARRIED].combine_chunks().field(name).to_pylist()
    return values


def with_outcomes(batch: pa.Table, status: list[str], reason: list[str | None]) -> pa.Table:
    for name, values in (("status", status), ("reason", reason)):
        batch = batch.set_column(
            batch.column_names.index(name), name, pa.array(values, pa.string())
        )
    return batch
