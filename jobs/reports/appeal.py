"""What an uploader is told about one file."""

from dataclasses import dataclass

from nullsift.actors.outcomes import cause_of
from nullsift.jobs.reports.cards import Card


@dataclass(frozen=True)
class Appeal:
    card: Card
    alpha: float
    built_in: bool

    @property
    def flagged(self) -> bool:
        return bool(self.card.row["flagged"])

    @property
    def noun(self) -> str:
        return "video" if self.card.is_clip else "picture" if self.card.row["kind"] else "file"

    @property
    def headline(self) -> str:
        if self.card.segment is None:
            return f"This {self.noun} could not be checked"
        if self.flagged:
            return f"This {self.noun} was flagged as possibly made with AI"
        return f"This {self.noun} was not flagged"

    @property
    def cause(self) -> str:
        """Why there is no score. The rest of a reason can name the service's own folders."""
        return cause_of(self.card.row["reason"])

    @property
    def real_files_per_flag(self) -> int | None:
        """Among how many real files one gets flagged, where that rate is known to hold."""
        if self.built_in or self.card.segment is None or not self.card.segment.has_own_rate:
            return None
        return int(1 / self.alpha + 1e-9)
