import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from helpers import write_pictures
from PIL import Image
from tiny_clip import save_tiny_clip

import nullsift
from nullsift import NullsiftError, UsageError
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.mlorc.loss import SEPARATION_WEIGHT, MicroBatch, backpropagate
from nullsift.detectors.mlorc.met import energy_factors
from nullsift.detectors.mlorc.model import MlorcNetwork
from nullsift.detectors.models import Head, Layout
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.statistics.mlorc import Mlorc
from nullsift.detectors.statistics.residual import residual
from nullsift.detectors.views import Cut
from nullsift.jobs.settings import TrainingSettings


def perturbed_network(backbone, blocks=()):
    """LoRA and the classifier start at zero, where most gradients vanish."""
    torch.manual_seed(0)
    probe = {"coefficients": torch.randn(64).numpy(), "intercept": np.ones(1)} if blocks else None
    network = MlorcNetwork(
        Layout("image", Backbone(backbone).pinned(), ("crop",), blocks), 4, probe
    )
    for parameter in network.trainable().values():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def batch(part=slice(None)):
    pixels = torch.randint(256, (8, 3, 224, 224), dtype=torch.uint8, generator=torch.manual_seed(1))
    is_fake = torch.tensor([0, 0, 0, 1, 1, 0, 1, 1]).bool()
    return MicroBatch(
        [pixels[part]], is_fake[part], torch.ones(8)[part], torch.linspace(0.5, 1.5, 8)[part]
    )


def gradients(network):
    return torch.cat([each.grad.flatten() for each in network.trainable().values()])


def worker_gradients(rank, backbone, folder):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/rendezvous", world_size=2, rank=rank
    )
    network = perturbed_network(backbone)
    own = [batch(slice(start, start + 2)) for start in (4 * rank, 4 * rank + 2)]
    backpropagate(network, own, 8, torch.distributed.all_reduce)
    return gradients(network).numpy()


@pytest.mark.slow
def test_two_accumulating_workers_give_the_gradient_of_the_joined_batch(tiny_dinov2, tmp_path):
    network, whole = perturbed_network(tiny_dinov2), batch()
    logits, residuals = network(whole.pixels, whole.energy)
    real, fake = (
        rows.T @ rows
        for side in (False, True)
        for rows in [residuals[whole.is_fake == side].flatten(0, 1)]
    )
    overlap = (real / real.norm() * fake / fake.norm()).sum()
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, whole.is_fake.float()
    )
    (cross_entropy + SEPARATION_WEIGHT * overlap).backward()

    with multiprocessing.get_context("spawn").Pool(2) as pool:
        both = pool.starmap(worker_gradients, [(rank, tiny_dinov2, tmp_path) for rank in (0, 1)])
    for found in both:
        np.testing.assert_allclose(found, gradients(network), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["dinov2", "clip"])
@torch.no_grad()
def test_scoring_with_merged_lora_equals_the_trained_network(architecture, tiny_dinov2, tmp_path):
    save_tiny_clip(tmp_path)
    backbone, blocks = (tiny_dinov2, (1,)) if architecture == "dinov2" else (str(tmp_path), ())
    network, pixels = perturbed_network(backbone, blocks), batch().pixels[0]
    statistic = Mlorc("mlorc", Head("mlorc", network.layout, network.export(), {}), "perturbed")
    measured = PassRunner("fp32").measure(
        [statistic], {Cut("crop"): pixels.permute(0, 2, 3, 1).numpy()}
    )
    np.testing.assert_allclose(
        measured[statistic.raw_column].values, network([pixels], torch.ones(8))[0], atol=2e-3
    )


def test_the_residual_is_orthogonal_to_the_class_token():
    cls, patches = torch.randn(3, 16), torch.randn(3, 5, 16)
    assert (residual(cls, patches) @ cls[..., None]).abs().max() < 1e-5


def test_met_ramps_up_and_treats_a_pair_alike():
    factors = np.array([energy_factors(np.array([7, 7, 8]), step, 1000) for step in range(1000)])
    treated = factors[:, 0] != 1
    assert (factors[:, 0] == factors[:, 1]).all()
    assert (factors[treated, 0] != factors[treated, 2]).all()
    assert 0.5 <= factors.min() < 0.52 < 1.48 < factors.max() <= 1.5
    np.testing.assert_allclose(
        treated.reshape(4, -1).mean(axis=1), [0.125, 0.375, 0.625, 0.875], atol=0.08
    )


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    tint = Image.new("RGB", (320, 256), "green")  # Plain enough for a tiny random network.
    write_pictures(folder / "real", range(40))
    write_pictures(folder / "fake", range(40, 80), lambda p: Image.blend(p, tint, 0.5))
    return folder


