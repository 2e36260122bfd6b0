"""The real files behind a calibration, kept beside it so that `adapt` can rank them afresh."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.detectors.artefacts import ReadFile, verify
from nullsift.detectors.calibration.adaptation import VERDICTS_FILE
from nullsift.detectors.calibration.aggregation import Rule
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.reference import Reference, Vote
from nullsift.detectors.errors import MissingError

FILE_NAME = "real_files.parquet"
# A row for each window and population; `side` is "fitting" or "reference". Then come `stat_NAME`
# for each statistic, and the raw column of each that has features. No path is among them.
COLUMNS = ["population", "key", "window", "side", "segment"]


def fit_reference(files: pd.DataFrame, votes: Mapping[str, Vote], rule: Rule) -> Reference:
    """From the rows of one population."""
    fitting = files[(files["side"] == "fitting") & (files["window"] == 0)]
    held_out = files[files["side"] == "reference"]

    def values(side: pd.DataFrame) -> dict[str, np.ndarray]:
        return {name: side[f"stat_{name}"].to_numpy() for name in votes}

    segments, keys = held_out["segment"].to_numpy(str), held_out["key"].to_numpy()
    return Reference.fit(values(fitting), values(held_out), segments, votes, rule, keys)


def to_parquet(files: pd.DataFrame) -> bytes:
    table = pa.Table.from_pandas(files, preserve_index=False).replace_schema_metadata()
    buffer = pa.BufferOutputStream()
    repeating = [name for name in ("population", "side", "segment") if name in files]
    pq.write_table(table, buffer, compression="zstd", use_dictionary=repeating)
    return bytes(buffer.getvalue())


def read_real_files(
    calibration: Calibration, read: ReadFile, columns: Sequence[str] | None = None
) -> pd.DataFrame | None:
    """`None` for format 1, and for a copy that holds only what scoring needs."""
    return _read(FILE_NAME, calibration.real_files, read, columns)


def read_judged_files(calibration: Calibration, read: ReadFile) -> pd.DataFrame | None:
    """Those whose verdicts an adapted calibration remembers."""
    adaptation = calibration.adaptation
    return _read(VERDICTS_FILE, adaptation.verdicts if adaptation else None, read)


def _read(
    name: str, fingerprint: str | None, read: ReadFile, columns: Sequence[str] | None = None
) -> pd.DataFrame | None:
    if fingerprint is None:
        return None
    try:
        data = read(name)
    except MissingError:
        return None
    verify(name, data, fingerprint, "calibration")
    return pq.ParquetFile(pa.BufferReader(data)).read(columns).to_pandas()
