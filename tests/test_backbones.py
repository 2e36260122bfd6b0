"""Every architecture, on tiny random weights, and the real DINOv2-S against transformers."""

from functools import partial

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
import transformers
from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD
from tiny_clip import save_tiny_clip
from torch.nn.functional import conv2d, interpolate, max_pool2d

from nullsift import Cut, UsageError
from nullsift.detectors import statistics
from nullsift.detectors.backbones import Backbone, Taps
from nullsift.detectors.networks import gpu
from nullsift.detectors.networks.preprocessing import IMAGENET, unit_noise
from nullsift.detectors.networks.trunks import load_trunk
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.synthetic import synthetic_picture

PICTURES = [synthetic_picture(seed) for seed in range(3)]
VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
CONVOLUTIONAL = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
ARCHITECTURES = {
    "dinov3_vit": VIT | {"num_register_tokens": 4},
    "beit": VIT,
    "siglip_vision_model": VIT,
    "dinov3_convnext": CONVOLUTIONAL,
    "convnext": CONVOLUTIONAL,
    "resnet": CONVOLUTIONAL,
}


def measure(names, backbone, precision="fp32", pictures=PICTURES):
    built = [statistics.build(name, str(backbone)) for name in names]
    cuts = {each.view.cut for statistic in built for each in statistic.passes}
    pixels = {cut: [np.asarray(cut(picture)) for picture in pictures] for cut in cuts}
    measured = PassRunner(precision).measure(built, pixels)
    return [measured[statistic.raw_column].values for statistic in built]


def as_floats(side, region="whole"):
    pixels = np.stack([Cut(region, side)(picture) for picture in PICTURES])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def assert_usable(names, backbone):
    for values in measure(names, backbone):
        assert np.isfinite(values).all()
        assert len(set(values)) > 1


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_transformers_architectures(architecture, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **ARCHITECTURES[architecture])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    assert_usable(["rigid:0.2", "residual"], tmp_path)
    (patches,) = load_trunk(Backbone(str(tmp_path)), Taps(patches=True), 224)(
        torch.zeros(1, 3, 224, 224)
    )
    assert patches.shape[1] in (14 * 14, 7 * 7)


@torch.no_grad()
def test_rigid_on_clip_matches_open_clip(tmp_path):
    model = save_tiny_clip(tmp_path)
    clean = as_floats(512)
    resized = (
        interpolate(each, 224, mode="bicubic", antialias=True).clamp(0, 1)
        for each in (clean, (clean + 0.2 * unit_noise(512)).clamp(0, 1))
    )
    expected = torch.cosine_similarity(*(model.encode_image((each - 0.5) * 4) for each in resized))
    (ours,) = measure(["rigid:0.2"], tmp_path)
    np.testing.assert_allclose(1 - ours, 1 - expected, rtol=0.05)


@torch.no_grad()
def test_clip_gives_its_blocks_and_can_skip_patches(tmp_path):
    visual, pixels = save_tiny_clip(tmp_path).visual, torch.randn(2, 3, 224, 224)
    expected = visual.forward_intermediates(pixels, output_fmt="NLC", output_extra_tokens=True)
    (second,) = load_trunk(Backbone(str(tmp_path)), Taps(blocks=(2,)), 224)(pixels)
    torch.testing.assert_close(second[:, 1:], expected["image_intermediates"][1])
    torch.testing.assert_close(second[:, :1], expected["image_intermediates_prefix"][1])

    quarter = load_trunk(Backbone(str(tmp_path)), Taps(blocks=(2,)), 224, patch_step=2)
    (before,) = quarter(pixels)
    assert before.shape == (2, 1 + 16, 64)
    pixels[..., 28:56, :] = pixels[..., :, 28:56] = 0
    torch.testing.assert_close(quarter(pixels)[0], before)
    pixels[..., 56:84, 56:84] = 0
    assert (quarter(pixels)[0] - before)[:, 1 + 5].abs().max() > 0.1


