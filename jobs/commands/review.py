"""`nullsift review`: from p-values to a queue with a known share of false flags, and its pages."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from nullsift.detectors.calibration import discoveries
from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.labels import read_verdicts
from nullsift.jobs.reports.accounts import rank_accounts
from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.reports.database import open_database
from nullsift.jobs.reports.deck import FILLED_TO, make_deck, perceptual_hashes
from nullsift.jobs.reports.excerpt import Excerpt
from nullsift.jobs.reports.findings import Review
from nullsift.jobs.reports.previews import Previews
from nullsift.jobs.reports.queue import write_queue, write_spreadsheet
from nullsift.jobs.reports.ranking import Ranking, rank
from nullsift.jobs.reports.review_page import reviewers_pages, write_pages
from nullsift.jobs.reports.verdicts import count_verdicts
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
from nullsift.jobs.store.storage import Location

# A page of this many is about 350 MB, all of which a browser holds in memory.
MAX_PER_PAGE = 5000
WRITTEN = re.compile(r"accounts\.(csv|parquet)|reviewer-\d+\.html")


def review(
    results: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    fdr: float = 0.05,
    by: str | None = None,
    verdicts: PathLike | None = None,
    limit: int = 1000,
    reviewers: int = 1,
) -> Review:
    """Write the rows that pass Benjamini-Hochberg at `fdr`, and pages on which to judge them.

    `by` names the manifest column of accounts to rank. The pages show the first `limit` pictures,
    dealt among `reviewers`.
    """
    _check(fdr, limit, reviewers)
    archive, folder = _finished(results), locate(out)
    archive.require_outside(folder)
    if by is not None:
        archive.require_column(by)
    is_fake = None if verdicts is None else read_verdicts(locate(verdicts))
    with (
        claim(folder, "review", {}),
        tempfile.TemporaryDirectory(prefix="nullsift-") as scratch,
        open_database(Path(scratch)) as database,
    ):
        made, previews = Path(scratch, "made"), Previews()
        made.mkdir()
        excerpt = Excerpt(archive, Path(scratch))
        hashes = partial(perceptual_hashes, excerpt, previews, limit)
        ranking = rank(database, excerpt, fdr, limit, hashes)
        findings = _findings(archive, ranking, fdr)
        findings = replace(findings, pages=reviewers_pages(reviewers))
        accounts = None
        if by is not None:
            totals, accounts = rank_accounts(database, archive, ranking, by, fdr)
            findings = replace(findings, accounts=totals)
            pq.write_table(accounts, made / "accounts.parquet", compression="zstd")
            write_spreadsheet(made / "accounts.csv", accounts.column_names, accounts.to_batches())
        if is_fake is not None:
            findings = replace(findings, verdicts=count_verdicts(excerpt, ranking, is_fake))
        wanted = min(limit, max(findings.queued, findings.flagged.total(), FILLED_TO))
        deck = make_deck(database, excerpt, ranking, previews, wanted, limit)
        write_queue(database, excerpt, ranking, made)
        write_pages(made, archive, findings, ranking.histogram, deck, accounts, is_fake or {})
        _publish(made, folder)
    return findings


def _check(fdr: float, limit: int, reviewers: int) -> None:
    if not 0 < fdr < 1:
        raise UsageError("the false-discovery rate must be between 0 and 1")
    if not 1 <= reviewers <= limit:
        raise UsageError("--reviewers must be at least 1, and --limit at least as many")
    if limit > MAX_PER_PAGE * reviewers:
        raise UsageError(
            f"a page holds at most {MAX_PER_PAGE:,} files: lower --limit, or raise --reviewers"
        )


def _finished(results: PathLike | Sequence[PathLike]) -> Archive:
    paths = [results] if isinstance(results, str | os.PathLike) else results
    archive = Archive([locate(path) for path in paths])
    for folder, output in zip(archive.folders, archive.outputs, strict=True):
        if not output.run.get("finished"):
            raise UsageError(
                f"scoring into {folder} has not finished: run that command again first"
            )
    return archive


def _findings(archive: Archive, ranking: Ranking, fdr: float) -> Review:
    tally, chance, built_in = ranking.tally, ranking.chance, archive.calibration["built_in"]
    counts = ranking.counts
    queued, claims = tally.passing(fdr), tally.tests and not built_in
    return Review(
        fdr=fdr,
        alpha=archive.alpha,
        built_in=built_in,
        scored=counts.scored,
        flagged=counts.flagged,
        unscored=counts.unscored,
        distinct=tally.tests,
        queued=queued,
        queued_files=ranking.queue_rows,
        declared=counts.declared,
        false_flags=discoveries.false_flags(tally, chance, fdr) if claims and queued else None,
        generated_share=discoveries.generated_share(tally, chance, fdr) if claims else None,
        references_needed=None if queued else discoveries.references_needed(tally, chance, fdr),
        pooled=ranking.pooled,
    )


def _publish(made: Path, folder: Location) -> None:
    """Replace the last review's files. Verdicts that people saved beside them stay."""
    names = {file.name for file in made.iterdir()}
    for name in names:
        (folder / name).write((made / name).read_bytes())
    for file in folder.children():
        if file.name not in names and WRITTEN.fullmatch(file.name):
            file.delete()
