"""One file as the pages show it."""

import math
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from nullsift.jobs.reports.previews import Preview, Row, data_url, is_clip, window_seconds
from nullsift.jobs.reports.segments import Segment

HEAT_COLOUR = (255, 60, 0)
HOTTEST_OPACITY = 190
DECLARATIONS = {"ai_generated": "made by AI", "ai_edited": "edited with AI"}


@dataclass(frozen=True)
class Card:
    row: Row
    preview: Preview
    # None unless the file was scored.
    segment: Segment | None
    # The user's own columns, with the values of the file and then of its copies.
    columns: dict[str, list[str]] = field(default_factory=dict)
    copies: int = 0
    # The paths of the first of them.
    copy_paths: Sequence[str] = ()
    q_value: float | None = None

    @property
    def name(self) -> str:
        return str(self.row["path"]).rpartition("/")[2]

    @property
    def is_clip(self) -> bool:
        return is_clip(self.row)

    @property
    def link(self) -> str | None:
        """To a file on this disk that a browser would show, and never run."""
        path = Path(self.row["path"])
        kind = mimetypes.guess_type(self.name)[0] or ""
        is_media = kind.startswith(("image/", "video/")) and "svg" not in kind
        return (
            path.as_uri()
            if path.is_absolute() and is_media and self.preview.frames and path.is_file()
            else None
        )

    @property
    def declaration(self) -> str | None:
        return DECLARATIONS.get(self.row["provenance"])

    @property
    def statistics(self) -> list[tuple[str, float, float]]:
        """Name, value and p-value."""
        own = (name for name in self.row if name.startswith("stat_"))
        names = [name.removeprefix("stat_") for name in own if self.row[name] is not None]
        return [(name, self.row[f"stat_{name}"], self.row[f"p_{name}"]) for name in names]

    @property
    def judged_box(self) -> Sequence[float] | None:
        """The part that was judged, unless that is the whole file."""
        box: Sequence[float] | None = self.row["judged_box"]
        return None if box is None or np.allclose(box, (0, 0, 1, 1), atol=0.005) else box

    @property
    def window(self) -> tuple[float, float] | None:
        """The seconds between which a clip is most suspicious."""
        if (start := self.row["window_start"]) is None:
            return None
        return start, min(start + window_seconds(self.row), self.preview.clip_seconds or math.inf)

    @property
    def heat_map(self) -> str | None:
        """A few translucent pixels, which the browser stretches over `evidence_box`."""
        if not (self.preview.frames and (evidence := self.row["evidence"])):
            return None
        grid = np.nan_to_num(np.reshape(evidence, (math.isqrt(len(evidence)), -1)))
        above = np.maximum(grid - np.median(grid), 0)
        if not above.any():
            return None
        heat = Image.new("RGB", grid.shape[::-1], HEAT_COLOUR)
        heat.putalpha(Image.fromarray((HOTTEST_OPACITY * (above / above.max())).astype(np.uint8)))
        return data_url(heat, "png")
