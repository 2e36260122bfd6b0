"""Listing and fetching from folders, prefixes and tar shards. No Ray."""

import io
import os
import pickle
import random
import tarfile
from bisect import bisect_right
from pathlib import Path

import pytest
from listings import contents, planned

from nullsift import UsageError
from nullsift.detectors.errors import MissingError, StorageError, UnreadableError
from nullsift.jobs.inputs import fetching, folders, prefixes, tars
from nullsift.jobs.inputs.fetching import fetch, fetch_paths, with_versions
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.inputs.tables import Input, Shard, row_id_of
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.s3 import Page, S3Location

NAMES = [
    "a b.jpg",
    "#1.jpg",
    "100%25.png",
    "写真.png",
    "_first",
    '<&">',
    ".hidden.jpg",
    "deep/er/x+y?.JPG",
]
SAMPLES = {"1.jpg": b"one" * 300, "1.json": b"{}", "./2.mp4": b"two" * 900, "3.png": b"3" * 512}
LAYOUTS = {
    "random": lambda n, rng: f"{rng.getrandbits(64):016x}.jpg",
    "sequential": lambda n, rng: f"img_{n:09}.jpg",
    "unpadded": lambda n, rng: f"{n}.jpg",
    "a folder each": lambda n, rng: f"{rng.getrandbits(64):016X}/original.jpg",
    "skewed": lambda n, rng: f"{'abc'[n] if n < 3 else 'long/way/down'}/{n:06}",
    "awkward": lambda n, rng: (
        "".join(rng.choices(["a", "a/", "-", " ", ".", "é", "写"], k=8)) + "z"
    ),
}
ORDERS = {"bytes": str, "folders": lambda key: key.split("/")}


def shard_of(samples):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as shard:
        for name, data in samples.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            shard.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def test_every_name_is_listed_and_fetched(place):
    for name in NAMES:
        (locate(place) / name).write(name.encode())
    assert contents(place) == {name: name.encode() for name in NAMES}


def test_a_fetch_and_a_listing_agree_on_the_version(place, tmp_path):
    (locate(place) / "a.jpg").write(b"first")
    (tmp_path / "list.txt").write_text(f"{place}/a.jpg\n{place}/absent.jpg\n")
    (table,) = plan(locate(tmp_path / "list.txt")).tables()
    (found,), named = planned(place), table.to_pylist()[0]
    fetched = fetch(named)
    assert (named["version"], fetched.version) == (None, found["version"])
    assert row_id_of(named, fetched.size, fetched.version) == found["row_id"]
    asked, absent = with_versions(table).to_pylist()
    assert (asked, absent["version"]) == (found, None)
    (locate(place) / "a.jpg").write(b"changed")
    assert fetch(found).version == planned(place)[0]["version"] != found["version"]


def test_a_large_file_is_opened_and_not_fetched(place, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "MAX_PREFETCH_BYTES", 4)
    (locate(place) / "a.mp4").write(b"0123456789")
    (tmp_path / "list.txt").write_text(f"{place}/a.mp4")
    for (row,) in planned(place), planned(tmp_path / "list.txt"):
        assert (fetch(row).size, fetch(row).content().read()) == (10, b"0123456789")


def test_the_output_is_not_listed(place):
    for name in ("a.jpg", "out/part-0.parquet", "outer/b.jpg"):
        (locate(place) / name).write(b"x")
    paths = {row["path"] for row in planned(place, f"{place}/out")}
    assert paths == {f"{place}/a.jpg", f"{place}/outer/b.jpg"}


