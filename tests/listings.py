"""Inputs listed in process, as plain rows."""

from nullsift.jobs.inputs.fetching import fetch
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.store.locations import locate


def planned(source, skip=None):
    """As workers list it: no file is asked about, and no tar shard is opened."""
    tables = plan(locate(source), skip and locate(skip)).tables()
    return [row for table in tables for row in table.to_pylist()]


def contents(source):
    rows = (row for table in list_input(locate(source)) for row in table.to_pylist())
    return {row["path"].removeprefix(f"{source}/"): fetch(row).content for row in rows}
