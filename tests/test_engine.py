"""What a rerun keeps, finds again, and tries again. No Ray."""

import io
import json
import os
import shutil
import tarfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engines import decodes, picture, read_rows, write_calibration, write_manifest  # noqa: F401
from helpers import by_name, clip, panning
from PIL import Image

import nullsift
from nullsift import NullsiftError, UsageError
from nullsift.actors import decoder, identity
from nullsift.actors.outcomes import CutShortError
from nullsift.jobs.engine import commits, crew, pace
from nullsift.jobs.inputs import tars
from nullsift.jobs.store.locations import locate

pytestmark = pytest.mark.usefixtures("decodes")


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return write_calibration(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "scores"


@pytest.fixture
def score(calibration, out):
    return partial(nullsift.score, out=out, calibration=calibration)


@pytest.fixture
def photos(tmp_path):
    return write_levels(tmp_path / "photos", range(10))


def write_levels(folder, levels):
    for level in levels:
        (locate(folder) / f"{level}.png").write(picture(level))
    return folder


def written(out):
    return {file: file.stat().st_mtime_ns for file in out.rglob("*.parquet")}


def test_an_outage_keeps_every_row_and_fails_the_job(photos, score, out, tmp_path):
    manifest = write_manifest(tmp_path / "list.csv", "path", ([file] for file in photos.iterdir()))
    score(manifest)
    before = written(out)
    photos.rename(tmp_path / "away")
    with pytest.raises(NullsiftError, match=r"no file .* scored: not found\. Earlier rows"):
        score(manifest, prune=True)
    assert written(out) == before
    write_levels(photos, [0])
    summary = score(manifest)
    assert (summary.scored, summary.kept) == (10, 9)


def test_only_prune_removes_rows_and_it_spares_what_could_not_be_listed(photos, score, out):
    write_levels(photos / "deep", [20, 21])
    score(photos)
    (photos / "0.png").unlink()
    shutil.rmtree(photos / "deep")
    (photos / "deep").symlink_to(photos / "deep")
    assert (score(photos).others, len(read_rows(out))) == (1, 13)
    assert score(photos, prune=True).pruned == 1
    assert {"20.png", "21.png", "deep"} <= by_name(read_rows(out)).keys()
    assert len(pq.read_table(out / "_measurements")) == 11

    (photos / "deep").unlink()
    write_levels(photos / "deep", [20, 21])
    assert score(photos).unscored == {}
    shutil.rmtree(photos)
    photos.mkdir()
    with pytest.raises(UsageError, match="no files to use"):
        score(photos, prune=True)
    assert len(read_rows(out)) == 11


def test_a_passing_failure_is_tried_again_and_a_final_one_is_not(photos, score, out, monkeypatch):
    (photos / "notes.png").write_text("not a picture")
    run = decoder.Sandbox.run

    def slow_machine(self, work):
        if work.args[0] == picture(3):
            raise CutShortError("timed out: decoding took over 1 s")
        return run(self, work)

    with monkeypatch.context() as patched:
        patched.setattr(decoder.Sandbox, "run", slow_machine)
        assert score(photos).unscored["error", "timed out"] == 1
        before = written(out)
        assert (score(photos).processed, written(out)) == (1, before)
    summary = score(photos)
    assert (summary.processed, summary.scored, summary.files) == (1, 10, 11)


def test_a_file_that_arrives_late_is_scored_though_its_etag_is_the_same(photos, score, tmp_path):
    rows = [(photos / f"{level}.png", level) for level in (0, 99)]
    manifest = write_manifest(tmp_path / "list.csv", "path,etag", rows)
    assert score(manifest).scored == 1
    write_levels(photos, [99])
    assert score(manifest).scored == 2


def test_content_is_measured_once_whatever_else_changes(photos, score, out, decodes, tmp_path):  # noqa: F811
    for number in range(12):
        shutil.copy(photos / "1.png", photos / f"copy{number}.png")
    score(photos)
    expected = by_name(read_rows(out))
    os.utime(photos / "2.png", (0, 0))
    assert score(photos).processed == 1
    moved = photos.rename(tmp_path / "moved")
    assert score(moved, prune=True).pruned == 22
    score(write_manifest(tmp_path / "list.csv", "path,user", ((f, 7) for f in moved.iterdir())))
    assert (decodes["files"], by_name(read_rows(out))) == (10, expected)
    assert {row["user"] for row in read_rows(out)} == {"7"}


def test_measurements_can_be_left_out(photos, score, out, tmp_path):
    score(photos, measurements=False)
    assert not (out / "_measurements").exists()
    with pytest.raises(UsageError, match="holds no measurements"):
        nullsift.rescore(out, tmp_path / "again")


def test_days_with_different_columns_read_as_one_table(score, out, tmp_path):
    days = [{"id": [1]}, {}, {"id": ["b"], "status": ["mine"], "tags": [["x"]]}, {"tags": [[]]}]
    for level, columns in enumerate(days):
        path = f"{write_levels(tmp_path / 'photos', [level])}/{level}.png"
        pq.write_table(pa.table({"path": [path], **columns}), tmp_path / f"{level}.parquet")
        score(tmp_path / f"{level}.parquet")
    expected = [("1", None, None), (None, None, None), ("b", "mine", ["x"]), (None, None, [])]
    nullsift.rescore(out, tmp_path / "again")
    for folder in (out, tmp_path / "again"):
        rows = sorted(read_rows(folder), key=lambda row: row["path"])
        assert [(row["id"], row["input_status"], row["tags"]) for row in rows] == expected
    pq.write_table(pa.table({"path": ["x"], "tags": [1]}), tmp_path / "clash.parquet")
    with pytest.raises(UsageError, match="column 'tags' holds int64"):
        score(tmp_path / "clash.parquet")


def test_a_warehouses_types_match_on_a_rerun(photos, score, tmp_path):
    def scored(nanoseconds):
        columns = {
            "path": [str(photos / "0.png"), str(photos / "1.png")],
            "at": pa.array([1, nanoseconds], pa.timestamp("ns", "Europe/Paris")),
            "tags": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
            "ratio": [float("nan"), 1.0],
            "windows": [[4], []],
        }
        pq.write_table(pa.table(columns), tmp_path / "list.parquet")
        return score(tmp_path / "list.parquet").processed

    assert [scored(each) for each in (2, 2, 3, 3)] == [2, 0, 1, 0]


def test_every_task_may_run_twice(photos, score, out, monkeypatch):
    wait = crew.LocalCrew.wait

    def twice(self):
        (self.heavy or self.light)[0](self.worker)
        return wait(self)

    monkeypatch.setattr(crew.LocalCrew, "wait", twice)
    score(photos)
    (photos / "0.png").unlink()
    (photos / "1.png").write_bytes(picture(50))
    write_levels(photos, [60])
    assert score(photos, prune=True).files == 10
    levels = by_name(read_rows(out), "stat_measured.FirstFeature")
    assert levels == {f"{n}.png": n for n in (*range(2, 10), 60)} | {"1.png": 50}


def test_a_long_batch_keeps_its_measurements_through_a_stop(photos, score, decodes, monkeypatch):  # noqa: F811
    with monkeypatch.context() as patched:
        patched.setattr(commits, "CHECKPOINT_SECONDS", -1)
        patched.setattr(commits._Memory, "keep", None)
        with pytest.raises(TypeError):
            score(photos)
    assert decodes["files"] > 0
    assert (score(photos).scored, decodes["files"]) == (10, 10)


def test_a_job_stops_when_nearly_every_file_fails(score, out, tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "FAILURES_BEFORE_STOPPING", 20)
    manifest = write_manifest(tmp_path / "list.csv", "path", ([f"{n}.jpg"] for n in range(500)))
    with pytest.raises(NullsiftError, match=r"nearly every file fails .* not found"):
        score(manifest)
    assert len(read_rows(out)) == 20


def shard_of(levels):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as shard:
        for level in levels:
            member = tarfile.TarInfo(f"{level}.png")
            member.size = len(picture(level))
            shard.addfile(member, io.BytesIO(picture(level)))
    return buffer.getvalue()


def test_a_tar_shard_is_opened_once_and_again_only_if_it_changes(place, score, out, monkeypatch):
    opened, opening, shard = [], tars._opened, locate(place) / "0.tar"
    monkeypatch.setattr(tars, "_opened", lambda row: opened.append(row) or opening(row))
    shard.write(shard_of(range(6)))
    assert [score(place).processed for _ in range(2)] == [6, 0]
    assert len(opened) == 1

    shard.write(shard_of(range(1, 8))[:-30_000])
    assert score(place, prune=True).unscored == {("error", "truncated or damaged tar shard"): 1}
    assert "0.png" in by_name(read_rows(out))
    shard.write(shard_of(range(1, 8)))
    assert score(place).files == 8
    assert score(place, prune=True).pruned == 1
    assert sorted(by_name(read_rows(out))) == [f"{level}.png" for level in range(1, 8)]
    assert len(opened) == 3


def test_copies_of_a_large_video_are_recognised_from_a_few_ranges(monkeypatch):
    video = clip(panning(0, 16)) + np.random.default_rng(0).bytes(9 * 2**20)
    sizes = []

    class Counting(io.BytesIO):
        def read(self, size=-1):
            sizes.append(size)
            return super().read(size)

    assert identity.content_hash(lambda: Counting(video)) == identity.content_hash(video)
    assert 0 < min(sizes) <= sum(sizes) < 2**20
    others = video + b"x", video[:-1] + b"x", b"x" + video[1:]
    assert len({identity.content_hash(each) for each in (video, *others)}) == 4


def test_results_keep_their_calibration_and_a_log_of_each_run(photos, out, tmp_path):
    folder = write_calibration(tmp_path / "calibration")
    nullsift.score(photos, out, calibration=folder)
    write_calibration(folder, range(100))
    with pytest.raises(UsageError, match=r"other settings.*_calibration.*rescore"):
        nullsift.score(photos, out, calibration=folder)
    assert nullsift.score(photos, out, calibration=out / "_calibration").processed == 0
    logs = [json.loads(file.read_text()) for file in (out / "_log").iterdir()]
    first = max(logs, key=lambda log: log["counts"]["processed"])
    assert (len(logs), first["counts"]["processed"]) == (2, 10)
    assert {"list", "fetch", "decode", "model", "rank", "commit"} <= first["seconds"].keys()


def test_rescore_gives_what_score_would_without_the_media(photos, score, out, tmp_path, decodes):  # noqa: F811
    (photos / "notes.png").write_text("not a picture")
    write_levels(photos, [140, 250])
    files = [*sorted(photos.iterdir()), photos / "gone.png"]
    manifest = write_manifest(tmp_path / "list.csv", "path,app", zip(files, "ab" * 7, strict=True))
    other = write_calibration(tmp_path / "other", range(150), ["a", "b"] * 300, "app")
    settings = {"calibration": other, "alpha": 0.2}
    score(manifest)
    nullsift.score(manifest, tmp_path / "fresh", **settings)

    photos.rename(tmp_path / "away")
    decodes.clear()
    for _ in range(2):
        assert nullsift.rescore(out, tmp_path / "again", **settings).flagged == 2
    fresh, again = (pq.read_table(tmp_path / name).sort_by("path") for name in ("fresh", "again"))
    assert again == fresh

    (tmp_path / "away").rename(photos)
    assert nullsift.score(manifest, tmp_path / "again", **settings).processed == 1
    assert not decodes
    with pytest.raises(UsageError, match="holds other results"):
        nullsift.rescore(out, tmp_path / "again", **settings)


def test_rescore_names_what_was_not_stored(photos, score, out, tmp_path):
    score(photos)
    by_app = write_calibration(tmp_path / "by app", segment_by="app")
    with pytest.raises(UsageError, match="no column 'app'"):
        nullsift.rescore(out, tmp_path / "again", calibration=by_app)
    run = json.loads((out / "_run.json").read_text())
    for change, message in (({"framing": 0}, "inside a frame"), ({"columns": []}, "FirstFeature")):
        (out / "_run.json").write_text(json.dumps(run | {"measured": run["measured"] | change}))
        with pytest.raises(UsageError, match=message):
            nullsift.rescore(out, tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_rows_without_measurements_are_left_for_score(photos, score, calibration, out, tmp_path):
    score(photos, measurements=False)
    score(write_levels(photos, [50]))
    summary = nullsift.rescore(out, tmp_path / "again")
    assert (summary.scored, summary.unscored) == (1, {("error", "not measured"): 10})
    assert nullsift.score(photos, tmp_path / "again", calibration=calibration).scored == 11


def test_the_detector_takes_media_in_memory(photos, calibration):
    detector, file = nullsift.Detector(calibration), photos / "7.png"
    pixels = np.asarray(Image.open(file))
    with file.open("rb") as opened:
        forms = [file, file.read_bytes(), opened, Image.open(file), pixels, pixels / 255]
        rows = detector.score(forms, id=list(range(6)))
    assert {row["stat_measured.FirstFeature"] for row in rows} == {7}
    assert [(row["id"], row["path"]) for row in rows[:2]] == [(0, str(file)), (1, None)]
    assert [len(detector.score(each)) for each in (pixels, np.stack([pixels] * 2), [])] == [1, 2, 0]
    assert detector.score(b"")[0]["reason"] == "empty file"
    with pytest.raises(UsageError, match=r"shape \(3, 64, 64\)"):
        detector.score(pixels.transpose(2, 0, 1))
