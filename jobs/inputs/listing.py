"""A whole input listed in this process, and the ids by which its rows are recognised later."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from nullsift.actors.listed import CARRIED, LISTED, TAR
from nullsift.detectors.errors import StorageError, UnreadableError
from nullsift.jobs.inputs.fetching import with_versions
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.inputs.tables import BATCH_ROWS, Row, as_table, hash_of
from nullsift.jobs.inputs.tars import member_rows
from nullsift.jobs.store.storage import Location


def list_input(source: Location, skip: Location | None = None) -> Iterator[pa.Table]:
    """Every row has its version if storage gave one, and tar shards give way to their members."""
    for listed in plan(source, skip).tables():
        yield from with_members(with_versions(listed))


def with_members(listed: pa.Table) -> Iterator[pa.Table]:
    """Each tar shard's row replaced by its members', which are then fetched by their offsets."""
    if TAR not in listed["role"].to_pylist():
        yield listed
        return
    rows: list[Row] = []
    origins: list[int] = []
    for index, row in enumerate(listed.select(LISTED.names).to_pylist()):
        rows += _members(row) if row["role"] == TAR else [row]
        origins += [index] * (len(rows) - len(origins))
        if len(rows) >= BATCH_ROWS or index == len(listed) - 1:
            table = as_table(rows)
            if CARRIED in listed.column_names:
                table = table.append_column(CARRIED, listed[CARRIED].take(origins))
            yield table
            rows, origins = [], []


def _members(shard: Row) -> Iterator[Row]:
    try:
        yield from member_rows(shard)
    except (StorageError, UnreadableError) as error:
        yield shard | {"error": str(error)}


def with_ids(listed: pa.Table, *extras: Iterable[object]) -> pa.Table:
    """Fold further values into each row's id, so that a change in them makes a new row."""
    ids = [hash_of(*parts) for parts in zip(listed["row_id"].to_pylist(), *extras, strict=True)]
    return listed.set_column(0, "row_id", pa.array(ids, pa.string()))


def covering_carried(listed: pa.Table) -> pa.Table:
    """For outputs that repeat the user's columns."""
    if CARRIED not in listed.column_names:
        return listed
    carried = listed[CARRIED]
    # As it reads after travelling to a worker, which drops the inner names of a map.
    types = str(pa.ipc.read_schema(listed.schema.serialize()).field(CARRIED).type)
    return with_ids(listed, [types] * len(listed), *(c.to_pylist() for c in carried.flatten()))


def with_variants(listed: pa.Table, variants: Iterable[int]) -> Iterator[pa.Table]:
    """A copy of the rows for each variant. See `Recipe.alterations`."""
    for variant in variants:
        column = pa.repeat(pa.scalar(variant, pa.int16()), len(listed))
        copy = listed.set_column(LISTED.get_field_index("variant"), "variant", column)
        yield with_ids(copy, [variant] * len(listed))
