"""Ranking one part again from its stored measurements, and checking first that they suffice."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.rows import DECODED, require_columns
from nullsift.detectors.artefacts import unpack
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import Canary
from nullsift.detectors.errors import UsageError
from nullsift.jobs.engine.job import Tally, tally_of
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.ranking.calibrations import calibration_files, manifest_columns
from nullsift.jobs.store.columns import conformed
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.parts import read_part, write_table
from nullsift.jobs.store.results import Results, is_among
from nullsift.jobs.store.storage import Location

NOT_MEASURED = "not measured: run `nullsift score` on this output"
SCORE_INSTEAD = "Run `nullsift score` with this calibration into a new --out."


@dataclass(frozen=True)
class Rescoring:
    source: Results
    pipeline: Pipeline
    lease: Lease

    def part(self, part: Location) -> Tally:
        assert self.pipeline.ranking
        rank, rows = self.pipeline.ranking(), read_part(part)
        stored = Measurements(self.source.folder).read(part.name)
        usable = self.pipeline.usable(DECODED.empty_table() if stored is None else stored)
        lacking = rows.filter(pc.invert(is_among(rows, usable)))
        batches = self.source.joined(rows, usable), self._unmeasured(lacking)
        ranked = pa.concat_tables(each for batch in batches for each in rank(batch))
        self.lease.check()
        Measurements(self.lease.out).write(part.name, usable)
        write_table(self.lease.out / part.name, ranked)
        return tally_of(ranked)

    def _unmeasured(self, rows: pa.Table) -> pa.Table:
        """Passing failures, so that `score` takes these files up."""
        facts = conformed(rows.drop_columns("windows"), DECODED)
        outcome = {
            "status": pa.repeat("error", len(rows)),
            "reason": pc.if_else(rows["row_id"].is_valid(), NOT_MEASURED, rows["reason"]),
        }
        facts = pa.table({name: outcome.get(name, facts[name]) for name in DECODED.names})
        return self.source.with_own_columns(facts, rows.drop_columns("row_id"))


def check_stored(source: Results, calibration: Calibration, pipeline: Pipeline) -> list[str]:
    """Refuse a calibration that needs what was not stored. Gives notes on lesser differences."""
    stored, wanted = source.run["measured"], pipeline.description
    needed = manifest_columns(calibration.statistics, calibration.segment_by)
    require_columns(needed, source.carried)
    if stored["framing"] != wanted["framing"]:
        raise UsageError(
            "this calibration finds the picture inside a frame in another way than the one that "
            f"the results were measured with. {SCORE_INSTEAD}"
        )
    for statistic in calibration.statistics:
        is_lacking = statistic.passes and statistic.raw_column not in stored["columns"]
        if is_lacking and _has_scored(source, list(statistic.kinds)):
            raise UsageError(
                f"the calibration needs {statistic.name}, whose measurements {source.folder} "
                f"does not hold. {SCORE_INSTEAD}"
            )
    _compare_canaries(source, calibration)
    if stored["windows"] == wanted["windows"] or not _has_scored(source, ["video"]):
        return []
    return [
        f"Clips keep the windows that were measured, up to {stored['windows']} each. With this "
        f"calibration `score` would take up to {wanted['windows']}."
    ]


def _has_scored(source: Results, kinds: list[str]) -> bool:
    wanted = (pc.field("status") == "scored") & pc.field("kind").isin(kinds)
    return any(len(rows.filter(wanted)) for rows in source.rows(["kind", "status"]))


def _compare_canaries(source: Results, calibration: Calibration) -> None:
    """The stored values were checked against the old calibration's arithmetic, not this one's."""
    _, arrays, _ = unpack("calibration", calibration_files(source.require_measurements().text))
    for canary in calibration.live_canaries():
        recorded = arrays.get(f"canary/{canary.kind}/{canary.statistic.raw_column}")
        is_comparable = isinstance(canary, Canary) and recorded is not None
        if is_comparable and (fault := canary.compare(recorded)):  # type: ignore[union-attr,arg-type]
            raise UsageError(f"in the stored measurements {fault}. {SCORE_INSTEAD}")
