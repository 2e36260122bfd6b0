"""The match against committed parts, and claiming an output. No Ray."""

import json
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nullsift import NullsiftError, UsageError
from nullsift.jobs.engine import inventory, shards
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.settings import CALIBRATION_PRESETS, load_settings
from nullsift.jobs.store import output
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import PartWriter, list_parts, read_parts, write_table


def test_unknown_settings_are_refused(tmp_path):
    (tmp_path / "settings.toml").write_text('statistic = ["rigid"]')
    with pytest.raises(UsageError, match="statistic: unknown key"):
        load_settings(CALIBRATION_PRESETS, None, tmp_path / "settings.toml")


@pytest.mark.parametrize("seed", range(5))
def test_any_committed_state_converges_to_one_row_per_input(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "ROWS_PER_BUCKET", 40)
    rng, folder = np.random.default_rng(seed), locate(tmp_path)
    ids = np.array([rng.bytes(16).hex() for _ in range(150)] + [None], object)

    def draw(pool, count):
        return pa.table({"row_id": pa.array(rng.choice(pool, count), pa.string())})

    for number in range(4):
        write_table(folder / f"part-{number}.parquet", draw(ids, 50))
    listing = [draw(ids[:120], 100), draw(ids[:120], 100)]
    with inventory.freeze(listing, "test") as frozen:
        difference = frozen.compare(folder)
        difference.drop_stale()
        write_table(
            folder / "part-new.parquet", pa.concat_tables(frozen.tables(difference.pending))
        )
        assert not frozen.compare(folder).pending.any()
    assert pq.read_table(tmp_path).sort_by("row_id") == pa.concat_tables(listing).sort_by("row_id")


def test_copies_are_dealt_side_by_side_and_no_row_is_lost(place, monkeypatch):
    monkeypatch.setattr(shards, "ROWS_PER_SORT", 40)
    for number in range(60):
        (locate(place) / f"{number}.jpg").write(b"x" * (1 + number % 20))
    (table,) = list_input(locate(place))
    dealt = pa.concat_tables(shards.by_likeness([table.slice(0, 25), table.slice(25)], 60))
    assert dealt.sort_by("path") == table.sort_by("path")
    assert np.count_nonzero(np.diff(dealt["size"])) == 19


def test_dealing_a_huge_archive_stays_within_the_limit_on_open_files():
    table = pa.table({"likeness": np.arange(5000), "variant": np.zeros(5000)})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        dealt = pa.concat_tables(shards.by_likeness([table], 300_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert dealt.sort_by("likeness") == table


def test_frequent_commits_make_one_part(place):
    writer = PartWriter(locate(place), before_commit=lambda: None)
    for number in range(5):
        writer.add(pa.table({"row_id": [str(number)]}))
        writer.commit()
    assert len(list_parts(locate(place))) == 1
    assert len(next(read_parts(locate(place)))) == 5


def test_an_output_has_one_writer_and_one_set_of_settings(place):
    out = locate(place)
    with output.claim(out, "score", {"alpha": 0.01}), pytest.raises(UsageError, match="in use"):
        output.Lease(out)
    with pytest.raises(UsageError, match=r"alpha was 0\.01, now 0\.05"):
        output.claim(out, "score", {"alpha": 0.05}).__enter__()


def test_a_lease_of_another_host_is_free_once_it_stands_still(place, monkeypatch):
    monkeypatch.setattr(output, "EXPIRY_SECONDS", 1)
    foreign = json.dumps({"holder": {"host": "elsewhere", "pid": 1}}).encode()
    (locate(place) / output.LEASE_FILE).write(foreign)
    lease = output.Lease(locate(place))
    lease.check()
    (locate(place) / output.LEASE_FILE).write(foreign)
    with pytest.raises(NullsiftError, match="taken over"):
        lease.check()
    lease.release()
