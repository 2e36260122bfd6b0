"""One p-value for each account, however its files depend on each other."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.detectors.calibration.discoveries import ROUNDING, Tally, under_any_dependence
from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.reports.database import Database
from nullsift.jobs.reports.files import COLUMNS, query_files
from nullsift.jobs.reports.ranking import Ranking

# Files with no account are gathered under null.
ACCOUNTS = """
    SELECT
        account, count(*) AS files, count(*) FILTER (flagged) AS flagged,
        count(*) * min(valid_p / place) AS simes, min(content) FILTER (place = 1) AS leading_content
    FROM (
        SELECT *, row_number() OVER (PARTITION BY account ORDER BY valid_p, content) AS place
        FROM (SELECT DISTINCT account, content, flagged, valid_p FROM files WHERE p_value NOT NULL)
    )
    GROUP BY account
"""


@dataclass(frozen=True)
class Accounts:
    column: str
    total: int
    # Those that pass at the false-discovery rate.
    passing: int
    files_without: int


def rank_accounts(
    database: Database, archive: Archive, ranking: Ranking, column: str, fdr: float
) -> tuple[Accounts, pa.Table]:
    """The counts, and every account with a scored file, most suspicious first."""
    found = query_files(database, ACCOUNTS, archive, archive.scan([*COLUMNS, column]), column)
    files_without = sum(found["files"].filter(found["account"].is_null()).to_pylist())
    found = found.filter(found["account"].is_valid())
    p_values = under_any_dependence(found["simes"].to_numpy(), found["files"].to_numpy())
    q_values = _tally(p_values, found["leading_content"], ranking).q_values(p_values)
    passes = q_values <= fdr * ROUNDING
    table = pa.table(
        {"account": found["account"], "p_value": p_values, "q_value": q_values, "passes": passes}
        | {name: found[name] for name in ("files", "flagged")}
    ).sort_by([("p_value", "ascending"), ("flagged", "descending"), ("account", "ascending")])
    return Accounts(column, len(table), int(passes.sum()), files_without), table


def _tally(p_values: np.ndarray, leading: pa.ChunkedArray, ranking: Ranking) -> Tally:
    """Accounts whose most suspicious file shows the same picture make one finding."""
    places = pc.index_in(leading, pa.array(ranking.contents, pa.uint64()))
    findings = len(ranking.rows) + np.arange(len(p_values))
    findings[places.is_valid().to_numpy()] = ranking.originals[places.drop_null().to_numpy()]
    order = np.argsort(p_values)
    _, firsts = np.unique(findings[order], return_index=True)
    return Tally.of(p_values[order[firsts]], len(p_values))
