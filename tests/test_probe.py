"""The probe's fit, its compact features and its gate, without Ray."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageFilter
from sklearn.linear_model import Ridge
from tiny_clip import save_tiny_clip

from nullsift import Cut
from nullsift.detectors import fitting
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.models import Head, Layout, Model
from nullsift.detectors.networks.encoder import VisionEncoder
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.statistics import heads
from nullsift.detectors.statistics.compact import CompactProbe
from nullsift.detectors.statistics.probe import ProbeFeatures
from nullsift.detectors.synthetic import synthetic_picture

IS_FAKE = np.arange(48) % 2 == 1
FITTING, FRESH = np.s_[:36], np.s_[36:]


def moments(features, is_fake):
    return fitting.labelled_moments(features, is_fake, np.ones(len(features)))


def test_the_fit_from_merged_moments_is_a_ridge_on_standardised_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 12)) @ rng.normal(size=(12, 12)) * rng.uniform(0.1, 9, 12) + 5
    is_fake = features[:, 0] + rng.normal(size=200) > 5
    merged = moments(features[:70], is_fake[:70]) + moments(features[70:], is_fake[70:])
    weights = fitting.fit_linear([merged], 0.5, components=3)

    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = Ridge(0.5 * 12).fit(standard, 2.0 * is_fake - 1).predict(standard)
    scores = features @ weights["coefficients"] + weights["intercept"]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    components = (features - weights["mean"]) * weights["scale"] @ weights["components"]
    variances = np.linalg.eigvalsh(np.corrcoef(features.T))[::-1]
    np.testing.assert_allclose(components.var(axis=0), variances[:3] / variances[0], rtol=0.02)


def test_a_later_head_for_stopped_pictures_reads_the_look_alone():
    features = np.random.default_rng(0).normal(size=(2000, 6))
    fitted = fitting.fit_heads(moments(features, features[:, 1] + features[:, 4] > 0), 3, 1.0)
    assert not fitted["slopes"][0, 3:].any()
    assert np.abs(fitted["slopes"]).round().tolist() == [[0, 1, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0]]


@pytest.fixture(scope="module")
def measure():
    pictures = (synthetic_picture(seed, 224, 224) for seed in range(len(IS_FAKE)))
    blur, runner = ImageFilter.GaussianBlur(8), PassRunner("fp32")
    pixels = np.stack(
        [each.filter(blur) if fake else each for each, fake in zip(pictures, IS_FAKE, strict=True)]
    )

    def run(statistic, part, **options):
        found = runner.measure([statistic], {Cut("square"): pixels[part]}, **options)
        return found[statistic.raw_column]

    return run


@pytest.fixture(scope="module")
def gated(measure, tmp_path_factory):
    """Its gate lets half of the fresh pictures on."""
    save_tiny_clip(folder := tmp_path_factory.mktemp("clip"))
    layout = Layout("image", Backbone(str(folder)).pinned(), ("square",), (2, 3))
    look = replace(layout, blocks=(1,), patch_step=2)
    full, first = (
        fitting.fit_linear(
            [moments(measure(ProbeFeatures(each), FITTING).values, IS_FAKE[FITTING])], 1.0, count
        )
        for each, count in ((layout, 9), (look, 4))
    )
    scores = measure(ProbeFeatures(look), FRESH).values @ first["coefficients"] + first["intercept"]
    weights = fitting.compact_weights(full, first, np.median(scores))
    return Head("compact", layout, weights, {}, look)


def test_only_pictures_that_pass_the_gate_get_the_full_pass(gated, measure, monkeypatch):
    passes, original = [], VisionEncoder.__call__

    def counted(self, pixels, view, taps):
        passes.append((view.patch_step, len(pixels)))
        return original(self, pixels, view, taps)

    monkeypatch.setattr(VisionEncoder, "__call__", counted)
    probe = CompactProbe("probe", gated, "id")
    measured, everything = measure(probe, FRESH), measure(probe, FRESH, gates_open=True)
    assert passes == [(2, 12), (1, 6), (2, 12), (1, 12)]

    went_on = heads.went_on(measured.values, probe.look_width)
    np.testing.assert_array_equal(measured.values[went_on], everything.values[went_on])
    np.testing.assert_array_equal(measured.values[:, :5], everything.values[:, :5])
    assert not measured.values[~went_on, 5:].any()
    assert measured.evidence.shape == (12, 64)

    scores = probe.summarise_all(measured.values[:, None], None)
    assert scores[~went_on].max() < scores[went_on].min()
    raw = measure(ProbeFeatures(gated.layout), FRESH).values
    expected = raw @ gated.weights["coefficients"] + gated.weights["intercept"]
    np.testing.assert_allclose(scores[went_on], expected[went_on], atol=2e-3)


def test_a_picture_alone_gets_the_features_that_it_gets_in_a_batch(gated, measure):
    probe = CompactProbe("probe", gated, "id")
    alone = [measure(probe, np.s_[index : index + 1]).values[0] for index in range(36, 48)]
    np.testing.assert_allclose(alone, measure(probe, FRESH).values, atol=2e-3)


def test_heads_share_stored_features_unless_the_gate_differs(gated, measure):
    model = Model((gated,), np.empty(0, np.int64), {})
    (read,), (ungated,) = Model.read(model.files.get).heads, model.without_gates().heads
    later = replace(read, weights={**read.weights, "slopes": -read.weights["slopes"]})
    first, second, third = (CompactProbe("probe", each, "") for each in (gated, later, ungated))
    assert first.raw_column == second.raw_column != third.raw_column
    assert heads.went_on(measure(third, FRESH).values, third.look_width).all()
