"""What S3 is asked, and what becomes of its refusals."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import boto3
import pytest
from botocore.exceptions import ClientError, ResponseStreamingError
from botocore.response import StreamingBody
from helpers import ROOT, results, run_cli, upload, write_pictures
from listings import planned
from test_inputs import SAMPLES, shard_of

from benchmarks import servers
from nullsift.detectors.errors import MissingError, StorageError
from nullsift.jobs.inputs.fetching import fetch
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.inputs.tars import members
from nullsift.jobs.store import s3_client
from nullsift.jobs.store.locations import locate


@contextmanager
def before_calls(operation, handler):
    events = s3_client.client().meta.events
    events.register(f"before-parameter-build.s3.{operation}", handler)
    try:
        yield
    finally:
        events.unregister(f"before-parameter-build.s3.{operation}", handler)


@contextmanager
def counted():
    calls = []
    with before_calls(
        "*", lambda model, params, **_: calls.append((model.name, params.get("Key")))
    ):
        yield calls


def refusing(code):
    def refuse(model, **_):
        raise ClientError({"Error": {"Code": code, "Message": "No"}}, model.name)

    return refuse


@pytest.fixture
def new_client():
    s3_client.build_client.cache_clear()
    yield
    s3_client.build_client.cache_clear()


def test_a_manifests_row_takes_one_request_in_all(bucket, tmp_path):
    locate(f"{bucket}/a.jpg").write(b"content")
    (tmp_path / "list.csv").write_text(f"path\n{bucket}/a.jpg\n")
    with counted() as calls:
        assert fetch(planned(tmp_path / "list.csv")[0]).content == b"content"
    assert calls == [("GetObject", "a.jpg")]


def test_a_tar_shard_is_listed_unopened_and_read_with_one_request(bucket):
    locate(f"{bucket}/in/0.tar").write(shard_of({f"{n}.jpg": bytes(99_000) for n in range(30)}))
    with counted() as calls:
        assert len(list(members(planned(f"{bucket}/in")[0]))) == 30
    assert [call for call in calls if call[1] == "in/0.tar"] == [("GetObject", "in/0.tar")]


def test_a_broken_download_goes_on_where_it_stopped(bucket, monkeypatch):
    locate(f"{bucket}/file").write(data := bytes(range(256)) * 40)
    read, attempts = StreamingBody.read, []

    def breaking(self, count):
        attempts.append(piece := read(self, 1000))
        if len(attempts) % 3 == 0:
            raise ResponseStreamingError(error="reset")
        return piece

    monkeypatch.setattr(StreamingBody, "read", breaking)
    assert locate(f"{bucket}/file").stream().read() == data


def test_an_archived_tar_shard_is_one_error_row(bucket):
    locate(f"{bucket}/0.tar").write(shard_of(SAMPLES))
    with before_calls("GetObject", refusing("InvalidObjectState")):
        (table,) = list_input(locate(bucket))
    assert table["error"].to_pylist() == [f"archived in S3 (restore it first): {bucket}/0.tar"]


def test_a_denial_means_absence_only_where_a_listing_says_so(bucket):
    locate(f"{bucket}/uploads/a.jpg").write(b"x")
    with before_calls("HeadObject", refusing("403")):
        assert len(planned(f"{bucket}/uploads")) == 1
        with pytest.raises(MissingError):
            locate(f"{bucket}/uploads/b.jpg").stat()
        with pytest.raises(StorageError, match="S3 403"):
            planned(f"{bucket}/uploads/a.jpg")
        with (
            before_calls("ListObjectsV2", refusing("AccessDenied")),
            pytest.raises(StorageError, match="S3 403"),
        ):
            locate(f"{bucket}/uploads/b.jpg").stat()


def test_threads_share_one_client_which_waits_for_credentials(bucket, new_client, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(boto3.Session, "get_credentials", lambda _: None)
        with pytest.raises(StorageError, match="Unable to locate credentials"):
            locate(f"{bucket}/a").write(b"x")
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: s3_client.client(), range(8)))) == 1
    assert locate(f"{bucket}/a").create(b"x")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("weed"), reason="moto enforces no policy")
def test_scoring_under_the_documented_policy(toy_calibration, new_client, tmp_path, monkeypatch):
    page = (ROOT / "docs/inputs.md").read_text()
    policy = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    # SeaweedFS takes it as the bucket's policy, which is then all that the new user may do.
    policy["Statement"] = [each | {"Principal": "*"} for each in policy["Statement"]]
    config = json.loads(servers.S3_IDENTITY)
    keys = [{"accessKey": "least", "secretKey": "testtest"}]
    config["identities"].append({"name": "least", "credentials": keys})
    monkeypatch.setattr(servers, "S3_IDENTITY", json.dumps(config))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{(port := servers.free_port())}")
    with servers.s3_server(tmp_path, port):
        boto3.client("s3").create_bucket(Bucket="archive")
        boto3.client("s3").put_bucket_policy(Bucket="archive", Policy=json.dumps(policy))
        upload(write_pictures(tmp_path / "photos", range(3)), "s3://archive/uploads")
        locate("s3://archive/private/a").write(b"x")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "least")
        s3_client.build_client.cache_clear()
        for denied in (locate("s3://archive/private/a").read, locate("s3://archive").children):
            with pytest.raises(StorageError, match="AccessDenied"):
                denied()
        out = "s3://archive/results"
        run_cli("score", "s3://archive/uploads", "--out", out, "--calibration", toy_calibration)
        assert [row["status"] for row in results(out)] == ["scored"] * 3
