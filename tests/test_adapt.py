"""Learning from an archive: the gain, and above all the rate."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from archives import calibrated, files_of, gated, write_calibration, write_results
from measured import calibration_of, real_frame
from scipy import stats

import nullsift
from nullsift import UsageError
from nullsift.detectors.calibration import learning
from nullsift.detectors.calibration.adaptation import FOLDS
from nullsift.detectors.calibration.learning import values_of
from nullsift.jobs.commands.adapt import learn
from nullsift.jobs.ranking.calibrations import load_calibration
from nullsift.jobs.training import archive

LOOK, WIDTH = 12, 30
STATISTIC = gated(LOOK)


def draw(rng, real, fake=0, drift=0.0):
    """The old score sees a little of what marks the fakes. Further features see the rest."""
    is_fake = np.arange(real + fake) >= real
    features = rng.normal(size=(real + fake, WIDTH))
    features[:, LOOK] += 2 * is_fake
    features[:, 0] = 0.7 * (features[:, 0] + features[:, LOOK])
    features[np.ix_(is_fake, [1, 2, 3, LOOK + 1])] += 2
    features[:, 4:8] += drift
    features[features[:, 0] < 0.8, LOOK:] = 0
    files = files_of(STATISTIC, features, rng)
    return files.assign(is_fake=is_fake, path="/uploads/" + files["sha256"].str[:12])


def p_values(calibration, files):
    base, found = calibration.references["image"], np.empty(len(files))
    for number, own in files.groupby(files["key"] % FOLDS).indices.items():
        fold = calibration.folds.get(number)
        reference, head = (fold.reference, fold.head) if fold else (base, None)
        found[own] = reference.p_value(reference.score(values_of(files.iloc[own], base, head)))
    return found


def adapted(calibration, real, files, says_fake, is_judged=True):
    labels = np.where(is_judged, np.where(says_fake, "fake", "real"), "unjudged")
    return learn(calibration, STATISTIC, real, files.assign(label=labels), "")[0]


@pytest.mark.parametrize("fakes", [0, 40])
def test_the_rate_holds_over_three_rounds_on_the_rows_that_it_learned_from(fakes, monkeypatch):
    """Reviewers judge what ranks highest among the same references, and are often wrong."""
    if not fakes:  # Or the heads, which then learn nothing but mistakes, would go unused.
        monkeypatch.setattr(learning.Learner, "_helps", lambda self, number: True)
    rng, rates, used = np.random.default_rng(fakes), [], []
    for _ in range(12):
        calibration, real = calibrated(STATISTIC, references := draw(rng, 400))
        files = pd.concat([draw(rng, 300, fakes), references[:100]], ignore_index=True)
        says_fake = files["is_fake"] ^ (rng.random(len(files)) < 0.25)
        is_judged = np.zeros(len(files), bool)
        for level in (0.1, 0.15, 0.2):
            is_judged |= p_values(calibration, files) <= level
            calibration = adapted(calibration, real, files, says_fake, is_judged)
            rates.append((p_values(calibration, files[:300]) <= 0.05).mean())
        used.append(len(calibration.folds))
    assert np.mean(used) > FOLDS / 2
    for own in np.reshape(rates, (-1, 3)).T:
        assert 0.025 < own.mean() <= 0.05 + 3 * stats.sem(own)


def test_nothing_in_a_fold_or_among_the_references_shapes_that_folds_head():
    rng = np.random.default_rng(1)
    calibration, real = calibrated(STATISTIC, draw(rng, 400))
    files = draw(rng, 400, 60)
    first = adapted(calibration, real, files, files["is_fake"]).folds

    other = real.copy()
    columns = [STATISTIC.raw_column, f"stat_{STATISTIC.name}"]
    other.loc[other["side"] == "reference", columns] = draw(rng, 0, 200)[columns].to_numpy()
    files = pd.concat([files, other.assign(is_fake=True)], ignore_index=True)
    second = adapted(
        calibration, other, files, files["is_fake"] ^ (files["key"] % FOLDS == 0)
    ).folds
    np.testing.assert_array_equal(second[0].head.slopes, first[0].head.slopes)
    assert 1 not in second or (second[1].head.slopes != first[1].head.slopes).any()


def test_fakes_that_the_gate_stops_can_be_lifted():
    rng = np.random.default_rng(4)
    calibration, real = calibrated(STATISTIC, draw(rng, 900))
    features = rng.normal(size=(240, WIDTH))
    features[:, 1:4] += 3
    features[:, LOOK:] = 0
    known, fresh = (files_of(STATISTIC, each, rng) for each in np.split(features, [40]))
    files = pd.concat([draw(rng, 800), known], ignore_index=True)
    after = adapted(calibration, real, files, files.index >= 800, files.index >= 800)
    assert p_values(calibration, fresh).min() > 0.1
    assert (p_values(after, fresh) <= 0.01).mean() > 0.8


def test_verdicts_that_say_nothing_keep_the_old_ranking():
    rng, used = np.random.default_rng(2), []
    for _ in range(5):
        calibration, real = calibrated(STATISTIC, draw(rng, 400))
        files = draw(rng, 600)
        for is_judged in (True, p_values(calibration, files) <= 0.2):
            used += adapted(calibration, real, files, rng.random(600) < 0.1, is_judged).folds
    assert len(used) <= 0.05 * 10 * FOLDS


@pytest.fixture
def month(tmp_path):
    """Writes a calibration and results, and gives the archive's files."""

    def write(drift=0.0, declared=0):
        rng = np.random.default_rng(3)
        real = draw(rng, 900).drop(columns=["is_fake", "path"])
        calibration = write_calibration(tmp_path / "calibration", *calibrated(STATISTIC, real))
        files = draw(rng, 1400, 100, drift)
        files["provenance"] = np.where(files.index >= 1500 - declared, "ai_generated", None)
        write_results(tmp_path / "scores", calibration, [files[::2], files[1::2]])
        return files.assign(p_value=p_values(calibration, files)).sort_values("p_value")

    return write


