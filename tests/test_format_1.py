"""A calibration and a model that release 0.1.0 wrote, on synthetic pictures, still work."""

import pytest
from helpers import ROOT, write_pictures

import nullsift
from nullsift.detectors.calibration.real_files import read_real_files
from nullsift.detectors.models import Model
from nullsift.jobs.ranking.calibrations import calibration_files, load_calibration

FOLDER = ROOT / "tests" / "format_1" / "calibration"
MODEL_ID = "bdf60d8f6af0098c"

# The model reads the first block of DINOv2-S.
pytestmark = pytest.mark.slow


def test_the_model_opens_whole():
    model = Model.read(calibration_files(FOLDER / "models" / MODEL_ID))
    (head,) = model.heads
    assert (model.id, len(set(model.trained_on))) == (MODEL_ID, 48)
    assert (head.name, head.layout.blocks, head.results["fake"]) == ("probe", (1,), 24)
    assert head.weights["coefficients"].shape == (768,)


def test_the_calibration_opens_whole_and_its_leftovers_are_mended():
    calibration = load_calibration(FOLDER)
    assert (calibration.id, calibration.framing) == ("121162343d4df456", 0)
    assert calibration.references["image"].votes["column:vendor"].tail == "both"
    assert read_real_files(calibration, calibration_files(FOLDER)) is None
    # Of its 320 references 29 are leftovers, too few without those of b.
    assert calibration.segment_sizes == {"image/a": 165, "image/b": 126, "image/other": 155}


def test_it_scores_as_that_release_did(tmp_path):
    paths = sorted(write_pictures(tmp_path, range(1000, 1006)).iterdir())
    detector = nullsift.Detector(FOLDER)
    rows = detector.score(paths, site=list("aabbcz"), vendor=[0, 3, -3, 1, 2, -1])
    scores = [0.140, 1.037, 0.343, 0.207, 2.336, -0.780]
    assert [row["score"] for row in rows] == pytest.approx(scores, abs=0.15)
    assert [row["p_value"] for row in rows[:2]] == pytest.approx([0.458, 0.145], abs=0.04)
    assert [row["segment"] for row in rows[4:]] == ["image/other"] * 2