@pytest.fixture
def config(tiny_dinov2, tmp_path):
    def write(extra="", blocks="[1, 2]"):
        backbones = f'backbone = "{tiny_dinov2}"\nvideo_backbone = "{tiny_dinov2}"\n'
        (tmp_path / "train.toml").write_text(
            f"{backbones}blocks = {blocks}\nviews = ['square']\n{extra}"
        )
        return tmp_path / "train.toml"

    return write


def test_each_gpu_gets_a_worker(monkeypatch):
    from nullsift.jobs.training import mlorc

    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 56, "GPU": 7})
    monkeypatch.setattr("ray.nodes", lambda: [{"Resources": {"CPU": 56}}])
    scaling, threads = mlorc._scaling(TrainingSettings("mlorc"))
    assert (scaling.num_workers, threads) == (7, 8)


def test_one_class_is_refused(labelled, config, tmp_path):
    shutil.copytree(labelled / "real", tmp_path / "set" / "real")
    with pytest.raises(UsageError, match="there are 40 and 0"):
        nullsift.train(tmp_path / "set", tmp_path / "model", config=config())
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_pairs_train_and_calibrate_work_on_one_folder(tiny_vae, config, tmp_path):
    photos = write_pictures(tmp_path / "photos", range(290))
    made = nullsift.pairs(photos, tmp_path / "pairs", vae=tiny_vae, unused=0.85)
    assert made.pairs + made.skipped["left unused for calibration"] == 290
    real, fake = (sorted((tmp_path / "pairs" / label).iterdir()) for label in ("real", "fake"))
    assert [file.name for file in real] == [file.name for file in fake]
    assert Image.open(real[0]).size == Image.open(fake[0]).size

    model = nullsift.train(tmp_path / "pairs", tmp_path / "model", config=config())
    assert model.heads[0].results["auc"] > 0.9
    assert "Validation AUC" in (tmp_path / "model" / "README.md").read_text()

    # Hide copies of generated files, which the model has not seen, among the real ones.
    for number, file in enumerate(sorted(photos.iterdir())[:40]):
        Image.open(fake[number % len(fake)]).rotate(90 * (1 + number // len(fake))).save(
            file.with_suffix(".bmp")
        )
    calibration = nullsift.calibrate(photos, tmp_path / "calibration", models=[tmp_path / "model"])
    notes = " ".join(calibration.notes)
    assert f"Left out {made.pairs} images: in a model's training data" in notes
    assert "look generated" in notes
    (row,) = nullsift.Detector(tmp_path / "calibration", alpha=0.2).score(fake[0])
    assert row["flagged"]


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_mlorc_resumes_after_a_worker_is_killed(labelled, config, tmp_path, monkeypatch):
    from nullsift.jobs.training import mlorc

    steps, checkpointed = [], threading.Event()

    class Recorder:
        def __init__(self, *_): ...
        def __exit__(self, *_): ...
        def __enter__(self):
            return self.advance

        def advance(self, count, note):
            steps.append(count + (steps[-1] if steps else 0))
            if steps[-1] == 12:
                checkpointed.set()

    monkeypatch.setattr(mlorc, "progress_bar", Recorder)
    # No probe, so LoRA and the head must learn the classes alone. Two workers share 9 unevenly.
    schedule = "epochs = 4\nbatch_size = 9\nmicro_batch_size = 3\nlearning_rate = 0.003"
    settings = config(f"{schedule}\ncheckpoint_steps = 5", blocks="[]")
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(
            nullsift.train, labelled, tmp_path / "model", method="mlorc", config=settings, workers=2
        )
        while not (checkpointed.wait(0.1) or training.done()):
            continue
        children = psutil.Process().children(recursive=True)
        workers = [each for each in children if each.name().startswith("ray::RayTrainWo")]
        assert len(workers) == 2, training.result()
        workers[0].kill()
        model = training.result()
    assert steps[-1] == 32
    assert steps.count(1) == 1
    (head,) = model.heads
    assert "coefficients" not in head.weights
    assert head.results["auc"] > 0.9


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_a_loss_that_is_not_finite_saves_no_model(labelled, config, tmp_path):
    with pytest.raises(NullsiftError, match="loss is not finite"):
        nullsift.train(
            labelled, tmp_path / "model", method="mlorc", config=config("learning_rate = 1e30")
        )
    assert not (tmp_path / "model" / "model.json").exists()
