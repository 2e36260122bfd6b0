"""Small pictures of scored files. Pixels are read again, in sandboxes; no model runs."""

import base64
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import IO, Any

import numpy as np
from PIL import Image

from nullsift.actors.identity import content_hash, opened
from nullsift.actors.listed import Source
from nullsift.actors.sandbox import Sandbox
from nullsift.actors.turns import turn_to_decode
from nullsift.detectors.errors import MissingError, StorageError, UnreadableError
from nullsift.detectors.media.decoding import decode, frames_at
from nullsift.detectors.media.windows import FRAME_RATE, SHORT_WINDOW_FRAMES, WINDOW_FRAMES
from nullsift.detectors.resemblance import perceptual_hash
from nullsift.jobs.inputs.fetching import fetch_paths

COLUMNS = ["path", "sha256", "bytes", "kind", "segment", "window_start"]
LONGER_SIDE = 720
FRAMES_SHOWN = 4
DECODE_SECONDS = 60
FETCH_THREADS = 16
MAX_SANDBOXES = 8
REFUSALS_BEFORE_GIVING_UP = 2 * FETCH_THREADS

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Preview:
    # As data URLs: the picture, or some frames of the clip's most suspicious window.
    frames: tuple[str, ...] = ()
    clip_seconds: float | None = None
    perceptual_hash: bytes | None = None
    # Why there are no frames.
    problem: str | None = None


MISSING = Preview(problem="The file is no longer there.")
UNREACHABLE = Preview(problem="The file could not be fetched.")
CHANGED = Preview(problem="The file has changed since it was scored.")
UNREADABLE = Preview(problem="The file can't be shown.")


class Previews:
    """Fetches in threads and decodes on every core. Remembers what it has made."""

    def __init__(self) -> None:
        self.made: dict[tuple[str, str | None], Preview] = {}
        self.idle: SimpleQueue[Sandbox | None] = SimpleQueue()
        for _ in range(min(MAX_SANDBOXES, os.cpu_count() or 1)):
            self.idle.put(None)
        self.refusals_in_a_row = 0

    def of(self, rows: list[Row]) -> list[Preview]:
        by_shard: dict[str, list[Row]] = defaultdict(list)
        for key, row in {_key(row): row for row in rows}.items():
            if key not in self.made:  # A tar shard is then read once for all its members.
                by_shard[row["path"].lower().partition(".tar/")[0]].append(row)
        with ThreadPoolExecutor(FETCH_THREADS) as threads:
            list(threads.map(self._make, by_shard.values()))
        return [self.made.get(_key(row), UNREACHABLE) for row in rows]

    def _make(self, rows: list[Row]) -> None:
        if self.refusals_in_a_row >= REFUSALS_BEFORE_GIVING_UP:
            return  # Storage is down, and each further file would wait out its retries.
        for path, source in fetch_paths({row["path"] for row in rows}):
            refused = isinstance(source, StorageError) and not isinstance(source, MissingError)
            is_remote = not os.path.isabs(path)
            self.refusals_in_a_row = self.refusals_in_a_row + 1 if refused and is_remote else 0
            for row in (row for row in rows if row["path"] == path):
                self.made[_key(row)] = self._decode(source, row)

    def _decode(self, source: Source | StorageError, row: Row) -> Preview:
        if isinstance(source, StorageError):
            return MISSING if isinstance(source, MissingError) else UNREACHABLE
        sandbox = self.idle.get()
        try:
            sandbox = sandbox or Sandbox(DECODE_SECONDS)
            return sandbox.run(partial(_preview, source, {name: row[name] for name in COLUMNS}))
        except UnreadableError:
            return UNREADABLE
        finally:
            self.idle.put(sandbox)


def is_clip(row: Row) -> bool:
    """A slideshow is one too, though it is judged as images."""
    return row["kind"] == "video" or row["window_start"] is not None


def window_seconds(row: Row) -> float:
    if row["kind"] == "image":
        return 0.0
    is_short = (row["segment"] or "").startswith("video-1s/")
    return (SHORT_WINDOW_FRAMES if is_short else WINDOW_FRAMES) / FRAME_RATE


def data_url(picture: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _key(row: Row) -> tuple[str, str | None]:
    return row["path"], row["sha256"]


def _preview(source: Source, row: Row) -> Preview:
    try:
        with opened(source) as file:
            size = file.seek(0, io.SEEK_END)
            if size != row["bytes"] or (row["sha256"] and row["sha256"] != content_hash(source)):
                return CHANGED
            if is_clip(row):
                offsets = np.unique(np.arange(FRAMES_SHOWN) * window_seconds(row) / FRAMES_SHOWN)
                frames, seconds = frames_at(file, list((row["window_start"] or 0) + offsets))
                return Preview(_encoded(map(_fitted, frames)), seconds)
            with turn_to_decode(file):
                return _image_preview(file)
    except StorageError:
        return UNREACHABLE
    except Exception:
        return UNREADABLE


def _image_preview(file: IO[bytes]) -> Preview:
    media = decode(file, framing=0)
    (whole,) = media.windows[0].frames
    small = media.in_srgb(_fitted(whole))
    return Preview(_encoded([small]), perceptual_hash=perceptual_hash([whole]))


def _fitted(picture: Image.Image) -> Image.Image:
    factor = min(1.0, LONGER_SIDE / max(picture.size))
    width, height = (max(1, round(side * factor)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)


def _encoded(pictures: Iterable[Image.Image]) -> tuple[str, ...]:
    # Without metadata, which could say where a photo was taken.
    options = {"quality": 78, "optimize": True, "exif": b"", "xmp": b"", "comment": b""}
    return tuple(data_url(picture, "jpeg", **options) for picture in pictures)
