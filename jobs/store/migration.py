"""Bringing results of format 1 to format 2. Each part is rewritten whole, or left as it is."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.outcomes import NOT_FOUND, TIMED_OUT
from nullsift.actors.ranker import Threshold
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.rates import references_needed
from nullsift.detectors.calibration.segments import POOLED
from nullsift.jobs.store.output import FORMAT, write_run
from nullsift.jobs.store.parts import read_part, write_table
from nullsift.jobs.store.results import Results

# Format 1 took these for final. Status -9 is the system's answer to a lack of memory.
PASSING = f"^({NOT_FOUND}|{TIMED_OUT}|the decoder crashed: exit status -9|.*MemoryError)"
# An id that no input has, on a finished row that is to be scored again.
STALE = "stale"
MIGRATED = b"migrated"


def migrate(results: Results, calibration: Calibration, threshold: Threshold) -> None:
    columns = results.user_columns
    for part in results.parts:
        old = read_part(part)
        if MIGRATED in (old.schema.metadata or {}):
            continue
        rows = _ranked_again(_passing_reopened(old), calibration, threshold)
        if not rows.equals(old):
            write_table(part, rows.replace_schema_metadata({MIGRATED: b""}))
    (results.folder / "_pending").clear()
    write_run(results.folder, format=FORMAT, columns=columns)


def _passing_reopened(rows: pa.Table) -> pa.Table:
    is_passing = pc.match_substring_regex(rows["reason"], PASSING).fill_null(False)
    return _with(rows, row_id=pc.if_else(is_passing, None, rows["row_id"]))


def _ranked_again(rows: pa.Table, calibration: Calibration, threshold: Threshold) -> pa.Table:
    """Format 1 ranked the files of small segments among all references, which spent alpha twice."""
    cells = {name: np.array(rows[name], object) for name in ("p_value", "flagged", "segment")}
    ids, scores = np.array(rows["row_id"], object), rows["score"].to_numpy()
    tests, before = rows["windows"].fill_null(1).to_numpy(), cells["segment"].copy()
    for label, count in set(zip(before, tests, strict=True)):
        if label is None:
            continue
        population, _, segment = label.partition("/")
        reference, own = calibration.references[population], (before == label) & (tests == count)
        partition, alpha = reference.partition, threshold.alpha / count
        group = partition.group_of(segment)
        cells["p_value"][own] = np.minimum(1.0, count * reference.p_value(scores[own], group))
        cells["flagged"][own] = reference.flagged(scores[own], group, alpha, threshold.confidence)
        cells["segment"][own] = f"{population}/{group}"
        # The pool also took in named segments that were too small for alpha, and kept no name.
        named = (each for name, each in partition.groups.items() if name != partition.leftovers)
        needed = references_needed(alpha, threshold.confidence)
        if segment == POOLED and any(len(each) < needed for each in named):
            ids[own] = STALE
    columns = {
        name: pa.array(values, rows[name].type, from_pandas=True) for name, values in cells.items()
    }
    return _with(rows, row_id=pa.array(ids, pa.string()), **columns)


def _with(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names})
