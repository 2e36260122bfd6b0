"""Each preset beside its paper's way, with random weights. Needs only PyTorch and transformers.

Run `python -m benchmarks.gpu`. Both sides start from uint8 views in host memory.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import interpolate

from nullsift.detectors.artefacts import prefixed
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.mlorc.model import LORA_TARGETS, LowRankHead
from nullsift.detectors.models import Head, Layout
from nullsift.detectors.networks.gpu import COMPILE_AFTER_FRAMES, current_device
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.compact import CompactProbe
from nullsift.detectors.statistics.mlorc import Mlorc
from nullsift.detectors.statistics.residual import residual
from nullsift.detectors.statistics.rigid import Rigid
from nullsift.detectors.statistics.stall import StallSpatial
from nullsift.detectors.views import Cut

SIGMAS = 0.05, 0.1
LORA_RANK = 32
GATE_SHARE = 1 / 3
DINOV2 = {"model_type": "dinov2", "patch_size": 14, "image_size": 518}
DINOV3 = {"model_type": "dinov3_vit", "num_register_tokens": 4}
# A configuration, and a transformer's width and depth.
NETWORKS: dict[str, tuple[dict[str, Any], int, int]] = {
    "dinov2-l": (DINOV2, 1024, 24),
    "dinov3-s": (DINOV3, 384, 12),
    "dinov3-l": (DINOV3, 1024, 24),
    "dinov3-h+": (DINOV3 | {"use_gated_mlp": True, "hidden_act": "silu"}, 1280, 32),
    "clip-l": ({"model_type": "clip_vision_model", "patch_size": 14}, 1024, 24),
    "convnext-b": ({"model_type": "convnext", "depths": [3, 3, 27, 3]}, 128, 0),
}
Build = Callable[[str], tuple[Backbone, Any]]
# Our statistics, and the paper's way from a batch in 0 to 1 to its results.
Sides = tuple[Sequence[Statistic], Callable[[Tensor], list[Tensor]]]


def default(build: Build) -> Sides:
    """Against the whole network in fp32. The gate lets `GATE_SHARE` of the pictures on."""
    backbone, model = build("clip-l")
    layout = Layout("image", backbone, ("square",), (12, 15, 18, 21))
    look = Layout("image", backbone, ("square",), (9, 12, 15), patch_step=2)
    rng = np.random.default_rng(0)

    def embedding(read: Layout, width: int) -> dict[str, np.ndarray]:
        size = 2 * len(read.blocks) * model.config.hidden_size
        shapes = {"coefficients": size, "mean": size, "scale": size, "intercept": 1}
        shapes_of_all = {**shapes, "components": (size, width - 1)}
        return {name: rng.normal(0, 0.01, shape) for name, shape in shapes_of_all.items()}

    weights = embedding(layout, 704) | prefixed("look", embedding(look, 320))
    head = Head("compact", layout, weights | {"threshold": np.zeros(1)}, {}, look)
    statistic = CompactProbe("probe", head, "random")
    assert statistic.gate
    first = statistic.gate.look
    scores = PassRunner().measure([first], random_pixels([first], 16))[first.raw_column].values
    threshold = float(np.quantile(scores[:, 0], 1 - GATE_SHARE))
    statistic.gate = replace(statistic.gate, threshold=threshold)
    return [statistic], lambda batch: [model(batch).pooler_output]


def realstats(build: Build) -> Sides:
    """Against fp32, with a clean and a noisy pass for each statistic."""
    networks = [build(name) for name in ("dinov2-l", "clip-l", "dinov3-s", "convnext-b")]

    def rigid(model: nn.Module, batch: Tensor, sigma: float) -> Tensor:
        versions = batch, (batch + sigma * torch.randn_like(batch)).clamp(0, 1)
        resized = (interpolate(each, 256, mode="bicubic", antialias=True) for each in versions)
        return torch.cosine_similarity(
            *(model(each[..., 16:240, 16:240]).pooler_output for each in resized)
        )

    ours = [Rigid("rigid", backbone, str(sigma)) for backbone, _ in networks for sigma in SIGMAS]
    return ours, lambda batch: [rigid(m, batch, sigma) for _, m in networks for sigma in SIGMAS]


def stall(build: Build) -> Sides:
    """Against fp32. Its rate counts frames."""
    backbone, model = build("dinov3-l")
    return [StallSpatial("stall", backbone)], lambda batch: [model(batch).pooler_output]


def mlorc(build: Build) -> Sides:
    """Against bf16 autocast, with LoRA unmerged."""
    backbone, model = build("dinov3-h+")
    width = model.config.hidden_size
    head = LowRankHead(width)
    weights = {f"head/{name}": each.numpy() for name, each in head.state_dict().items()}
    for name, layer in model.named_modules():
        if name.endswith(tuple(LORA_TARGETS)):
            lora = nn.Sequential(
                nn.Linear(width, LORA_RANK, False), nn.Linear(LORA_RANK, width, False)
            )
            for part, linear in zip("AB", lora, strict=True):
                weights[f"lora/model.{name}.lora_{part}"] = linear.weight.detach().numpy().copy()
            lora.to(model.device)
            layer.register_forward_hook(lambda _, inputs, out, lora=lora: out + lora(*inputs))
    head.to(model.device)

    def plain(batch: Tensor) -> list[Tensor]:
        with torch.autocast(batch.device.type, torch.bfloat16):
            tokens = model(batch).last_hidden_state
            patches = tokens[:, 1 + model.config.num_register_tokens :]
            return [head(tokens[:, 0], residual(tokens[:, 0], patches))]

    layout = Layout("image", backbone, ("jpeg_crop",), ())
    return [Mlorc("mlorc", Head("mlorc", layout, weights, {}), "random")], plain


def random_network(name: str, folder: Path, tiny: bool) -> tuple[Backbone, Any]:
    settings, width, depth = NETWORKS[name]
    width, depth = (64, min(depth, 21 if name == "clip-l" else 4)) if tiny else (width, depth)
    if depth:
        sizes = {"hidden_size": width, "num_hidden_layers": depth}
        sizes |= {"num_attention_heads": width // 64, "intermediate_size": 4 * width}
    else:
        sizes = {"hidden_sizes": [width // (8 if tiny else 1) * 2**stage for stage in range(4)]}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**settings, **sizes)
    )
    model.save_pretrained(folder / name)
    return Backbone(str(folder / name)).pinned(), model.to(current_device()).eval()


def random_pixels(statistics: Sequence[Statistic], count: int) -> dict[Cut, Any]:
    cuts = {needed.view.cut for each in statistics for needed in each.passes}
    rng = np.random.default_rng(0)
    return {
        cut: rng.integers(256, size=(count, cut.size, cut.size, 3), dtype=np.uint8) for cut in cuts
    }


@torch.no_grad()
def compare(sides: Sides, batch_size: int, warm_up: int, seconds: float) -> tuple[float, float]:
    """Frames a second: the paper's, then ours."""
    statistics, plain = sides
    pixels, runner = random_pixels(statistics, batch_size), PassRunner()
    first = torch.from_numpy(next(iter(pixels.values()))).permute(0, 3, 1, 2)

    def rate(work: Callable[[], object], calls_first: int) -> float:
        for _ in range(calls_first):
            work()
        calls, started = 0, time.perf_counter()
        while not calls or time.perf_counter() - started < seconds:
            work()
            calls += 1
        return calls * batch_size / (time.perf_counter() - started)

    return (
        rate(lambda: [each.cpu() for each in plain(first.to(runner.device) / 255)], 2),
        rate(lambda: runner.measure(statistics, pixels), warm_up),
    )


if __name__ == "__main__":
    presets = {each.__name__: each for each in (default, realstats, stall, mlorc)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(presets), help=", ".join(presets))
    parser.add_argument("--tiny", action="store_true", help="narrow networks, to try it on a CPU")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: on the CPU")
    for preset in options.presets:
        size = 2 if options.tiny else {"stall": 16, "default": 256}.get(preset, 64)
        effort = (1, 0.0) if options.tiny else (4 * COMPILE_AFTER_FRAMES // size, 5.0)
        with tempfile.TemporaryDirectory() as scratch:
            sides = presets[preset](lambda name: random_network(name, Path(scratch), options.tiny))
            theirs, ours = compare(sides, size, *effort)
        print(f"{preset}: the paper's way {theirs:.0f}/s, ours {ours:.0f}/s, {ours / theirs:.1f}x")
