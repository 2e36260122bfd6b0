"""What each segment's references can vouch for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nullsift.detectors.calibration.segments import LEFTOVERS, POOLED


@dataclass(frozen=True)
class Segment:
    ranked_among: int
    # The group of references on whose luck its rate depends, and their number.
    group: str
    references: int
    # Makes a p-value valid. It is 1, but for the pool of the first release.
    stretch: float = 1.0
    # Whether its references are mostly those of another segment.
    borrows: bool = False

    @property
    def has_own_rate(self) -> bool:
        """Whether alpha holds for its files alone, and not just together with others."""
        return self.stretch == 1 and not self.borrows

    def outranked_by(self, row: Mapping[str, Any]) -> int:
        """How many references look at least as suspicious as a scored row."""
        return max(0, round(row["p_value"] / (row["windows"] or 1) * (self.ranked_among + 1)) - 1)


def segments_of(calibration: Mapping[str, Any]) -> dict[str, Segment]:
    """From a run's description of its calibration, by the names in the `segment` column."""
    sizes: dict[str, int] = calibration["references"]
    lenders: dict[str, str] = calibration.get("lenders", {})
    borrowers = {lender: leftovers for leftovers, lender in lenders.items()}
    segments = {
        name: Segment(size, group, sizes[group], borrows=name in lenders)
        for name, size in sizes.items()
        for group in [borrowers.get(name, name)]
    }
    if "lenders" in calibration or calibration["built_in"]:
        return segments
    populations = {name.partition("/")[0] for name in sizes}
    return segments | {f"{each}/{POOLED}": _first_release_pool(each, sizes) for each in populations}


def _first_release_pool(population: str, sizes: Mapping[str, int]) -> Segment:
    """The files of small segments were ranked among all references, so their p can be far too low.

    No more of the leftover references outrank a file than of all, so its rank is valid among those.
    """
    pool = sizes[f"{population}/{POOLED}"]
    named = sum(size for name, size in sizes.items() if name.startswith(f"{population}/")) - pool
    group = f"{population}/{LEFTOVERS if named else POOLED}"
    return Segment(pool, group, pool - named, (pool + 1) / (pool - named + 1))
