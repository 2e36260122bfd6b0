"""A numeric manifest column, such as a vendor's score."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

from nullsift.detectors.backbones import Backbone, Pass, Tokens
from nullsift.detectors.calibration.aggregation import Tail
from nullsift.detectors.errors import UsageError
from nullsift.detectors.statistics.base import Statistic

if TYPE_CHECKING:
    from torch import Tensor

TAILS: dict[str, Tail] = {tail: tail for tail in get_args(Tail)}


class Column(Statistic):
    """Needs no pass: its value arrives with the row."""

    kinds = ("image", "video")

    def __init__(self, name: str, backbone: Backbone, parameter: str | None = None) -> None:
        """The parameter is `COLUMN[:TAIL]`. A column's own name may hold colons."""
        super().__init__(name, backbone, parameter)
        self.column, self.tail = parameter or "", "high"
        before, colon, last = self.column.rpartition(":")
        if colon and last.lower() in TAILS:
            self.column, self.tail = before, TAILS[last.lower()]
        if not self.column:
            raise UsageError("name the manifest's column after a colon, as in column:vendor_score")

    @property
    def passes(self) -> list[Pass]:
        return []

    def measure(self, *tokens: Tokens) -> Tensor:
        raise TypeError("a column is read from the manifest, not measured")
