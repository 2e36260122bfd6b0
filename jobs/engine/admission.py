"""The tasks that fill the ledger: first with what is committed, then with what the input names."""

import pickle
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nullsift.actors.listed import FILE, TAR
from nullsift.detectors.identity import content_keys
from nullsift.jobs.engine.job import TALLIED, Tally, tally_of
from nullsift.jobs.engine.ledger import Entry, Ledger
from nullsift.jobs.engine.worker import Worker
from nullsift.jobs.inputs.fetching import with_versions
from nullsift.jobs.inputs.listing import covering_carried, with_members
from nullsift.jobs.inputs.tables import BATCH_ROWS, Shard, hash_of
from nullsift.jobs.store.columns import conformed
from nullsift.jobs.store.parts import read_part
from nullsift.jobs.store.results import OWN_COLUMNS
from nullsift.jobs.store.storage import Location

TAR_ENDING = re.compile(r"\.tar(?=/|$)", re.IGNORECASE)
# A streamed shard is one task and one part. A larger one is worth sharing among the workers.
MAX_STREAMED_BYTES = 8 * 2**30


def load_part(worker: Worker, number: int, part: Location) -> Tally:
    rows = read_part(part, [*OWN_COLUMNS.names, *TALLIED])
    paths = rows["path"].filter(pc.match_substring(rows["path"], ".tar", ignore_case=True))
    tars = {path[: end.end()] for path in paths.to_pylist() for end in TAR_ENDING.finditer(path)}
    usable = pc.not_equal(rows["status"], "error")
    worker.ledger.load_rows(
        number, conformed(rows, OWN_COLUMNS).append_column("usable", usable), tars
    )
    return tally_of(rows)


def load_measurements(worker: Worker, name: str) -> None:
    if (stored := worker.measurements.read(name, ["sha256"])) is not None:
        worker.ledger.load_contents(name, content_keys(stored["sha256"].to_pylist()))


def list_shard(worker: Worker, number: int, shard: Shard | pa.Table) -> float:
    """A table stands for a shard that is listed already, with its ids. Returns the seconds."""
    started = time.perf_counter()
    for place, entry in enumerate(_entries(worker, shard)):
        worker.ledger.enter(number, place, entry)
    return time.perf_counter() - started


def identified(listed: pa.Table) -> pa.ChunkedArray:
    """The ids that these rows get in the results, where their files' versions are known."""
    is_known = pc.and_(listed["version"].is_valid(), listed["error"].is_null())
    return pc.if_else(is_known, covering_carried(listed)["row_id"], None)


@dataclass(frozen=True)
class TarMembers(Shard):
    """Lists a tar shard's members with their offsets, so that each is fetched like any file."""

    shard: pa.Table

    def __repr__(self) -> str:
        return str(self.shard["path"][0])

    def list(self) -> Iterator[pa.Table]:
        members = pa.concat_tables(with_members(self.shard))
        if size := self.shard["size"][0].as_py():  # The member in which a shard is cut off.
            is_cut = pc.greater(pc.add(members["offset"], members["size"]), size)
            members = members.filter(pc.invert(is_cut.fill_null(False)))
        members = members.append_column("tar_id", tar_ids(self.shard, len(members)))
        for start in range(0, len(members), BATCH_ROWS):
            yield members.slice(start, BATCH_ROWS)


def tar_ids(shard: pa.Table, members: int) -> pa.Array:
    """With the count, a later run can tell that it has them all without opening the shard."""
    shard_id = identified(shard)[0].as_py()
    return pa.repeat(pa.scalar(shard_id and f"{shard_id}:{members}", pa.string()), members)


def _entries(worker: Worker, shard: Shard | pa.Table) -> Iterator[Entry]:
    if isinstance(shard, pa.Table):
        yield _file_entry(worker.ledger, shard, has_ids=True)
        return
    for found in shard.list():
        if isinstance(found, Shard):
            yield Entry(hash_of(found), shards=[found])
            continue
        is_tar = pc.and_(pc.equal(found["role"], TAR), found["error"].is_null())
        if len(tars := found.filter(is_tar)):
            yield _tar_entry(worker, with_versions(tars))
        if len(files := found.filter(pc.invert(is_tar))):
            yield _file_entry(worker.ledger, files, has_ids=False)


def _file_entry(ledger: Ledger, listed: pa.Table, has_ids: bool) -> Entry:
    """A new path is scored at once. A known one waits, since it may have more rows to come."""
    if "tar_id" not in listed.column_names:
        listed = listed.append_column("tar_id", pa.nulls(len(listed), pa.string()))
    is_known = ledger.knows(listed["path"])
    entry = Entry(hash_of(listed["path"].to_pylist()), schema=listed.schema)
    entry.unlisted = listed["path"].filter(pc.not_equal(listed["role"], FILE)).to_pylist()
    # Without `has_ids`, a row gets its id once the fetch has told the version.
    waiting = listed if has_ids else listed.set_column(0, "row_id", pa.nulls(len(listed), "string"))
    entry.new = waiting.filter(~is_known)
    if is_known.any():
        known = listed.filter(is_known)
        ids = known["row_id"] if has_ids else identified(_with_versions(known))
        packed = pa.array(map(pickle.dumps, waiting.filter(is_known).to_pylist()), pa.binary())
        entry.known = pa.table({"path": known["path"], "row_id": ids, "packed": packed})
    return entry


def _with_versions(listed: pa.Table) -> pa.Table:
    return with_versions(listed.drop_columns("tar_id"))


def _tar_entry(worker: Worker, shards: pa.Table) -> Entry:
    paths = shards["path"].to_pylist()
    entry = Entry(hash_of(paths))
    states = worker.ledger.tar_states(paths, identified(shards).to_pylist())
    for number, (has_rows, whole_id) in enumerate(states):
        shard = shards.take(np.array([number]))
        # On a disk, headers cost little. In S3 they cost a transfer of the whole shard.
        is_streamed = paths[number].startswith("s3://") and worker.job.lease is not None
        if whole_id:
            entry.whole_tars.append(whole_id)
        elif is_streamed and not has_rows and (shard["size"][0].as_py() or 0) <= MAX_STREAMED_BYTES:
            entry.tars.append(shard)
        else:
            entry.shards.append(TarMembers(shard))
            entry.opened.append(paths[number])
    return entry
