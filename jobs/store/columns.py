"""Making tables with different columns read as one."""

from collections.abc import Iterable, Sequence
from functools import reduce

import pyarrow as pa

from nullsift.detectors.errors import UsageError


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    schema = reduce(widened, (table.schema for table in tables))
    return pa.concat_tables(conformed(table, schema) for table in tables)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that the table lacks is null."""
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type)
        if field.name in present
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, names=schema.names)


def widened(one: Iterable[pa.Field], other: Iterable[pa.Field]) -> pa.Schema:
    """The columns of both, each in a type that loses no value."""
    types = {field.name: field.type for field in one}
    for field in other:
        types[field.name] = _common_type(field.name, types.get(field.name, field.type), field.type)
    return pa.schema(types)


def _common_type(name: str, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    both = one, other
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if all(map(pa.types.is_struct, both)):
        return pa.struct(widened(one, other))
    if all(pa.types.is_list(each) or pa.types.is_large_list(each) for each in both):
        return pa.list_(_common_type(name, one.value_type, other.value_type))
    if all(map(pa.types.is_signed_integer, both)) or all(map(pa.types.is_floating, both)):
        return max(both, key=lambda each: each.bit_width)
    if any(pa.types.is_nested(each) or "binary" in str(each) for each in both):
        raise UsageError(
            f"the column {name!r} holds {other} here and {one} in the results so far: rename it, "
            "or give another --out"
        )
    return pa.string()
