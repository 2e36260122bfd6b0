"""One file to one row of facts and pixels. Runs in the sandbox."""

import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from nullsift.detectors.errors import MissingError, StorageError, UnreadableError
from nullsift.detectors.media.alterations import alter
from nullsift.detectors.media.appearance import appearance
from nullsift.detectors.media.decoding import decode
from nullsift.detectors.media.image import is_image
from nullsift.detectors.media.provenance import read_provenance
from nullsift.detectors.media.types import FRAMING, MAX_IMAGE_BYTES, Kind, Media
from nullsift.detectors.resemblance import perceptual_hash
from nullsift.detectors.views import Cut

Row = dict[str, Any]
# A small file's content, or a way to open a large one for reading by ranges.
Source = bytes | Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Recipe:
    """What to make of each file. A kind that `cuts` lacks abstains."""

    cuts: Mapping[Kind, Sequence[Cut]]
    max_windows: int = 1
    # A row's `variant` counts from 1 into these; 0 is the file as it is.
    alterations: Mapping[Kind, Sequence[str]] = field(default_factory=dict)
    framing: int = FRAMING


def examine(source: Source, recipe: Recipe, variant: int, seed: str | None) -> Row:
    row: Row = {}
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source() as stream:
            size = stream.seek(0, io.SEEK_END)
            stream.seek(0)
            content = source if isinstance(source, bytes) else _content_if_image(stream, size)
            file = stream if content is None else io.BytesIO(content)
            row["bytes"] = size
            row["sha256"] = None if content is None else hashlib.sha256(content).hexdigest()
            with suppress(Exception):  # Broken metadata says nothing, and costs no score.
                provenance = read_provenance(file, content)
                row["provenance"], row["provenance_source"] = provenance or (None, None)
            media = decode(
                file, recipe.max_windows if "video" in recipe.cuts else 0, recipe.framing
            )
        row |= {
            "kind": media.kind,
            "format": media.format,
            "width": media.width,
            "height": media.height,
        }
        return row | _prepare(media, recipe, variant, seed or row["sha256"] or "0")
    except Exception as error:
        return row | error_row(error)


def error_row(error: Exception) -> Row:
    row: Row = {"status": "error", "reason": str(error)}
    if isinstance(error, UnreadableError):
        return row | dict(zip(("kind", "width", "height"), error.header or (), strict=False))
    if isinstance(error, MissingError):
        return row | {"reason": "not found"}
    if isinstance(error, StorageError):
        return row | {"row_id": None}  # Matches no input, so the next run tries the file again.
    return row | {"reason": f"truncated or damaged: {getattr(error, 'strerror', None) or error!r}"}


def _content_if_image(stream: IO[bytes], size: int) -> bytes | None:
    head = stream.read(16)
    return head + stream.read() if size <= MAX_IMAGE_BYTES and is_image(head) else None


def _prepare(media: Media, recipe: Recipe, variant: int, seed: str) -> Row:
    alterations = recipe.alterations.get(media.kind, ())
    if media.abstention or media.kind not in recipe.cuts or variant > len(alterations):
        reason = (
            media.abstention or f"no reference for {media.kind}s: calibrate on some, or on more"
        )
        return {"status": "abstained", "reason": reason}
    if variant:
        media = alter(media, alterations[variant - 1], int(seed[:15], 16) + variant)
    frames = [frame for window in media.windows for frame in window.frames]
    pixels = {
        cut.column: b"".join(media.in_srgb(cut(frame)).tobytes() for frame in frames)
        for cut in recipe.cuts[media.kind]
    }
    return pixels | {
        "status": "scored",
        "pixel_hash": hashlib.sha256(b"".join(pixels.values())).digest(),
        "perceptual_hash": perceptual_hash([window.frames[0] for window in media.windows]),
        "appearance": appearance(frames[0]) if media.kind == "image" else None,
        "windows": [
            {"start": each.start_seconds, "frames": len(each.frames), "box": each.box}
            for each in media.windows
        ],
    }
