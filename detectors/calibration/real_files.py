"""The real files behind a calibration, kept beside it so that `adapt` can rank them afresh."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.detectors.calibration.aggregation import Rule
from nullsift.detectors.calibration.reference import Reference, Vote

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
    repeating = ["population", "side", "segment"]
    pq.write_table(table, buffer, compression="zstd", use_dictionary=repeating)
    return bytes(buffer.getvalue())


def from_parquet(data: bytes) -> pd.DataFrame:
    return pq.read_table(pa.BufferReader(data)).to_pandas()
