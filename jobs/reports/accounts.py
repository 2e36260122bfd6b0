"""One p-value for each account, however its files depend on each other."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.detectors.calibration.discoveries import ROUNDING, Tally, under_any_dependence
from nullsift.jobs.reports.database import Database
from nullsift.jobs.reports.ranking import Ranking

ACCOUNTS = """
    WITH own AS (
        SELECT DISTINCT account, content, flagged, least(1, p_value * stretch) AS p
        FROM files JOIN segments USING (segment)
        WHERE p_value IS NOT NULL AND account IS NOT NULL
    ), ordered AS (
        SELECT *, row_number() OVER (PARTITION BY account ORDER BY p, content) AS place FROM own
    )
    SELECT
        account, count(*) AS files, count(*) FILTER (flagged) AS flagged,
        count(*) * min(p / place) AS simes, min(content) FILTER (place = 1) AS leading_content
    FROM ordered GROUP BY account
"""
WITHOUT_ACCOUNT = "SELECT count(*) FROM files WHERE p_value IS NOT NULL AND account IS NULL"


@dataclass(frozen=True)
class Accounts:
    column: str
    total: int
    # Those that pass at the false-discovery rate.
    passing: int
    files_without: int


def rank_accounts(
    database: Database, ranking: Ranking, column: str, fdr: float
) -> tuple[Accounts, pa.Table]:
    """The counts, and every account with a scored file, most suspicious first."""
    found = database.sql(ACCOUNTS).to_arrow_table()
    p_values = under_any_dependence(found["simes"].to_numpy(), found["files"].to_numpy())
    q_values = _tally(p_values, found["leading_content"], ranking).q_values(p_values)
    passes = q_values <= fdr * ROUNDING
    table = pa.table(
        {"account": found["account"], "p_value": p_values, "q_value": q_values, "passes": passes}
        | {name: found[name] for name in ("files", "flagged")}
    ).sort_by([("p_value", "ascending"), ("flagged", "descending"), ("account", "ascending")])
    ((files_without,),) = database.sql(WITHOUT_ACCOUNT).fetchall()
    return Accounts(column, len(table), int(passes.sum()), files_without), table


def _tally(p_values: np.ndarray, leading: pa.ChunkedArray, ranking: Ranking) -> Tally:
    """Accounts whose most suspicious file shows the same picture make one finding."""
    places = pc.index_in(leading, pa.array(ranking.contents, pa.uint64()))
    findings = len(ranking.rows) + np.arange(len(p_values))
    findings[places.is_valid().to_numpy()] = ranking.originals[places.drop_null().to_numpy()]
    order = np.argsort(p_values)
    _, firsts = np.unique(findings[order], return_index=True)
    return Tally.of(p_values[order[firsts]], len(p_values))
