"""One suspicious file as the review page shows it. Pixels are read again; no model runs."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from nullsift.actors.examination import Recipe, Row, examine
from nullsift.actors.rows import window_slices
from nullsift.actors.sandbox import Sandbox
from nullsift.detectors.errors import NullsiftError, UnreadableError
from nullsift.detectors.views import Cut
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import fetch, locate

THUMBNAIL = Cut("whole", 256)
IMAGE_BOX, FRAME_BOX = (256, 190), (126, 190)
FRAMES_SHOWN = 3
HEAT_COLOUR = (255, 60, 0)
DECODE_SECONDS = 30


@dataclass(frozen=True)
class Card:
    row: Row
    references: int
    references_above: int
    # Name, value and p-value.
    statistics: list[tuple[str, float, float]]
    # The user's own columns.
    extras: dict[str, Any]
    # As data URLs.
    pictures: list[str]
    heat_map: str | None
    caption: str


def make_cards(rows: Sequence[Row], references: Mapping[str, int]) -> Iterator[Card]:
    sandbox = Sandbox(DECODE_SECONDS)
    for row in rows:
        names = list(row)
        own, extras = names[: names.index("row_id")], names[names.index("row_id") + 1 : -1]
        statistics = [
            name.removeprefix("stat_")
            for name in own
            if name.startswith("stat_") and row[name] is not None
        ]
        size, frames = references[row["segment"]], _frames(row, sandbox)
        heat_map = _heat_map(frames[len(frames) // 2], row) if frames and row["evidence"] else None
        captions = [
            "" if frames else "The file has changed or can't be read now.",
            "" if row["window_start"] is None else f"From {row['window_start']:.1f} s.",
            "Red marks where the evidence lies." if heat_map else "",
        ]
        yield Card(
            row,
            size,
            round(row["p_value"] / (row["windows"] or 1) * (size + 1)) - 1,
            [(name, row[f"stat_{name}"], row[f"p_{name}"]) for name in statistics],
            {name: row[name] for name in extras if row[name] is not None},
            [_data_url(frame) for frame in frames],
            _data_url(heat_map) if heat_map else None,
            " ".join(filter(None, captions)),
        )


def _frames(row: Row, sandbox: Sandbox) -> list[Image.Image]:
    """The picture, or some frames of the clip's most suspicious window."""
    decoded: Row = {}
    with suppress(NullsiftError, UnreadableError):
        recipe = Recipe({row["kind"]: [THUMBNAIL]}, row["windows"] or 1)
        decoded = sandbox.run(partial(examine, fetch(*_address(row["path"])), recipe, 0, None))
    if decoded.get("status") != "scored" or decoded["sha256"] != row["sha256"]:
        return []
    pixels = np.frombuffer(decoded[THUMBNAIL.column], np.uint8).reshape(
        -1, THUMBNAIL.size, THUMBNAIL.size, 3
    )
    runs = zip(decoded["windows"], window_slices(decoded["windows"]), strict=True)
    window = pixels[min(runs, key=lambda run: abs(run[0]["start"] - (row["window_start"] or 0)))[1]]
    shown = np.unique(np.linspace(0, len(window) - 1, FRAMES_SHOWN).astype(int))
    sides = np.array([row["width"], row["height"]])
    width, height = np.ceil(
        sides * np.min(np.divide(IMAGE_BOX if len(shown) == 1 else FRAME_BOX, sides))
    ).astype(int)
    return [
        Image.fromarray(window[index]).resize((width, height), Image.Resampling.LANCZOS)
        for index in shown
    ]


def _address(path: str) -> tuple[bytes, int | None, int | None]:
    """The location, offset and size of a result's path, which may lie inside a tar shard."""
    shard, marker, _ = path.partition(".tar/")
    if marker and locate(f"{shard}.tar").is_file():
        for listed in list_input(locate(f"{shard}.tar")):
            for member in listed.to_pylist():
                if member["path"] == path:
                    return member["location"], member["offset"], member["size"]
    return path.encode(), None, None


def _heat_map(picture: Image.Image, row: Row) -> Image.Image:
    grid = np.reshape(row["evidence"], (math.isqrt(len(row["evidence"])), -1))
    above = np.maximum(grid - np.median(grid), 0)
    left, top, right, bottom = (
        np.round(np.multiply(row["evidence_box"], picture.size * 2)).astype(int).tolist()
    )
    mask = Image.fromarray((190 * above / max(above.max(), 1e-12)).astype(np.uint8))
    mask = mask.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BICUBIC)
    heated = picture.convert("L").convert("RGB")
    heated.paste(HEAT_COLOUR, (left, top), mask)
    return heated


def _data_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
