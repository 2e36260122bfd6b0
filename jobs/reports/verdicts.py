"""What the reviewers found, to set beside what was promised."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.jobs.reports.excerpt import Excerpt
from nullsift.jobs.reports.ranking import Ranking


@dataclass(frozen=True)
class Judged:
    """Pictures with a verdict, and those of them found real."""

    pictures: int
    real: int


@dataclass(frozen=True)
class Verdicts:
    queue: Judged
    flags: Judged


def count_verdicts(excerpt: Excerpt, ranking: Ranking, is_fake: Mapping[str, bool]) -> Verdicts:
    """A picture counts once, and as real if any of its copies was found real."""
    paths, fakes = pa.array(is_fake, pa.string()), np.array([*is_fake.values(), True])
    top = len(ranking.rows)
    judged, real, flagged = np.zeros((3, top), bool)
    for places, table in excerpt.take(ranking.rows, ["path", "flagged"]):
        found = pc.index_in(table["path"], paths).fill_null(-1).to_numpy()
        judged[places], real[places] = found >= 0, ~fakes[found]
        flagged[places] = table["flagged"].to_numpy()

    def among(rows: np.ndarray) -> Judged:
        pictures = (np.unique(ranking.originals[rows & each]) for each in (judged, real))
        return Judged(*map(len, pictures))

    return Verdicts(among(np.arange(top) < ranking.queue_rows), among(flagged))
