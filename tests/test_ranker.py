"""From measured rows to result rows."""

import numpy as np
import pyarrow as pa
import pytest
from measured import STATISTIC, batch_of, calibration_of, real_frame
from scipy import stats

from nullsift import UsageError
from nullsift.actors import rows
from nullsift.actors.ranker import Ranker, Threshold
from nullsift.jobs.ranking.calibrations import check_threshold, out_of_reach, scoring_recipe

THRESHOLDS = [Threshold(0.2), Threshold(0.01), Threshold(0.002), Threshold(0.01, 0.95)]


def ranked(calibration, batch, threshold=THRESHOLDS[1]):
    (table,) = Ranker(calibration, threshold)(batch)
    return table


def pictures(*values):
    return np.reshape(values, (-1, 1, 1))


def clip(*values, frames=16):
    return pictures(*values).repeat(frames, axis=1)


@pytest.fixture(scope="module")
def calibration():
    rng = np.random.default_rng(0)
    sites = np.resize(["big"] * 17 + ["mid"] * 2 + ["tiny"], 1500)
    return calibration_of(
        real_frame(rng.normal(size=1500), sites),
        real_frame(rng.normal(size=899), population="video"),
        segment_by="site",
    )


def test_rows_keep_their_order_and_outcomes(calibration):
    batch = pa.concat_tables(
        [
            batch_of([pictures(9), None, pictures(0, np.inf), pictures(-9)]),
            batch_of([clip(9, frames=8), clip(9)], "video"),
        ]
    )
    table = ranked(calibration, batch)
    assert table.select(["status", "reason", "flagged"]).to_pydict() == {
        "status": ["scored", "error", "error", "scored", "abstained", "scored"],
        "reason": [
            None,
            "not found",
            f"{STATISTIC.name} is not a finite number",
            None,
            "no reference for clips this short",
            None,
        ],
        "flagged": [True, None, None, False, None, True],
    }
    for part in (batch[:0], batch[1:2], batch[3:]):
        assert ranked(calibration, part).schema == table.schema
    assert ranked(calibration, batch[3:]) == table[3:]


def test_an_image_is_judged_by_its_most_suspicious_picture(calibration):
    batch = batch_of([pictures(0, 9), pictures(9)], boxes=[(0, 0, 0.25, 1), (0.25, 0, 1, 1)])
    grids = [np.repeat(each, 64).astype(np.float16).tobytes() for each in ([1, 2], [3])]
    batch = batch.append_column(rows.evidence_column(STATISTIC.raw_column), pa.array(grids))
    collage, alone = ranked(calibration, batch).to_pylist()
    assert collage["p_value"] == alone["p_value"]
    assert collage["judged_box"] == [0.25, 0, 1, 1]
    assert (collage["evidence"], alone["evidence"]) == ([2] * 64, [3] * 64)
    # The central square of the 300 by 200 pixels that were judged.
    assert collage["evidence_box"] == [150 / 400, 0, 350 / 400, 1]


def test_the_rate_holds_for_images_of_several_pictures():
    rng, rates = np.random.default_rng(1), []
    for _ in range(30):
        calibration = calibration_of(real_frame(rng.normal(size=(400, 4))))
        table = ranked(calibration, batch_of(rng.normal(size=(200, 4, 1, 1))), Threshold(0.1))
        rates.append(np.mean(table["flagged"]))
    assert np.mean(rates) == pytest.approx(0.1, abs=3 * stats.sem(rates))


def test_each_window_of_a_clip_is_a_test(calibration):
    one, three = ranked(calibration, batch_of([clip(9), clip(0, 0, 9)], "video")).to_pylist()
    assert (one["p_value"], three["p_value"]) == pytest.approx((1 / 600, 3 / 600))
    assert (three["windows"], three["window_start"]) == (3, 4.0)


def test_each_moment_of_a_slideshow_is_a_test(calibration):
    batches = (batch_of([pictures(0, 9, 0)], format=each) for each in ("png", "video"))
    collage, slideshow = ranked(calibration, pa.concat_tables(batches)).to_pylist()
    assert slideshow["p_value"] == pytest.approx(3 * collage["p_value"])
    assert (collage["windows"], slideshow["windows"], slideshow["window_start"]) == (None, 3, 2.0)


def test_the_threshold_changes_flags_and_nothing_else(calibration):
    values = np.linspace(0, 5, 200)
    sites = ["big", "Mid ", "tiny", "new", None] * 40
    batch = pa.concat_tables(
        [
            batch_of(list(map(pictures, values)), site=sites),
            batch_of([clip(value, 0) for value in values], "video", site=sites),
        ]
    )
    tables = [ranked(calibration, batch, threshold) for threshold in THRESHOLDS]
    assert tables[0]["segment"][:5].to_pylist() == ["image/big", "image/mid", *["image/other"] * 3]
    for threshold, table in zip(THRESHOLDS, tables, strict=True):
        assert table.drop_columns("flagged") == tables[0].drop_columns("flagged")
        at_most_alpha = table["p_value"].to_numpy() <= threshold.alpha + 1e-12
        flagged = table["flagged"].to_numpy()
        assert (flagged <= at_most_alpha).all()
        assert (flagged == at_most_alpha).all() == (threshold.confidence is None)
    assert scoring_recipe(calibration).max_windows == 6


def test_what_cannot_be_flagged_is_said(calibration):
    assert out_of_reach(calibration, Threshold(0.01)) == []
    segments, clips = out_of_reach(calibration, Threshold(0.01, 0.95))
    assert segments.startswith("No file in image/mid, image/other can be flagged")
    assert clips.startswith("Long clips")
    with pytest.raises(UsageError, match=r"1,020 in its largest segment.*--segment-by none"):
        check_threshold(calibration, Threshold(0.0009))
