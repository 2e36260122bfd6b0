"""Calibrating, scoring and evaluating on one shared Ray."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from helpers import by_name, clip, panning, results, upload, write_pictures
from PIL import ImageFilter
from scipy import stats

import nullsift
from nullsift import Resources, UsageError
from nullsift.jobs.ranking import calibrations

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]


def test_dinov2_gives_uniform_p_values_that_no_interface_changes(real_photos, bucket, tmp_path):
    import ray

    folder = f"{bucket}/calibration"
    calibration = nullsift.calibrate(real_photos, folder, statistics=["rigid:0.05", "residual"])
    fresh = write_pictures(tmp_path / "fresh", range(1000, 1040))
    nullsift.score(fresh, tmp_path / "from-disk", calibration=folder)
    rows = results(tmp_path / "from-disk")
    reference = calibration.references["image"].scores["all"]
    assert stats.ks_2samp([row["score"] for row in rows], reference).pvalue > 0.01

    uploads = upload(fresh, f"{bucket}/uploads")
    nullsift.score(
        uploads, f"{bucket}/scores", calibration=folder, resources=Resources(batch_size=3)
    )
    backwards = [row["path"] for row in reversed(rows)]
    dataset = ray.data.from_items([{"path": path, "mine": 1} for path in backwards])
    from_dataset = nullsift.add_scores(dataset, folder).take_all()
    assert from_dataset[0]["mine"] == 1
    in_memory = ray.data.read_binary_files(str(fresh), include_paths=True).materialize()
    fresh.rename(tmp_path / "away")
    from_bytes = nullsift.add_scores(in_memory, folder).take_all()
    (tmp_path / "away").rename(fresh)
    nullsift.rescore(f"{bucket}/scores", f"{bucket}/again", alpha=0.05)
    for other in (
        results(f"{bucket}/scores"),
        results(f"{bucket}/again"),
        from_dataset,
        from_bytes,
        nullsift.Detector(folder).score(backwards),
    ):
        assert by_name(other) == pytest.approx(by_name(rows), abs=0.01)


def test_a_manifests_columns_serve_as_statistic_and_segment_without_a_new_pass(
    real_photos, tmp_path
):
    manifest, out = tmp_path / "list.csv", tmp_path / "calibration"
    paths = sorted(real_photos.iterdir())
    manifest.write_text("\n".join(["path", *map(str, paths)]))
    nullsift.calibrate(manifest, out, statistics=["sharpness.Sharpness"])
    written = {part: part.stat().st_mtime_ns for part in out.rglob("part-*.parquet")}

    vendor = np.random.default_rng(0).random(len(paths))
    manifest.write_text(
        "\n".join(
            ["path,vendor,app", *(f"{p},{v},Camera" for p, v in zip(paths, vendor, strict=True))]
        )
    )
    both = ["sharpness.Sharpness", "column:vendor"]
    calibration = nullsift.calibrate(
        manifest, out, statistics=both, aggregate="min-p", segment_by="app"
    )
    assert {part: part.stat().st_mtime_ns for part in written} == written
    assert calibration.references["image"].selection.kept == both

    rows = nullsift.Detector(out).score(
        [paths[0]] * 3, vendor=["50", "0.5", "n/a"], app=["camera ", "new", "new"]
    )
    assert [row["segment"] for row in rows] == ["image/camera", "image/all", None]
    assert [row["flagged"] for row in rows] == [True, False, None]
    assert rows[2]["reason"] == "column:vendor is not a finite number"
    with pytest.raises(UsageError, match="no column 'app'"):
        nullsift.score(real_photos, tmp_path / "scores", calibration=out)


def test_clips_are_ranked_against_clips(tiny_dinov2, real_photos, tmp_path, monkeypatch):
    real = tmp_path / "real"
    real.mkdir()
    for seed in range(230):
        (real / f"{seed}.mp4").write_bytes(clip(panning(seed, 16, (64, 64))))
    shutil.copy(real_photos / "0.png", real)
    out = tmp_path / "calibration"
    calibration = nullsift.calibrate(real, out, backbone=tiny_dinov2, statistics=["stall", "d3"])
    monkeypatch.setattr(calibrations, "clip_windows", lambda _: 5)  # As with more references.
    detector = nullsift.Detector(out, alpha=0.05)

    def score(*clips):
        for number, frames in enumerate(clips):
            (tmp_path / f"{number}.mp4").write_bytes(clip(frames))
        return detector.score(tmp_path / f"{number}.mp4" for number in range(len(clips)))

    fresh = [panning(seed, 16, (64, 64)) for seed in range(1000, 1060)]
    for population, length in (("video", 16), ("video-1s", 8)):
        rows = [
            row
            for row in score(*(frames[:length] for frames in fresh))
            if row["segment"] == f"{population}/all"
        ]
        assert len(rows) > 50
        assert (
            stats.ks_2samp(
                [row["score"] for row in rows], calibration.references[population].scores["all"]
            ).pvalue
            > 0.01
        )

    joined = [
        [frame for frames in fresh[start : start + 4] for frame in frames]
        for start in range(0, 60, 4)
    ]
    reference = calibration.references["video"]
    long_clips = score(*joined)
    assert max(row["windows"] for row in long_clips) > 1
    for row in long_clips:
        (alone,) = reference.p_value(np.array([row["score"]]))
        assert row["p_value"] == pytest.approx(min(1, row["windows"] * alone))
    odd = [
        frame.convert("HSV").getchannel("H").point(lambda v: 255 * (v % 2)).convert("RGB")
        for frame in fresh[0]
    ]
    (long,) = score(fresh[1] + fresh[2] + odd + fresh[3])
    assert (long["flagged"], long["windows"], long["window_start"]) == (True, 4, 4.0)
    assert detector.score(real_photos / "0.png")[0]["reason"].startswith("no reference for images")


def test_new_files_count_after_the_statistics_change(tiny_dinov2, real_photos, tmp_path):
    real = shutil.copytree(real_photos, tmp_path / "real")
    calibrate = partial(nullsift.calibrate, real, tmp_path / "out", backbone=tiny_dinov2)
    calibrate(statistics=["toys.Contrast", "d3"])
    write_pictures(real, range(1000, 1020))
    assert calibrate(statistics=["toys.Brightness", "d3"]).references["image"].size == 120


def test_duplicates_do_not_count_as_references(real_photos, tmp_path):
    (tmp_path / "list.csv").write_text(
        "\n".join(["path", *map(str, sorted(real_photos.iterdir())[:150] * 2)])
    )
    with pytest.raises(UsageError, match=r"at least 200.*150 images.*duplicate"):
        nullsift.calibrate(tmp_path / "list.csv", tmp_path / "out", statistics=["toys.Contrast"])


def test_evaluate_measures_accuracy_and_drift(real_photos, tmp_path):
    nullsift.calibrate(real_photos, tmp_path / "calibration", statistics=["sharpness.Sharpness"])
    evaluate = partial(nullsift.evaluate, calibration=tmp_path / "calibration")
    write_pictures(tmp_path / "set" / "real" / "<b>", range(1000, 1040))
    smooth = write_pictures(
        tmp_path / "set" / "fake", range(2000, 2020), lambda p: p.filter(ImageFilter.SMOOTH)
    )

    report = evaluate(tmp_path / "set", tmp_path / "labelled", degrade=True)
    images = report.kinds["image"]
    assert (images.overall.real, images.overall.fake, images.overall.auc) == (40, 20, 1)
    assert images.overall.recall_at == {"0.05": 1, "0.01": None, "0.001": None}
    assert len(images.degradations) == 14
    assert images.metadata_auc > 0.7  # Smooth pictures make smaller files.
    assert report.verdict == "too few files"
    assert "<b>" not in (tmp_path / "labelled" / "index.html").read_text()

    unlabelled = shutil.copytree(smooth, tmp_path / "shifted")
    evaluate(unlabelled, tmp_path / "drift")
    assert json.loads((tmp_path / "drift" / "metrics.json").read_text())["verdict"] == "drifted"