@torch.no_grad()
def test_aeroblade(tiny_vae, tmp_path):
    shapes = {0: (4, 3), 2: (4, 4), 5: (8, 4), 7: (8, 8)}
    weights = {f"features.{n}.weight": torch.randn(*shape, 3, 3) for n, shape in shapes.items()}
    weights |= {f"features.{n}.bias": torch.zeros(shape[0]) for n, shape in shapes.items()}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    (ours,) = measure([f"aeroblade:64@{tiny_vae}+{tmp_path}"], "unused")

    def features(pictures):
        layers = torchvision.transforms.Normalize(IMAGENET.mean, IMAGENET.std)(pictures)
        for n in shapes:
            layers = max_pool2d(layers, 2) if n == 5 else layers
            layers = conv2d(layers, weights[f"features.{n}.weight"], padding=1).relu()
        return layers / layers.norm(dim=1, keepdim=True).clamp(1e-12)

    crops = as_floats(64, "crop")
    rebuilt = diffusers.AutoencoderKL.from_pretrained(tiny_vae)(2 * crops - 1).sample / 2 + 0.5
    expected = (features(crops) - features(rebuilt.clamp(0, 1))).square().sum(dim=1).mean((1, 2))
    np.testing.assert_allclose(ours, expected, rtol=1e-3)


@torch.no_grad()
def test_manifold_bias(tiny_vae, tmp_path):
    torch.manual_seed(0)
    sd = tmp_path / "sd"
    parts = {
        "vae": diffusers.AutoencoderKL.from_pretrained(tiny_vae),
        "scheduler": diffusers.DDPMScheduler(),
        "unet": diffusers.UNet2DConditionModel(
            down_block_types=["CrossAttnDownBlock2D"],
            up_block_types=["CrossAttnUpBlock2D"],
            block_out_channels=[32],
            cross_attention_dim=32,
            layers_per_block=1,
        ),
        "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**VIT)),
        "tokenizer": transformers.CLIPTokenizer(model_max_length=8),
    }
    for name, part in parts.items():
        part.save_pretrained(sd / name)
    clip = transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**VIT))
    clip.save_pretrained(tmp_path / "clip")
    (ours,) = measure([f"manifold_bias:32@{sd}+{tmp_path / 'clip'}"], "unused")

    def embed(pictures):
        resized = interpolate(pictures.clamp(0, 1), 224, mode="bicubic", antialias=True)
        colours = torchvision.transforms.Normalize(OPENAI_DATASET_MEAN, OPENAI_DATASET_STD)
        return clip.eval()(colours(resized)).image_embeds

    vae, crop = parts["vae"], as_floats(32, "crop")[:1]
    latent = vae.encode(2 * crop - 1).latent_dist.mode() * vae.config.scaling_factor
    draws = torch.tensor(np.random.RandomState(0).standard_normal((8, latent.numel()))).float()
    noise = (draws / draws.square().mean(1, keepdim=True).sqrt()).view(8, *latent.shape[1:])
    kept = parts["scheduler"].alphas_cumprod[10]
    ids = parts["tokenizer"]([""] * 8, padding="max_length", return_tensors="pt").input_ids
    caption = parts["text_encoder"].eval()(ids).last_hidden_state
    guess = parts["unet"].eval()(kept**0.5 * latent + (1 - kept) ** 0.5 * noise, 10, caption).sample
    h, u = (
        embed(vae.decode(each / vae.config.scaling_factor).sample / 2 + 0.5)
        for each in (guess, noise)
    )
    bias, curvature = (torch.cosine_similarity(h, other).mean() for other in (embed(crop), u))
    expected = 1 + (512**0.5 * bias - h.norm(dim=1).mean() + curvature) / (512**0.5 + 2)
    assert ours[0] == pytest.approx(float(expected), abs=1e-4)
    assert np.ptp(ours) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.003), ("auto", 0.01)])