def run(tmp_path, verdicts=None, calibration="calibration", out="adapted"):
    if verdicts is not None:
        labels = verdicts["is_fake"].map({True: "fake", False: "real", None: "unsure"})
        verdicts.assign(label=labels)[["path", "label"]].to_csv(tmp_path / "v.csv", index=False)
    return nullsift.adapt(
        tmp_path / "scores",
        tmp_path / out,
        calibration=tmp_path / calibration,
        verdicts=None if verdicts is None else tmp_path / "v.csv",
    )


def test_verdicts_lift_other_fakes_in_a_rescore(month, tmp_path):
    files = month()
    verdicts = files[:100].astype({"is_fake": object})
    verdicts.iloc[::10, verdicts.columns.get_loc("is_fake")] = [False] * 9 + [None]
    summary = run(tmp_path, verdicts)
    assert (summary.adapted_folds, summary.has_drifted) == (FOLDS, False)
    assert summary.flags["fake"].images + summary.flags["real"].images == 99

    nullsift.rescore(tmp_path / "scores", tmp_path / "again", calibration=tmp_path / "adapted")
    after = pq.read_table(tmp_path / "again").to_pandas().set_index("path").loc[files["path"]]
    np.testing.assert_allclose(after["p_value"], p_values(summary.calibration, files))
    assert after["flagged"].sum() == sum(each.after for each in summary.flags.values())
    flagged, is_fake = after["flagged"].to_numpy(bool), files["is_fake"].to_numpy()
    missed = is_fake & (files["p_value"] > 0.01)
    assert flagged[missed].mean() > 1 / 3
    assert flagged[~is_fake].mean() < 0.025


def test_a_later_round_remembers_earlier_verdicts(month, tmp_path):
    files = month()
    origin = load_calibration(tmp_path / "calibration").id
    first = run(tmp_path, files[:60]).flags["fake"].images
    second = run(tmp_path, files[:1].assign(is_fake=False), "adapted", "twice")
    assert second.flags["fake"].images == first - 1
    assert load_calibration(tmp_path / "twice").origin == origin


def test_declarations_teach_but_never_flag(month, tmp_path, monkeypatch):
    monkeypatch.setitem(archive.SAMPLE_SIZES, "unjudged", 500)
    month(declared=50)
    summary = run(tmp_path)
    assert {name: each.images for name, each in summary.flags.items()} == {
        "declared": 50,
        "unjudged": 500,
    }
    assert summary.flags["unjudged"].after > 1.5 * summary.flags["unjudged"].before


def test_an_archive_unlike_the_references_gets_a_warning(month, tmp_path):
    summary = run(tmp_path, month(drift=0.5)[:100])
    assert any(line.startswith("Warning: the archive") for line in summary.statements())


def test_wrong_calls_name_their_cause(month, tmp_path):
    files = month()
    with pytest.raises(UsageError, match="at least 5 distinct images"):
        run(tmp_path, files[:3])
    with pytest.raises(UsageError, match="no verdict is for an image"):
        run(tmp_path, files[:9].assign(path="/elsewhere/a.jpg", is_fake=True))
    with pytest.raises(UsageError, match=r"lacks real_files\.parquet"):
        run(tmp_path, calibration="scores/_calibration")
    with pytest.raises(UsageError, match="another folder"):
        run(tmp_path, out="calibration")
    clips = real_frame(np.arange(300.0), population="video")
    write_calibration(tmp_path / "clips", calibration_of(clips), clips)
    with pytest.raises(UsageError, match="stores features, and this one has no image reference"):
        run(tmp_path, calibration="clips")
