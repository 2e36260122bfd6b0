"""Manifests as people save them and as warehouses export them."""

import bz2
import csv
import gzip
import io
import json
import pickle
import random
from urllib.parse import quote_plus

import boto3
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from listings import planned

from nullsift import NullsiftError, UsageError
from nullsift.detectors.errors import StorageError
from nullsift.jobs.inputs import pieces, text
from nullsift.jobs.inputs.fetching import fetch
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.inputs.tables import Shard
from nullsift.jobs.store.locations import locate

CLEAN = "path,label,id\na.jpg,real,007\nb é.jpg,fake,8\n"
TABLE = pa.table({"path": ["a.jpg", "b é.jpg"], "label": ["real", "fake"], "id": ["007", "8"]})


def stored(table, write=pq.write_table, **options):
    buffer = io.BytesIO()
    write(table, buffer, **options)
    return buffer.getvalue()


def json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def cells(source, base):
    return [
        {"path": row["path"].removeprefix(f"{base}/"), **row.get("carried", {})}
        for row in planned(source)
    ]


FORMS = {
    "list.csv.gz": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "list.CSV.bz2": bz2.compress(CLEAN.encode()),
    "list.tsv.zst": pa.compress(CLEAN.replace(",", "\t").encode(), "zstd", asbytes=True),
    "list.jsonl": b"\xef\xbb\xbf" + json_lines(TABLE.to_pylist()) + b"\n",
    "list.json.gz": gzip.compress(json_lines(TABLE.to_pylist())),
    "list.json": json.dumps(TABLE.to_pylist(), indent=1).encode(),
    "list.txt": CLEAN.replace(",", "\t").encode(),
    "list.parquet": stored(TABLE.set_column(1, "Label", TABLE["label"].dictionary_encode())),
    "list.orc": stored(TABLE, pyarrow.orc.write_table),
}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("path,label", '"Path",LABEL '),
        CLEAN.replace("b é", "\ufeffpath,label,id\nb é"),
        "\ufeff" + CLEAN,
        "Uploads, March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_manifests_as_people_save_them(saved, tmp_path):
    (tmp_path / "list.CSV").write_bytes(saved.encode())
    assert cells(tmp_path / "list.CSV", tmp_path) == TABLE.to_pylist()


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows_and_is_refused_when_cut_off(name, place):
    (locate(place) / name).write(FORMS[name])
    assert cells(f"{place}/{name}", place) == TABLE.to_pylist()
    (locate(place) / name).write(FORMS[name][:-12])
    with pytest.raises(UsageError, match="cut off"):
        planned(f"{place}/{name}")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("list.csv", b"file,label\na.jpg,real\n", "column named `path`"),
        ("list.csv", b"path,label\na,b.jpg,real\n", "line 2: more cells"),
        ("list.csv", b"path,Path\na,b\n", "more than one column"),
        ("list.csv", b'path,label\n"a.jpg,real\nb.jpg,real\n', "not a readable manifest"),
        ("list.csv", b"path,label\na.jpg,real\nb.j", "cut off: it ends in the middle of line 3"),
        ("list.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("list.txt", "a.jpg".encode("utf-16-le"), "not UTF-8"),
        ("list.jsonl", b'{"path": "a"}\n\n{"path": 1}\n', "line 3 is cut off, or not an object"),
    ],
)
def test_ambiguous_manifests_name_the_cause(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        planned(tmp_path / name)


def test_the_ways_to_write_a_path(tmp_path):
    written = {
        "a, b.jpg": f"{tmp_path}/a, b.jpg",
        "./x/../c.jpg": f"{tmp_path}/c.jpg",
        '"x\\d.jpg"': f"{tmp_path}/x/d.jpg",
        "../e.jpg": f"{tmp_path.parent}/e.jpg",
        "file:///data/f%20%231.jpg": "/data/f #1.jpg",
        "file:/data/g.jpg": "/data/g.jpg",
        "FILE://localhost/data/h.jpg": "/data/h.jpg",
        "s3a://bucket/i%20j.jpg": "s3://bucket/i%20j.jpg",
        "/data/0.tar/./1.jpg": "/data/0.tar/./1.jpg",
        "gs://bucket/k.jpg": "gs://bucket/k.jpg",
    }
    (tmp_path / "list.txt").write_text("\r\n\r\n".join(written))
    rows = planned(f"file://{tmp_path}/list.txt")
    assert [row["path"] for row in rows] == list(written.values())
    with pytest.raises(StorageError, match="not a path on a disk or in s3"):
        fetch(rows[-1])


def test_a_stated_version_stands_for_the_files_own(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"x")
    (tmp_path / "list.csv").write_text("path,ETag\na.jpg,1\na.jpg,2\na.jpg,\n")
    first, second, blank = planned(tmp_path / "list.csv")
    assert fetch(first).version == first["version"] != second["version"]
    assert blank["version"] is None


@pytest.mark.parametrize("name", ["list.csv", "list.jsonl", "list.parquet"])
def test_a_large_manifest_splits_between_its_rows(name, place, monkeypatch):
    monkeypatch.setattr(text, "WHOLE_FILE_BYTES", 100)
    for module in (text, pieces):
        monkeypatch.setattr(module, "SHARD_ROWS", 10)
    rng, buffer = random.Random(0), io.StringIO()
    notes = ['a "quote"', "two\nlines.jpg,x", "写真\r\n,", "2027-01-04"]
    rows = [{"path": f"{number}.jpg", "note": rng.choice(notes)} for number in range(125)]
    csv.writer(buffer).writerows([rows[0], *(row.values() for row in rows)])
    forms = {
        "list.csv": buffer.getvalue().encode(),
        "list.jsonl": json_lines(rows),
        "list.parquet": stored(pa.Table.from_pylist(rows), row_group_size=4),
    }
    (file := locate(place) / name).write(forms[name])
    (whole,) = plan(file).shards
    parts = pickle.loads(pickle.dumps(list(whole.list())))
    assert [isinstance(part, Shard) for part in parts[:3]] == [True] * 3
    assert cells(file.text, place) == rows
    file.write(forms[name] * 2)
    with pytest.raises(NullsiftError, match="changed while"):
        list(parts[1].list())


def test_a_folder_of_parts_is_one_manifest(place):
    export = locate(place) / "export"
    (export / "day=1/part-0.snappy.parquet").write(stored(TABLE.select(["path", "id"])[:1]))
    (export / "day=a%3Ab/20270104_0001_bucket").write(stored(TABLE.select([2, 1, 0])[1:]))
    for name in ("_SUCCESS", "day=1/.part-0.crc", "README.md"):
        (export / name).write(b"x")
    assert cells(export.text, place) == [
        {"path": "a.jpg", "id": "007", "day": "1", "label": None},
        {"path": "b é.jpg", "id": "8", "day": "a:b", "label": "fake"},
    ]
    (export / "part-1.parquet").write(b"")
    with pytest.raises(UsageError, match=r"part-1\.parquet is cut off"):
        planned(export.text)
    (export / "_temporary/0/part-1.parquet").write(b"PAR1")
    with pytest.raises(UsageError, match="still being written"):
        plan(export)


@pytest.mark.parametrize("media", ["1.tar", "1.jpg", "no extension"])
def test_a_folder_with_any_media_is_no_manifest(media, tmp_path):
    (tmp_path / "0.parquet").write_bytes(stored(TABLE))
    (tmp_path / media).write_bytes(b"content")
    assert set(tmp_path.iterdir()) == {tmp_path / row["path"] for row in planned(tmp_path)}


@pytest.mark.parametrize("form", ["CSV", "Parquet", "ORC"])
def test_an_inventory_gives_each_version_of_each_object(form, bucket):
    s3, name, key = boto3.client("s3"), bucket[5:], "in/a b+é%.jpg"
    s3.put_object(Bucket=name, Key="in/unversioned.jpg", Body=b"before")
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    s3.put_object(Bucket=name, Key="in/unversioned.jpg", Body=b"after")
    old, new = (s3.put_object(Bucket=name, Key=key, Body=b)["VersionId"] for b in (b"old", b"new"))
    marker = s3.delete_object(Bucket=name, Key=key)["VersionId"]
    rows = [
        (name, key, old, False, "1"),
        (name, key, new, False, "2"),
        (name, key, marker, True, None),
        (name, "in/unversioned.jpg", None, False, "3"),
        (name, "in/", "folder", False, "4"),
        (name, "out/part-0.parquet", "ours", False, "5"),
    ]
    columns = ["bucket", "key", "version_id", "is_delete_marker", "e_tag"]
    table = pa.table(list(map(list, zip(*rows, strict=True))), columns)
    lines = (
        f'"{name}","{quote_plus(k, "/")}","{v or ""}","{str(d).lower()}","{e or ""}"\n'
        for _, k, v, d, e in rows
    )
    data = {
        "CSV": ("0.csv.gz", gzip.compress("".join(lines).encode())),
        "Parquet": ("0.parquet", stored(table)),
        "ORC": ("0.orc", stored(table, pyarrow.orc.write_table)),
    }[form]
    index = {
        "sourceBucket": name,
        "destinationBucket": f"arn:aws:s3:::{name}",
        "fileFormat": form,
        "fileSchema": "Bucket, Key, VersionId, IsDeleteMarker, ETag",
        "files": [{"key": f"daily/data/{data[0]}"}],
    }
    locate(f"{bucket}/daily/data/{data[0]}").write(data[1])
    for place in ("daily/2027-01-04T01-00Z", "copied/alone"):
        locate(f"{bucket}/{place}/manifest.json").write(json.dumps(index).encode())
    for source in ("daily/2027-01-04T01-00Z", "copied/alone/manifest.json"):
        listed = planned(f"{bucket}/{source}", f"{bucket}/out")
        assert [fetch(row).content for row in listed] == [b"old", b"new", b"before"]
        assert list(listed[0]["carried"]) == columns[2:]
    with pytest.raises(UsageError, match="give one of them"):
        plan(locate(f"{bucket}/daily"))
