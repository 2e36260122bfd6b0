"""The table `files`: the few columns of every row that a review counts and sorts by."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.outcomes import cause_of
from nullsift.detectors.errors import UsageError
from nullsift.jobs.reports.archive import Archive, as_names
from nullsift.jobs.reports.database import Database, streaming

COLUMNS = ["sha256", "bytes", "p_value", "flagged", "score", "segment", "windows", "provenance"]
OUTCOME = ["status", "reason"]

CREATE_FILES = """
    CREATE TABLE files AS
    SELECT
        row, p_value, flagged, score, account, segment,
        -- The first release has no hash for a large clip.
        CASE WHEN sha256 IS NULL THEN hash(bytes, score) ELSE hash(sha256) END AS content,
        coalesce(windows, 1)::SMALLINT AS windows,
        provenance IS NOT NULL AS declared
    FROM incoming
"""


@dataclass
class Counts:
    # By segment.
    scored: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)
    # By status and cause.
    unscored: Counter[tuple[str, str]] = field(default_factory=Counter)
    declared: int = 0

    def add(self, table: pa.Table) -> None:
        self.declared += len(table) - table["provenance"].null_count
        groups = table.group_by([*OUTCOME, "segment", "flagged"]).aggregate([([], "count_all")])
        for group in groups.to_pylist():
            if group["status"] == "scored":
                self.scored[group["segment"]] += group["count_all"]
                self.flagged[group["segment"]] += group["count_all"] * group["flagged"]
            else:
                self.unscored[group["status"], cause_of(group["reason"])] += group["count_all"]


def load_files(database: Database, archive: Archive, by: str | None) -> Counts:
    if by is not None and by not in archive.user_columns:
        has = ", ".join(archive.user_columns)
        raise UsageError(
            f"the results have no manifest column {by!r}: "
            + (f"they have {has}" if has else "score a manifest that has it")
        )
    stretches = pa.array([segment.stretch for segment in archive.segments], pa.float64())
    segments = pa.table({"segment": pa.arange(0, len(stretches)), "stretch": stretches})
    database.from_arrow(segments).create("segments")
    counts = Counts()
    with streaming(database, "incoming", _incoming(archive, by, counts)):
        database.execute(CREATE_FILES)
    return counts


def _incoming(archive: Archive, by: str | None, counts: Counts) -> Iterator[pa.Table]:
    numbers = {segment: number for number, segment in enumerate(archive.segments)}
    for rows, table in archive.scan([*COLUMNS, *OUTCOME] + ([] if by is None else [by])):
        counts.add(table)
        named = archive.segments_at(rows[0])
        places = pc.index_in(table["segment"], pa.array(named, pa.string()))
        if places.null_count > table["p_value"].null_count:
            raise UsageError("some rows name a segment that their calibration lacks: score again")
        yield pa.table(
            {name: table[name] for name in COLUMNS}
            | {
                "row": rows,
                "segment": pa.array(map(numbers.get, named.values()), pa.int32()).take(places),
                "account": pa.nulls(len(rows), pa.string()) if by is None else as_names(table[by]),
            }
        )


def declaring_ai(database: Database, most: int, copies: int) -> list[tuple[list[int], int]]:
    """Contents whose metadata declares AI: the first rows of each, and how many it has."""
    query = """
        SELECT min(row, $copies), count(*) FROM files WHERE declared
        GROUP BY content ORDER BY min(p_value), min(row) LIMIT $most
    """
    return database.execute(query, {"most": most, "copies": copies}).fetchall()
