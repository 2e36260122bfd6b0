"""Queries on `files`: the few columns of each row that a review counts and sorts by."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.outcomes import cause_of
from nullsift.detectors.errors import UsageError
from nullsift.jobs.reports.archive import Archive, as_names
from nullsift.jobs.reports.database import Database, streaming
from nullsift.jobs.reports.excerpt import PART_STRIDE

COLUMNS = ["sha256", "bytes", "p_value", "flagged", "score", "segment", "windows", "provenance"]
OUTCOME = ["status", "reason", "segment", "flagged"]

FILES = """
    WITH files AS (
        SELECT
            row, p_value, flagged, score, segment, account,
            -- The first release has no hash for a large clip.
            CASE WHEN sha256 IS NULL THEN hash(bytes, score) ELSE hash(sha256) END AS content,
            least(1, p_value * stretch) AS valid_p,
            coalesce(windows, 1)::SMALLINT AS windows,
            provenance IS NOT NULL AS declared
        FROM incoming
    )
"""

Parts = Iterable[tuple[int, pa.Table]]


@dataclass
class Counts:
    # By segment.
    scored: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)
    # By status and cause.
    unscored: Counter[tuple[str, str]] = field(default_factory=Counter)
    declared: int = 0

    def counting(self, parts: Parts) -> Parts:
        """The same parts, counted as they pass."""
        for part, table in parts:
            self.declared += len(table) - table["provenance"].null_count
            groups = table.group_by(OUTCOME).aggregate([([], "count_all")])
            for group in groups.to_pylist():
                if group["status"] == "scored":
                    self.scored[group["segment"]] += group["count_all"]
                    self.flagged[group["segment"]] += group["count_all"] * group["flagged"]
                else:
                    self.unscored[group["status"], cause_of(group["reason"])] += group["count_all"]
            yield part, table


def query_files(
    database: Database,
    query: str,
    archive: Archive,
    parts: Parts,
    by: str | None = None,
    **values: float,
) -> pa.Table:
    """`parts` have the `COLUMNS`, and the column `by`, which the query knows as `account`."""
    with streaming(database, "incoming", _incoming(archive, parts, by)):
        return database.sql(FILES + query, params=values).to_arrow_table()


def _incoming(archive: Archive, parts: Parts, by: str | None) -> Iterator[pa.Table]:
    numbers = {segment: number for number, segment in enumerate(archive.segments)}
    for part, table in parts:
        named = archive.segments_in(part)
        places = pc.index_in(table["segment"], pa.array(named, pa.string()))
        if places.null_count > table["p_value"].null_count:
            raise UsageError("some rows name a segment that their calibration lacks: score again")
        yield pa.table(
            {name: table[name] for name in COLUMNS}
            | {
                "row": pa.arange(part * PART_STRIDE, part * PART_STRIDE + len(table)),
                "segment": pa.array(map(numbers.get, named.values()), pa.int32()).take(places),
                "stretch": pa.array([each.stretch for each in named.values()]).take(places),
                "account": pa.nulls(len(table)) if by is None else as_names(table[by]),
            }
        )
