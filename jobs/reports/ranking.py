"""The top of the ranking, with each picture tested once however often it was posted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nullsift.detectors.calibration.discoveries import ROUNDING, Chance, Stratum, Tally
from nullsift.detectors.resemblance import HASH_BYTES, near_pairs
from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.reports.database import Database
from nullsift.jobs.reports.excerpt import Excerpt
from nullsift.jobs.reports.files import COLUMNS, Counts, query_files
from nullsift.jobs.reports.pages import HISTOGRAM_BINS

# Files up to this p-value, at least, go into the estimate of how many are generated.
STANDING_OUT = 0.05

# Copies make one test, unless their manifest rows gave them different p-values.
TESTS = """
    SELECT segment, windows, p_value, count(*) AS tests
    FROM (SELECT DISTINCT content, segment, windows, p_value FROM files WHERE p_value IS NOT NULL)
    GROUP BY ALL ORDER BY p_value
"""
TOP = """
    SELECT row, content, valid_p FROM files WHERE p_value <= $top ORDER BY p_value, score DESC, row
"""

# From row numbers, most suspicious first, to indices among them and their perceptual hashes.
Hashes = Callable[[np.ndarray], Iterator[tuple[np.ndarray, pa.ChunkedArray]]]


@dataclass(frozen=True)
class Ranking:
    """Each array has an entry for each top row: the queue's first, the most suspicious first."""

    rows: np.ndarray
    contents: np.ndarray
    q_values: np.ndarray
    # Where the first row lies that shows the same picture.
    originals: np.ndarray
    queue_rows: int
    tally: Tally
    chance: Chance
    counts: Counts
    histogram: list[int]
    # Tests whose p-values had to be stretched.
    pooled: int

    @property
    def pictures(self) -> np.ndarray:
        """Where each picture first appears."""
        return np.flatnonzero(self.originals == np.arange(len(self.rows)))


def rank(database: Database, excerpt: Excerpt, fdr: float, shown: int, hashes: Hashes) -> Ranking:
    """Rank the rows that could pass at `fdr` or are flagged, and at least `shown` in all."""
    archive, rows_counted = excerpt.archive, Counts()
    parts = excerpt.filling(max(fdr, STANDING_OUT, archive.alpha) * ROUNDING)
    tests = query_files(database, TESTS, archive, rows_counted.counting(parts))
    p_values, counts = tests["p_value"].to_numpy(), tests["tests"].to_numpy()
    # Twice as many, since some will turn out to be near-copies. Only small archives are read again.
    excerpt.reach(p_values[np.cumsum(counts) - counts < 2 * shown].max(initial=0))
    chance = Chance(_strata(tests, archive), max(fdr, STANDING_OUT))
    top = query_files(database, TOP, archive, excerpt.scan(COLUMNS), top=excerpt.highest)
    rows, contents, valid_p = (column.to_numpy() for column in top.columns)

    pictures = _pictures(rows, contents, hashes)
    smallest = np.ones(pictures.max(initial=-1) + 1)
    np.minimum.at(smallest, pictures, valid_p)
    tally = Tally.of(smallest, int(counts.sum()))
    q_values = tally.q_values(valid_p)
    passes = q_values <= fdr * ROUNDING
    order = np.argsort(~passes, kind="stable")
    _, firsts = np.unique(pictures[order], return_index=True)
    histogram, _ = np.histogram(p_values, HISTOGRAM_BINS, (0, 1), weights=counts)
    is_pool = np.array([segment.stretch > 1 for segment in archive.segments])
    return Ranking(
        rows[order],
        contents[order],
        q_values[order],
        firsts[pictures[order]],
        int(passes.sum()),
        tally,
        chance,
        rows_counted,
        histogram.tolist(),
        int(counts[is_pool[tests["segment"].to_numpy()]].sum()),
    )


def _strata(tests: pa.Table, archive: Archive) -> list[Stratum]:
    totals = tests.group_by(["segment", "windows"]).aggregate([("tests", "sum")]).to_pylist()
    segments = [archive.segments[each["segment"]] for each in totals]
    return sorted(
        Stratum(segment.group, segment.references, each["windows"], each["tests_sum"])
        for segment, each in zip(segments, totals, strict=True)
    )


def _pictures(rows: np.ndarray, contents: np.ndarray, hashes: Hashes) -> np.ndarray:
    """Number the pictures from 0, so that copies and near-copies share a number."""
    _, firsts, content_numbers = np.unique(contents, return_index=True, return_inverse=True)
    by_rank = np.argsort(firsts)
    bits, known = np.zeros((len(firsts), HASH_BYTES), np.uint8), np.zeros(len(firsts), bool)
    for indices, column in hashes(rows[firsts[by_rank]]):
        present = by_rank[indices[column.is_valid().to_numpy()]]
        packed = column.drop_null().cast(pa.binary(HASH_BYTES)).combine_chunks()
        bits[present] = np.frombuffer(packed.buffers()[1], np.uint8).reshape(-1, HASH_BYTES)
        known[present] = True
    pairs = np.flatnonzero(known)[near_pairs(bits[known])]
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(firsts),) * 2)
    return connected_components(links, directed=False)[1][content_numbers]
