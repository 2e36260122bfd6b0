"""Reading a manifest in pieces: what all formats share, and the two that are stored by column."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.tables import BATCH_ROWS, SHARD_ROWS
from nullsift.jobs.store.storage import Location

# The columns that nullsift itself reads are recognised in any letter case.
OWN_COLUMNS = ("path", "label", "source")
# Without `path`, these two give the place in S3.
ADDRESS_COLUMNS = ("bucket", "key")


@dataclass(frozen=True)
class Piece(ABC):
    """A manifest's file, or a stretch of one."""

    file: Location

    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns as the file names them, from a few requests at most."""

    @abstractmethod
    def read(self) -> Iterator["pa.Table | Piece"]:
        """Tables of at most `BATCH_ROWS` rows, or smaller pieces."""


@dataclass(frozen=True)
class ParquetPiece(Piece):
    row_groups: range | None = None

    def schema(self) -> pa.Schema:
        with self.file.open() as file:
            return pq.read_schema(file)

    def read(self) -> Iterator[pa.Table | Piece]:
        with self.file.open() as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
            groups = self.row_groups or range(parquet.num_row_groups)
            step = max(1, len(groups) * SHARD_ROWS // max(1, parquet.metadata.num_rows))
            if self.row_groups is None and step < len(groups):
                yield from (replace(self, row_groups=groups[n : n + step]) for n in groups[::step])
            elif groups:
                yield from map(pa.table, parquet.iter_batches(BATCH_ROWS, list(groups)))


@dataclass(frozen=True)
class OrcPiece(Piece):
    stripe: int | None = None

    def schema(self) -> pa.Schema:
        from pyarrow.orc import ORCFile  # Slow to import, and seldom needed.

        with self.file.open() as file:
            return ORCFile(file).schema

    def read(self) -> Iterator[pa.Table | Piece]:
        from pyarrow.orc import ORCFile

        with self.file.open() as file:
            orc = ORCFile(file)
            if self.stripe is None:
                yield from (replace(self, stripe=stripe) for stripe in range(orc.nstripes))
            else:
                yield from map(
                    pa.table, pa.table(orc.read_stripe(self.stripe)).to_batches(BATCH_ROWS)
                )


def names_files(headings: Sequence[str]) -> bool:
    folded = {heading.strip().casefold() for heading in headings}
    return "path" in folded or folded.issuperset(ADDRESS_COLUMNS)


def column_names(headings: Sequence[str], file: Location) -> list[str]:
    names = [heading.strip() or f"column_{number}" for number, heading in enumerate(headings, 1)]
    if not names_files(names):
        raise UsageError(f"{file} has no column named `path`; it has {', '.join(names)}")
    own = OWN_COLUMNS if "path" in map(str.casefold, names) else OWN_COLUMNS + ADDRESS_COLUMNS
    names = [name.casefold() if name.casefold() in own else name for name in names]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UsageError(f"{file} has more than one column named {', '.join(repeated)}")
    return names
