"""`nullsift review`: from p-values to a queue with a known share of false flags, and a page."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nullsift.detectors.calibration.discoveries import Tally, false_flags
from nullsift.detectors.errors import UsageError
from nullsift.jobs.reports.cards import make_cards
from nullsift.jobs.reports.findings import Estimate, Review
from nullsift.jobs.reports.pages import HISTOGRAM_BINS, render
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim, read_run
from nullsift.jobs.store.parts import read_parts
from nullsift.jobs.store.results import Counts, count_results
from nullsift.jobs.store.storage import Location

FILES_ON_PAGE = 24
SORT_BYTES = 192 * 2**20


def review(results: PathLike, out: PathLike, *, fdr: float = 0.05) -> Review:
    """Write `queue.parquet`, the rows that pass Benjamini-Hochberg at `fdr`, and `index.html`."""
    source, folder = locate(results), locate(out)
    run = read_run(source)
    if not 0 < fdr < 1:
        raise UsageError("the false-discovery rate must be between 0 and 1")
    if run is None or run["command"] != "score":
        raise UsageError(f"{source} holds no results of `nullsift score`")
    if not run.get("finished"):
        raise UsageError(f"scoring into {source} has not finished: run that command again first")
    if source.contains(folder):
        raise UsageError(
            "--out must lie outside the results, or the queue would be read as more of them"
        )

    tally = Tally.of(
        part["p_value"].drop_null().to_numpy() for part in read_parts(source, ["p_value"])
    )
    findings = _findings(tally, count_results(source), run, fdr)
    with claim(folder, "review", {}), tempfile.TemporaryDirectory(prefix="nullsift-") as scratch:
        chunks = _most_suspicious(source, tally, max(findings.queued, FILES_ON_PAGE), Path(scratch))
        first, queue, left = next(chunks), Path(scratch, "queue.parquet"), findings.queued
        top = first.slice(0, FILES_ON_PAGE).to_pylist()
        with pq.ParquetWriter(queue, first.schema, compression="zstd") as writer:
            for chunk in chain([first], chunks):
                writer.write_table(chunk.slice(0, max(0, left)))
                left -= len(chunk)
        (folder / "queue.parquet").write(queue.read_bytes())
        histogram, _ = np.histogram(tally.p_values, HISTOGRAM_BINS, (0, 1), weights=tally.counts)
        page = render(
            "review.html",
            review=findings,
            source=run["settings"]["input"],
            calibration=run["calibration"],
            histogram=histogram.tolist(),
            cards=list(make_cards(top, run["calibration"]["references"])),
        )
        (folder / "index.html").write(page)
    return findings


def _findings(tally: Tally, counts: Counts, run: Mapping[str, Any], fdr: float) -> Review:
    references, built_in = run["calibration"]["references"], run["calibration"]["built_in"]
    passing = tally.q_values() <= fdr
    queued = int(tally.counts[passing].sum())
    share: Estimate | None = None
    expected: Estimate | None = None
    if tally.total and not built_in:
        share = tally.generated_share(references[counts.scored.most_common(1)[0][0]])
    if queued and share:
        real = {segment: count * (1 - share[0]) for segment, count in counts.scored.items()}
        draws = np.minimum(queued, false_flags(tally.p_values[passing].max(), real, references))
        expected = (
            float(draws.mean()),
            float(np.quantile(draws, 0.025)),
            float(np.quantile(draws, 0.975)),
        )

    needed = None
    if tally.total and not queued:
        floors = [1 / (references[segment] + 1) for segment in counts.scored]
        at_the_top = max(1, int(tally.counts[np.isin(tally.p_values, floors)].sum()))
        if min(floors) > fdr * at_the_top / tally.total or np.isin(tally.p_values, floors).any():
            needed = math.ceil(tally.total / (fdr * at_the_top)) - 1
    alpha = run["settings"]["alpha"]
    return Review(
        fdr,
        alpha,
        built_in,
        counts.scored,
        counts.flagged,
        counts.unscored,
        queued,
        expected,
        share,
        needed,
    )


def _most_suspicious(
    source: Location, tally: Tally, count: int, scratch: Path
) -> Iterator[pa.Table]:
    """At least the first `count` scored rows with their q-values, in order and in chunks."""
    cutoff = tally.p_values[np.cumsum(tally.counts) - tally.counts < count].max(initial=0)
    q_values, spills, size = tally.q_values(), [], 0
    for number, part in enumerate(read_parts(source)):
        chosen = part.filter(pc.field("p_value") <= cutoff)
        own = q_values[np.searchsorted(tally.p_values, chosen["p_value"].to_numpy())]
        spills.append(scratch / f"{number}.parquet")
        pq.write_table(chosen.append_column("q_value", pa.array(own)), spills[-1])
        size += chosen.nbytes

    keys = [pq.read_table(spill, columns=["p_value", "score"]) for spill in spills]
    order = pc.sort_indices(
        pa.concat_tables(keys), [("p_value", "ascending"), ("score", "descending")]
    ).to_numpy()
    starts = np.cumsum([0, *map(len, keys)]).astype(order.dtype)
    for chunk in np.array_split(order, 1 + size // SORT_BYTES):
        positions = np.sort(chunk)
        by_spill = np.split(positions, np.searchsorted(positions, starts[1:-1]))
        pieces = [
            pq.read_table(spill).take(own - start)
            for spill, own, start in zip(spills, by_spill, starts, strict=False)
        ]
        yield pa.concat_tables(pieces).take(np.searchsorted(positions, chunk))