def test_each_bad_entry_is_one_row(tmp_path, monkeypatch):
    (tmp_path / os.fsdecode(b"caf\xe9.jpg")).write_bytes(b"content")
    for name, target in {"circle": tmp_path, "loop": "loop", "unmounted": "absent"}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "lost+found").mkdir()
    scandir = os.scandir

    def locked(path):  # Modes don't stop root.
        if path.endswith("lost+found"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    rows = {Path(row["path"]).name: row for row in planned(tmp_path)}
    assert fetch(rows.pop("caf\\xe9.jpg")).content == b"content"
    causes = {
        "loop": "Too many levels",
        "unmounted": "not found",
        "pipe": "not a regular file",
        "lost+found": "Permission denied",
    }
    assert {name: row["role"] for name, row in rows.items()} == dict.fromkeys(causes, "unlisted")
    for name, cause in causes.items():
        with pytest.raises(StorageError, match=cause):
            fetch(rows[name])
    with pytest.raises(UsageError, match="Permission denied"):
        plan(locate(tmp_path / "lost+found"))


def test_a_folder_splits_as_it_is_explored(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "BATCH_ROWS", 7)
    names = [f"flat/{n}" for n in range(40)] + [f"{n % 5}/{n % 3}/{n}" for n in range(60)]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (root,) = plan(locate(tmp_path)).shards
    assert sum(isinstance(each, Shard) for each in pickle.loads(pickle.dumps(root)).list()) > 1
    assert sorted(row["path"] for row in planned(tmp_path)) == sorted(
        f"{tmp_path}/{name}" for name in names
    )


class Store:
    """Answers listings from memory, 50 keys a page, and notes the longest chain of pages."""

    def __init__(self, keys, order):
        self.keys, self.order, self.sent, self.chain = sorted(keys, key=order), order, 0, {}

    def page(self, StartAfter="", ContinuationToken="", MaxKeys=50):  # noqa: N803
        start = bisect_right(self.keys, self.order(ContinuationToken or StartAfter), key=self.order)
        keys = self.keys[start : start + MaxKeys]
        token = keys[-1] if start + MaxKeys < len(self.keys) else None
        self.sent += len(keys)
        if token and MaxKeys > 1:
            self.chain[token] = 1 + self.chain.get(ContinuationToken, 0)
        return Page([(key, 1, "etag") for key in keys], token)


def keys_listed(store, monkeypatch):
    monkeypatch.setattr(S3Location, "page", lambda _, **options: store.page(**options))
    tables = Input(None, [prefixes.PrefixShard(S3Location("s3://b/p"), None)]).tables()
    return sorted(path[7:] for table in tables for path in table["path"].to_pylist())


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_prefix_splits_and_gives_each_key_once(layout, order, monkeypatch):
    monkeypatch.setattr(prefixes, "SHARD_ROWS", 1500)
    rng = random.Random(0)
    keys = {f"p/{LAYOUTS[layout](number, rng)}" for number in range(5000)}
    store = Store(keys, ORDERS[order])
    assert keys_listed(store, monkeypatch) == sorted(keys)
    assert max(store.chain.values()) < len(keys) / 50 / 2
    assert store.sent < 2 * len(keys)


def test_a_range_ends_where_its_last_key_was_before_it_was_deleted(monkeypatch):
    store = Store([f"p/{number:03}" for number in range(200) if number != 70], str)
    monkeypatch.setattr(S3Location, "page", lambda _, **options: store.page(**options))
    shard = prefixes.PrefixShard(S3Location("s3://b/p"), None, prefixes.Keys("p/009", "p/070"))
    (table,) = shard.list()
    assert table["path"].to_pylist() == [f"s3://b/p/{number:03}" for number in range(10, 70)]


def test_a_real_server_gives_each_key_once(bucket, monkeypatch):
    rng, page = random.Random(1), S3Location.page
    keys = {f"{bucket}/p/{folder}/{rng.getrandbits(12):x}" for folder in "aaab" for _ in range(20)}
    keys |= {f"{bucket}/p/{name}" for name in ("a-b/1", "a b", "a.jpg", "a0", "b+/%41")}
    for key in keys:
        locate(key).write(b"x")
    monkeypatch.setattr(S3Location, "page", lambda self, **own: page(self, **{"MaxKeys": 4} | own))
    assert sorted(row["path"] for row in planned(f"{bucket}/p")) == sorted(keys)


def test_tar_shards_give_their_samples(place, monkeypatch):
    monkeypatch.setattr(tars, "MAX_PREFETCH_BYTES", 1000)
    (locate(place) / "0.tar").write(shard_of(SAMPLES))
    wanted = {f"0.tar/{name}": data for name, data in SAMPLES.items() if name != "1.json"}
    assert contents(place) == wanted
    (shard,) = planned(place)
    first, large, last = (content for _, content in tars.members(shard))
    assert [first, large().read(), last] == list(wanted.values())
    found = dict(fetch_paths([f"{place}/0.tar/3.png", f"{place}/0.tar/4.png"]))
    assert found[f"{place}/0.tar/3.png"] == SAMPLES["3.png"]
    assert isinstance(found[f"{place}/0.tar/4.png"], MissingError)


@pytest.mark.parametrize(
    ("length", "samples"), [(0, 0), (100, 0), (700, 0), (1536, 1), (1600, 1), (4000, 1), (7168, 3)]
)
def test_a_cut_off_tar_shard_gives_what_it_has_and_an_error(length, samples, place):
    (locate(place) / "0.tar").write(shard_of(SAMPLES)[:length])
    given = []
    with pytest.raises(UnreadableError, match="truncated or damaged"):
        given.extend(content for _, content in tars.members(planned(place)[0]))
    assert given == [SAMPLES[name] for name in ("1.jpg", "./2.mp4", "3.png")][:samples]
    (table,) = list_input(locate(place))
    assert [row["path"] for row in table.to_pylist() if row["error"]] == [f"{place}/0.tar"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "not found"), ("list.xlsx", "save it as"), ("all.zip", "unpack it")],
)
def test_a_wrong_input_is_refused(name, message, tmp_path):
    for present in ("list.xlsx", "all.zip"):
        (tmp_path / present).write_bytes(b"PK")
    with pytest.raises(UsageError, match=message):
        plan(locate(tmp_path / name))
