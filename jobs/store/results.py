"""Counting what a results folder holds, one part at a time."""

from collections import Counter
from dataclasses import dataclass, field

from nullsift.jobs.engine.pipeline import cause_of
from nullsift.jobs.store.parts import read_parts
from nullsift.jobs.store.storage import Location


@dataclass(frozen=True)
class Counts:
    # By segment.
    scored: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)
    # By status and cause.
    unscored: Counter[tuple[str, str]] = field(default_factory=Counter)


def count_results(results: Location) -> Counts:
    counts, columns = Counts(), ["status", "reason", "segment", "flagged"]
    for part in read_parts(results, columns):
        for group in part.group_by(columns).aggregate([([], "count_all")]).to_pylist():
            if group["status"] == "scored":
                counts.scored[group["segment"]] += group["count_all"]
                counts.flagged[group["segment"]] += group["count_all"] * group["flagged"]
            else:
                counts.unscored[group["status"], cause_of(group["reason"])] += group["count_all"]
    return counts
