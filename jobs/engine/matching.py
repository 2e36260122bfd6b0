"""Setting listed rows against committed ones, in DuckDB, which spills to disk.

A slot is a committed row's place: its part's number, and its position there. A row is replaced in
its slot, by one write of one file, so no reader ever sees both the old and the new, or neither.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

SLOTS_PER_PART = 2**32
MEMORY_LIMIT = "512MB"
THREADS = 2
BATCH_ROWS = 10_000

TABLES = """
create table committed (path text, row_id text, tar_id text, usable bool, slot bigint);
create table contents (key bigint, place bigint);
create table named (path text, row_id text, packed blob);
create table whole_tars (tar_id text);
create table opened (path text);
create table unlisted (path text);
"""
# Equal ids pair off one to one, since a manifest may repeat a row. What is left pairs off by path.
PAIRING = """
create table paired as
with had as (
    select *, row_number() over (partition by row_id order by slot) as copy from committed
    where tar_id is null or tar_id not in (from whole_tars)
), wanted as (
    select path, row_id, rowid as number,
           row_number() over (partition by row_id order by rowid) as copy from named
), spare as (
    select path, row_id, slot, usable,
           row_number() over (partition by path order by row_id is null, slot) as turn
    from had anti join wanted using (row_id, copy)
), lacking as (
    select path, number, row_number() over (partition by path order by number) as turn
    from wanted anti join had using (row_id, copy)
)
select path, row_id, slot, usable, number from spare full join lacking using (path, turn)
"""
# A named path loses the rows that it has too many, unless its file is out of reach.
LEAVING = """
create table leftover as
select slot, case
    when path in (select path from named where row_id is null) and row_id is not null then 'stays'
    when path in (select path from named) or path in (from opened) then 'surplus'
    when exists (from unlisted where starts_with(paired.path, unlisted.path || '/')) then 'stays'
    when row_id is null and starts_with(path, $source || '/') then 'surplus'
    when $prune then 'pruned'
    else 'other' end as fate
from paired where number is null order by slot
"""


@dataclass(frozen=True)
class Settlement:
    # Rows that are up to date and no error.
    usable: int
    # Earlier failures that are tried again.
    retried: int
    others: int
    # The numbers of the parts that lose rows.
    shrinking: list[int]
    pruned: int


class Matching:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.database = duckdb.connect(
            scratch / "rows", config={"memory_limit": MEMORY_LIMIT, "threads": THREADS}
        )
        self.database.execute("set enable_progress_bar = false;" + TABLES)

    def add(self, table_name: str, rows: pa.Table) -> None:
        if len(rows):
            self.database.from_arrow(rows).insert_into(table_name)

    def seal(self) -> None:
        """All committed rows are in. Index them, to answer while the listing goes on."""
        self.paths = self._index("paths", "select (hash(path) >> 1)::bigint, 0 from committed")
        self.contents = self._index("contents", "select key, place from contents")

    def knows(self, paths: pa.ChunkedArray) -> np.ndarray:
        """By hash. A chance hit only delays a new row until the pairing."""
        relation = self.database.from_arrow(pa.table({"path": paths}))
        keys = relation.project("(hash(path) >> 1)::bigint as key").fetchnumpy()["key"]
        return self.paths.find(keys) >= 0

    def settle(self, prune: bool, source: str | None) -> Settlement:
        self.database.execute(PAIRING)
        self.database.execute(LEAVING, {"prune": prune, "source": source})
        going = "from leftover where fate in ('surplus', 'pruned')"
        shrinking = self.database.sql(f"select distinct slot // {SLOTS_PER_PART} {going}")
        return Settlement(
            self._count("committed where usable") - self._count("paired where usable"),
            self._count("paired where row_id is null and slot is not null and number is not null"),
            self._count("leftover where fate = 'other'"),
            [number for (number,) in shrinking.fetchall()],
            self._count("leftover where fate = 'pruned'"),
        )

    def unmatched(self) -> Iterator[pa.Table]:
        """The listed rows to process, each with the slot that it takes, if there is one."""
        query = "select packed, slot from paired join named on number = named.rowid order by slot"
        return map(pa.table, self.database.sql(query).to_arrow_reader(BATCH_ROWS))

    def leaving(self, part_number: int) -> np.ndarray:
        """The positions of the rows that this part loses."""
        first = part_number * SLOTS_PER_PART
        query = """select slot - $first as position from leftover
            where slot >= $first and slot < $stop and fate in ('surplus', 'pruned')"""
        found = self.database.execute(query, {"first": first, "stop": first + SLOTS_PER_PART})
        return np.asarray(found.fetchnumpy()["position"])

    def _count(self, rows: str) -> int:
        ((count,),) = self.database.sql(f"select count(*) from {rows}").fetchall()
        return int(count)

    def _index(self, name: str, query: str) -> "Index":
        files = [self.scratch / f"{name}.{part}" for part in ("keys", "values")]
        with files[0].open("wb") as keys, files[1].open("wb") as values:
            for batch in self.database.sql(f"{query} order by 1").to_arrow_reader(10 * BATCH_ROWS):
                for file, column in zip((keys, values), batch.columns, strict=True):
                    file.write(column.to_numpy().astype(np.int64).tobytes())
            # A last entry that no search can pass.
            keys.write(np.int64(2**63 - 1).tobytes())
            values.write(np.int64(-1).tobytes())
        return Index(*(np.memmap(file, np.int64, "r") for file in files))


@dataclass(frozen=True)
class Index:
    """Sorted keys on disk, each with a value."""

    keys: np.ndarray
    values: np.ndarray

    def find(self, keys: np.ndarray) -> np.ndarray:
        """-1 where a key is absent."""
        places = np.searchsorted(self.keys, keys)
        return np.where(self.keys[places] == keys, self.values[places], -1)
