"""Listing, manifests and the match against committed parts. No Ray."""

import json
import os
import resource
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clip, encoded, examined, panning, upload

from nullsift import NullsiftError, UsageError
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.jobs.engine import inventory, shards
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.settings import CALIBRATION_PRESETS, load_settings
from nullsift.jobs.store import output
from nullsift.jobs.store.locations import fetch, locate
from nullsift.jobs.store.parts import PartWriter, list_parts, read_parts, write_table

NAMES = ["a b.jpg", "#1.jpg", "100%25.png", "写真.png", "_first", ".hidden.jpg", "deep/er/x+y?.JPG"]
CLEAN = "path,label,id\na.jpg,real,007\nb é.jpg,fake,8\n"


def listed(source):
    return [row for table in list_input(locate(source)) for row in table.to_pylist()]


def contents(source):
    return {
        row["path"].removeprefix(f"{source}/"): fetch(row["location"], row["offset"], row["size"])
        for row in listed(source)
    }


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path_factory):
    if request.param == "s3":
        return f"{request.getfixturevalue('bucket')}/some prefix"
    return str(tmp_path_factory.mktemp("place"))


def test_every_name_is_listed_and_fetched(place):
    for name in NAMES:
        (locate(place) / name).write(name.encode())
    assert contents(place) == {name: name.encode() for name in NAMES}


def test_odd_directory_entries(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.jpg")).write_bytes(b"content")
    (tmp_path / "circle").symlink_to(tmp_path)
    assert contents(tmp_path) == {"caf\\xe9.jpg": b"content"}
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NullsiftError, match="not a regular file"):
        contents(tmp_path)


def test_tar_shards_give_their_samples(tmp_path, place):
    (tmp_path / "shards").mkdir()
    with tarfile.open(tmp_path / "shards" / "0.tar", "w") as shard:
        for name in ("1.jpg", "1.json", "1.txt", "2.mp4"):
            (tmp_path / name).write_text(name * 3)
            shard.add(tmp_path / name, name)
    assert contents(upload(tmp_path / "shards", place)) == {
        "0.tar/1.jpg": b"1.jpg" * 3,
        "0.tar/2.mp4": b"2.mp4" * 3,
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("path,label", '"Path",LABEL '),
        "\ufeff" + CLEAN,
        "Uploads, March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_manifests_as_people_save_them(text, tmp_path):
    (tmp_path / "list.CSV").write_bytes(text.encode())
    assert [(row["path"], row["carried"]) for row in listed(tmp_path / "list.CSV")] == [
        (f"{tmp_path}/a.jpg", {"label": "real", "id": "007"}),
        (f"{tmp_path}/b é.jpg", {"label": "fake", "id": "8"}),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"file,label\na.jpg,real\n", "column named `path`"),
        (b"path,label\na,b.jpg,real\n", "line 2: more cells"),
        (b"path,Path\na,b\n", "more than one column"),
        (b'path,label\n"a.jpg,real\nb.jpg,real\n', "not a readable manifest"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_manifests_name_the_cause(data, message, tmp_path):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        listed(tmp_path / "list.csv")


def test_labels_come_from_folders_or_a_column(tmp_path):
    for name in ("Real/coco/1.jpg", "fake/2.jpg", "README.md"):
        (locate(tmp_path / "set") / name).write(b"")
    (tmp_path / "list.csv").write_text("path,label\nx,Real\ny,sdxl\n")
    (table,) = list_labelled(locate(tmp_path / "set"), locate("/nowhere"))
    assert {(row["fake"], row["source"]) for row in table["carried"].to_pylist()} == {
        (False, "coco"),
        (True, "set"),
    }
    with pytest.raises(UsageError, match="the label 'sdxl'"):
        list(list_labelled(locate(tmp_path / "list.csv"), locate("/nowhere")))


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


def damaged(data, rng):
    changed = np.frombuffer(data, np.uint8).copy()
    reach = min(len(data), rng.choice([200, len(data)]))
    changed[rng.integers(0, reach, 4)] = rng.integers(0, 256, 4)
    return changed[: rng.choice([len(data), rng.integers(len(data))])].tobytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fuzzed_media_give_rows():
    rng, picture, frames = np.random.default_rng(0), synthetic_picture(0, 96, 80), panning(0, 16)
    samples = [
        encoded(picture, format)
        for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
    ]
    samples += [
        clip(frames),
        clip(frames, format="matroska"),
        encoded(frames[0], "GIF", save_all=True, append_images=frames),
    ]
    for sample in samples:
        for _ in range(25):
            row = examined(damaged(sample, rng))
            assert row["status"] == "scored" or len(row["reason"]) > 8


@pytest.mark.parametrize("name", ["list.csv", "list.parquet"])
def test_fuzzed_manifests_give_rows_or_a_usage_error(name, tmp_path):
    rng, manifest = np.random.default_rng(1), tmp_path / name
    pq.write_table(pa.table({"path": ["a.jpg", "b.jpg"], "id": [1, 2]}), manifest)
    original = (
        (CLEAN + "c.jpg,real,9\n" * 40).encode() if name.endswith("csv") else manifest.read_bytes()
    )
    refused = 0
    for _ in range(300):
        manifest.write_bytes(damaged(original, rng))
        try:
            assert all(row["row_id"] for row in listed(manifest))
        except UsageError:
            refused += 1
    assert 0 < refused < 300
