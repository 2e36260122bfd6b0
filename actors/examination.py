"""One file to one row of facts and pixels. Runs in the sandbox."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import IO

from nullsift.actors.identity import opened
from nullsift.actors.listed import Source
from nullsift.actors.outcomes import NO_REFERENCE, Outcome, Row, failure
from nullsift.actors.turns import turn_to_decode
from nullsift.detectors.errors import UnreadableError
from nullsift.detectors.media.alterations import alter
from nullsift.detectors.media.appearance import appearance
from nullsift.detectors.media.decoding import decode
from nullsift.detectors.media.image import is_image
from nullsift.detectors.media.provenance import read_provenance
from nullsift.detectors.media.types import FRAMING, MAX_IMAGE_BYTES, Kind, Media
from nullsift.detectors.resemblance import perceptual_hash
from nullsift.detectors.views import Cut


@dataclass(frozen=True)
class Recipe:
    """What to make of each file. A kind that `cuts` lacks abstains."""

    cuts: Mapping[Kind, Sequence[Cut]]
    max_windows: int = 1
    # A row's `variant` counts from 1 into these; 0 is the file as it is.
    alterations: Mapping[Kind, Sequence[str]] = field(default_factory=dict)
    framing: int = FRAMING

    @property
    def pixel_columns(self) -> list[str]:
        return sorted({cut.column for cuts in self.cuts.values() for cut in cuts})


def examine(source: Source, recipe: Recipe, variant: int, seed: str | None) -> Row:
    """`seed` is a hex digest, from which an alteration draws."""
    row: Row = {}
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(opened(source))
            row["bytes"] = size = stream.seek(0, io.SEEK_END)
            stream.seek(0)
            content = source if isinstance(source, bytes) else _content_if_image(stream, size)
            file = stream if content is None else io.BytesIO(content)
            stack.enter_context(turn_to_decode(file))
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
            return row | _prepare(media, recipe, variant, seed or "0")
    except Exception as error:
        if isinstance(error, UnreadableError) and error.header:
            row["kind"], row["width"], row["height"] = error.header
        return row | failure(error).as_row()


def _content_if_image(stream: IO[bytes], size: int) -> bytes | None:
    head = stream.read(16)
    return head + stream.read() if size <= MAX_IMAGE_BYTES and is_image(head) else None


def _prepare(media: Media, recipe: Recipe, variant: int, seed: str) -> Row:
    alterations = recipe.alterations.get(media.kind, ())
    if media.abstention or media.kind not in recipe.cuts or variant > len(alterations):
        reason = (
            media.abstention or f"{NO_REFERENCE} for {media.kind}s: calibrate on some, or on more"
        )
        return Outcome("abstained", reason).as_row()
    if variant:
        media = alter(media, alterations[variant - 1], int(seed[:15], 16) + variant)
    frames = [frame for window in media.windows for frame in window.frames]
    pixels = {
        cut.column: b"".join(media.in_srgb(cut(frame)).tobytes() for frame in frames)
        for cut in recipe.cuts[media.kind]
    }
    return pixels | {
        **Outcome("scored").as_row(),
        "pixel_hash": hashlib.sha256(b"".join(pixels.values())).digest(),
        "perceptual_hash": perceptual_hash([window.frames[0] for window in media.windows]),
        "appearance": appearance(frames[0]) if media.kind == "image" else None,
        "windows": [
            {"start": each.start_seconds, "frames": len(each.frames), "box": each.box}
            for each in media.windows
        ],
    }
