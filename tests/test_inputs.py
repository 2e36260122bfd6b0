"""Listing, manifests and the match against committed parts. No Ray."""

import os
import tarfile

import pytest
from helpers import upload

from nullsift import NullsiftError, UsageError
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import fetch, locate

NAMES = ["a b.jpg", "#1.jpg", "100%25.png", "写真.png", "_first", ".hidden.jpg", "deep/er/x+y?.JPG"]
CLEAN = "path,label,id\na.jpg,real,007\nb é.jpg,fake,8\n"


def listed(source):
    return [row for table in list_input(locate(source)) for row in table.to_pylist()]


def contents(source):
    return {
        row["path"].removeprefix(f"{source}/"): fetch(row["location"], row["offset"], row["size"])
        for row in listed(source)
    }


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
