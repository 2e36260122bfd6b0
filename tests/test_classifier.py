"""`classifier:LABEL@MODEL` against each library's own output."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from scipy.stats import spearmanr

from nullsift import UsageError
from nullsift.detectors import statistics
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.synthetic import synthetic_picture

PICTURES = [synthetic_picture(seed, 300 + 37 * seed, 700 - 29 * seed) for seed in range(12)]


def ours(name):
    statistic = statistics.build(name, "unused")
    cut = statistic.passes[0].view.cut
    pixels = {cut: [np.asarray(cut(picture)) for picture in PICTURES]}
    return PassRunner("fp32").measure([statistic], pixels)[statistic.raw_column].values


@torch.no_grad()
def logits_of_transformers(name):
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PICTURES, return_tensors="pt")
    return transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits


@torch.no_grad()
def logits_of_timm(name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([transform(picture) for picture in PICTURES]))


def save_vit(folder, labels, **processing):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=96, id2label=dict(enumerate(labels)))
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    size = {"height": 96, "width": 96}
    transformers.ViTImageProcessor(size=size, **processing).save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "logits"),
    [("microsoft/resnet-50", logits_of_transformers), ("timm/resnet18.a1_in1k", logits_of_timm)],
)
def test_it_gives_the_librarys_log_odds(name, logits):
    expected = logits(name).double().softmax(dim=1)[:, 971].logit()
    found = ours(f"classifier:Bubble@{name}")
    assert spearmanr(found, expected).statistic > 0.99
    assert np.abs(found - expected.numpy()).mean() < 0.05 * expected.std()


def test_a_single_logit_is_its_own_log_odds(tmp_path):
    folder = save_vit(tmp_path, ["fake"])
    expected = logits_of_transformers(folder)[:, 0]
    np.testing.assert_allclose(ours(f"classifier:fake@{folder}"), expected, atol=1e-3)


@pytest.mark.parametrize("label", ["", ":generated"])
def test_without_a_known_label_it_lists_them(label, tmp_path):
    with pytest.raises(UsageError, match="0 human; 1 artificial"):
        statistics.build(f"classifier{label}@{save_vit(tmp_path, ['human', 'artificial'])}", "")


def test_what_it_cannot_run_as_published_is_refused(tiny_dinov2, tmp_path):
    with pytest.raises(UsageError, match="names no model"):
        statistics.build("classifier:fake", tiny_dinov2)
    with pytest.raises(UsageError, match="no image classifier"):
        statistics.build(f"classifier:0@{tiny_dinov2}", "")

    folder = save_vit(tmp_path, ["real", "fake"], do_rescale=False)
    with pytest.raises(UsageError, match="prepares its pictures by more than"):
        statistics.build(f"classifier:fake@{folder}", "")

    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match="code of its own"):
        statistics.build(f"classifier:fake@{folder}", "")
    assert not (folder / "ran").exists()