@torch.no_grad()
def test_rigid_matches_a_plain_transformers_loop(precision, tolerance):
    name = "facebook/dinov2-small"
    model = transformers.AutoModel.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    clean = as_floats(512)
    versions = clean, (clean + 0.1 * unit_noise(512)).clamp(0, 1)
    tokens = (
        model(**processor(each, do_rescale=False, return_tensors="pt")).pooler_output
        for each in versions
    )
    (ours,) = measure(["rigid:0.1"], name, precision)
    np.testing.assert_allclose(ours, torch.cosine_similarity(*tokens), atol=tolerance)


def test_each_pass_runs_once(tiny_dinov2, monkeypatch):
    from nullsift.detectors.networks.encoder import VisionEncoder

    noises, original = [], VisionEncoder.__call__

    def counted(self, pixels, view, taps):
        noises.append(view.noise)
        return original(self, pixels, view, taps)

    monkeypatch.setattr(VisionEncoder, "__call__", counted)
    measure(["rigid:0.05", "rigid:0.1"], tiny_dinov2)
    assert sorted(noises) == [0, 0.05, 0.1]


@torch.no_grad()
def test_trimmed_trunks_and_both_runtimes_agree(tiny_dinov2):
    from nullsift.detectors.networks.cpu import CpuRuntime

    backbone, pixels = Backbone(tiny_dinov2).pinned(), torch.randn(3, 3, 224, 224)
    cls, _, first = load_trunk(backbone, Taps(True, True, (1,)), 224)(pixels)
    for taps, expected in [(Taps(cls=True), cls), (Taps(blocks=(1,)), first)]:
        trunk = load_trunk(backbone, taps, 224)
        on_cpu = CpuRuntime(lambda trunk=trunk: trunk, f"{backbone.revision}{taps}", 224, "fp32")
        torch.testing.assert_close(on_cpu(pixels), [expected], atol=1e-3, rtol=0)
        in_bf16 = gpu.TorchRuntime(trunk, torch.device("cpu"), "bf16")
        torch.testing.assert_close(in_bf16(pixels), [expected], atol=0.08, rtol=0)


@torch.no_grad()
def test_a_long_job_gives_the_same_once_it_is_compiled(tiny_dinov2, monkeypatch):
    monkeypatch.setattr(gpu, "COMPILE_AFTER_FRAMES", 3)
    graphs, pixels = [], torch.randn(3, 3, 224, 224)
    # Tracing is the part that our trunks could break. Generating code would take a minute.
    monkeypatch.setattr(
        torch,
        "compile",
        partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph),
    )
    trunk = load_trunk(Backbone(tiny_dinov2), Taps(cls=True, blocks=(1,)), 224)
    runtime = gpu.TorchRuntime(trunk, torch.device("cpu"), "fp32")
    uncompiled = runtime(pixels)
    assert runtime.is_compiled
    assert not graphs
    torch.testing.assert_close(runtime(pixels), uncompiled)
    assert len(graphs) == 1


@torch.no_grad()
def test_siglip_is_read_from_a_folder_with_both_towers(tmp_path):
    config = transformers.SiglipConfig(text_config=VIT | {"vocab_size": 9}, vision_config=VIT)
    model, pixels = transformers.SiglipModel(config).eval(), torch.randn(2, 3, 224, 224)
    model.save_pretrained(tmp_path)
    first, last = load_trunk(Backbone(str(tmp_path)), Taps(blocks=(1, 2)), 224)(pixels)
    expected = model.vision_model(pixels, output_hidden_states=True)
    torch.testing.assert_close(first[:, 1:], expected.hidden_states[1])
    torch.testing.assert_close(last[:, 0], expected.pooler_output)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rigd", "unknown statistic"),
        ("rigid:lots", "must be above 0"),
        ("os.path", "not a subclass"),
        ("residual", "holds no weights"),
    ],
)
def test_wrong_names_are_explained(name, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        statistics.build(name, str(tmp_path))


def test_gated_weights_say_what_to_do(monkeypatch):
    def refuse(*_, **__):
        raise OSError("401 Client Error: gated repo")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(UsageError, match=r"gated repo.*accept its terms.*HF_TOKEN"):
        statistics.build("rigid", "facebook/dinov3-vits16-pretrain-lvd1689m")
