"""Results that the first release wrote, from uploads in S3."""

import json
import shutil

import boto3
import pytest
from engines import decodes, read_rows  # noqa: F401
from helpers import ROOT, by_name, upload

import nullsift
from nullsift import UsageError
from nullsift.jobs.ranking import outputs
from nullsift.jobs.ranking.calibrations import EARLIER_FOLDER, is_built_in
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.results import Results

FIXTURE = ROOT / "tests" / "format_1" / "results"
SETTINGS = {"calibration": FIXTURE / "calibration", "alpha": 0.02}


@pytest.fixture
def scores(tmp_path):
    return shutil.copytree(FIXTURE / "scores", tmp_path / "scores")


def test_they_open_whole(scores, tmp_path):
    results = Results.open(locate(scores))
    assert [row for part in results.rows() for row in part.to_pylist()] == read_rows(scores)
    assert list(results.user_columns) == ["vendor", "site", "input_status"]
    with pytest.raises(UsageError, match=r"release 0\.1"):
        nullsift.rescore(scores, tmp_path / "again")


def test_they_continue_and_only_failed_files_are_read(scores, s3_server, tmp_path, decodes):  # noqa: F811
    boto3.client("s3").create_bucket(Bucket="first-release")
    uploads = upload(FIXTURE / "uploads", "s3://first-release/uploads")
    (locate(uploads) / "late.png").write((FIXTURE / "uploads" / "0.png").read_bytes())
    before = by_name(read_rows(scores))

    summary = nullsift.score(f"{uploads}/list.csv", scores, **SETTINGS)
    assert (summary.files, summary.scored, decodes["files"]) == (6, 5, 1)
    nullsift.score(f"{uploads}/list.csv", tmp_path / "fresh", **SETTINGS)
    migrated, fresh = read_rows(scores), read_rows(tmp_path / "fresh")
    for column in ("p_value", "flagged", "segment", "row_id", "input_status"):
        assert by_name(migrated, column) == by_name(fresh, column)
    assert by_name(migrated)["3.png"] > before["3.png"]  # It had been ranked among all references.
    assert json.loads((scores / "_run.json").read_text())["format"] == 2


def test_those_of_its_built_in_calibration_continue_with_that(scores, monkeypatch):
    (earlier,) = locate(EARLIER_FOLDER).scan()
    run = json.loads((scores / "_run.json").read_text())
    run["calibration"] |= {"id": earlier.name, "built_in": True}
    (scores / "_run.json").write_text(json.dumps(run))
    monkeypatch.setattr(outputs, "built_in_id", lambda: "a later one")
    calibration = outputs.calibration_for(locate(scores), None)
    assert (calibration.id, is_built_in(calibration)) == (earlier.name, True)
