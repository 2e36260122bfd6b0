"""The cards of a review page: each picture once, in up to three lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from nullsift.jobs.reports import previews as previewing
from nullsift.jobs.reports.archive import as_names
from nullsift.jobs.reports.cards import Card
from nullsift.jobs.reports.database import Database
from nullsift.jobs.reports.excerpt import PART_STRIDE, Excerpt
from nullsift.jobs.reports.files import COLUMNS, query_files
from nullsift.jobs.reports.previews import Previews
from nullsift.jobs.reports.ranking import Ranking

# A short queue is followed by the ranking up to this many pictures: enough verdicts for `adapt`.
FILLED_TO = 200
MAX_DECLARED = 200
ROWS_PER_CARD = 50
COPIES_TRIED = 3
MAX_VALUE_LENGTH = 300

DECLARED = """
    SELECT * FROM (
        WITH own AS MATERIALIZED (SELECT row, content, p_value FROM files WHERE declared),
        first AS (SELECT content FROM own GROUP BY ALL ORDER BY min(p_value), min(row) LIMIT $most)
        SELECT min(row, $copies) AS rows, count(*) AS files, min(p_value) AS p_value
        FROM own SEMI JOIN first USING (content) GROUP BY content
    )
    ORDER BY p_value, rows
"""


class Pick(NamedTuple):
    """A picture's first rows, and how many it has."""

    rows: Sequence[int]
    files: int
    q_value: float | None = None


@dataclass(frozen=True)
class Deck:
    queue: list[Card]
    ranking: list[Card]
    declared: list[Card]

    def share(self, number: int, reviewers: int) -> Self:
        """Dealt in turn, so that each reviewer gets some of the top, and no picture goes to two."""
        ranked = {id(card) for card in (*self.queue, *self.ranking)}
        only_declared = [card for card in self.declared if id(card) not in ranked]
        own = set(map(id, [*self.queue, *self.ranking, *only_declared][number::reviewers]))
        return type(self)(*([c for c in cards if id(c) in own] for cards in vars(self).values()))


def make_deck(
    database: Database,
    excerpt: Excerpt,
    ranking: Ranking,
    previews: Previews,
    wanted: int,
    limit: int,
) -> Deck:
    """The first `wanted` pictures of the ranking, and those that declare AI."""
    places = ranking.pictures[:wanted]
    members = np.flatnonzero(np.isin(ranking.originals, places))
    members = members[np.argsort(ranking.originals[members], kind="stable")]
    groups = np.split(members, np.searchsorted(ranking.originals[members], places[1:]))
    ranked = [
        Pick(
            ranking.rows[group[:ROWS_PER_CARD]].tolist(),
            len(group),
            float(ranking.q_values[place]) if place < ranking.queue_rows else None,
        )
        for place, group in zip(places, groups, strict=False)
    ]
    sizes = {"most": min(limit, MAX_DECLARED), "copies": ROWS_PER_CARD}
    found = query_files(database, DECLARED, excerpt.archive, excerpt.scan(COLUMNS), None, **sizes)
    declared = [Pick(each["rows"], each["files"]) for each in found.to_pylist()]
    picks = {pick.rows[0]: pick for pick in [*declared, *ranked]}
    cards = dict(zip(picks, _cards(excerpt, list(picks.values()), previews), strict=True))
    in_order = [cards[pick.rows[0]] for pick in ranked]
    queued = int(np.count_nonzero(places < ranking.queue_rows))
    return Deck(in_order[:queued], in_order[queued:], [cards[pick.rows[0]] for pick in declared])


def _cards(excerpt: Excerpt, picks: list[Pick], previews: Previews) -> Iterator[Card]:
    archive = excerpt.archive
    table = excerpt.table(np.array([row for p in picks for row in p.rows]), archive.schema.names)
    own = table.drop_columns(archive.user_columns)
    firsts = own.take(np.cumsum([0, *(len(p.rows) for p in picks)])[:-1]).to_pylist()
    columns = {name: as_names(table[name]).to_pylist() for name in archive.user_columns}
    rows = iter(enumerate(own.select(previewing.COLUMNS).to_pylist()))
    groups = [dict(islice(rows, len(pick.rows))) for pick in picks]
    shown = _previews([list(group.values()) for group in groups], previews)
    for pick, row, group, preview in zip(picks, firsts, groups, shown, strict=True):
        values = {
            name: list(dict.fromkeys(_short(each[n]) for n in group if each[n] is not None))
            for name, each in columns.items()
        }
        segment = archive.segments_in(pick.rows[0] // PART_STRIDE).get(row["segment"])
        copy_paths = [each["path"] for each in group.values()][1:]
        yield Card(row, preview, segment, values, pick.files - 1, copy_paths, pick.q_value)


def _short(text: str) -> str:
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}…"


def _previews(groups: list[list[previewing.Row]], previews: Previews) -> list[previewing.Preview]:
    """Each group's first file or, where that is gone, an exact copy of it."""
    shown = previews.of([group[0] for group in groups])
    exact = [[row for row in group if row["sha256"] == group[0]["sha256"]] for group in groups]
    for turn in range(1, 1 + COPIES_TRIED):
        lacking = [n for n, each in enumerate(shown) if not each.frames and turn < len(exact[n])]
        for n, preview in zip(lacking, previews.of([exact[n][turn] for n in lacking]), strict=True):
            shown[n] = preview if preview.frames else shown[n]
    return shown


def perceptual_hashes(
    excerpt: Excerpt, previews: Previews, most_decoded: int, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, pa.ChunkedArray]]:
    """The stored hashes. The first release has none, so its top rows get theirs from the files."""
    lacking = [np.empty(0, np.int64)]
    for indices, table in excerpt.take(rows, ["perceptual_hash"]):
        hashes = table["perceptual_hash"]
        lacking.append(indices[hashes.is_null().to_numpy() & (indices < most_decoded)])
        yield indices, hashes
    indices = np.concatenate(lacking)
    made = previews.of(excerpt.table(rows[indices], previewing.COLUMNS).to_pylist())
    yield indices, pa.chunked_array([[each.perceptual_hash for each in made]], pa.binary())
