"""The built-in calibration under each precision and backend, on a labelled manifest of images.

Run `python -m benchmarks.precision MANIFEST`. Its columns are `path` and `label` (real or fake).
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

import nullsift
from nullsift.detectors.backbones import Precision
from nullsift.detectors.networks import cpu
from nullsift.detectors.networks.encoder import Runtime
from nullsift.detectors.networks.gpu import TorchRuntime, current_device, is_fast_at_bf16

HAS_BF16 = is_fast_at_bf16(current_device())


class SumsInFp32(TorchFunctionMode):
    """What bf16 hardware does: sum in fp32 and round once."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (conv2d, linear, scaled_dot_product_attention):
            args, kwargs = tree_map_only(Tensor, Tensor.float, (args, kwargs or {}))
            return function(*args, **kwargs).bfloat16()
        return function(*args, **kwargs or {})


def in_pytorch(
    build: Callable[[], nn.Module], _: str, __: int, precision: Precision, ___: int
) -> Runtime:
    """The runtime that GPUs use."""
    runtime = TorchRuntime(build(), current_device(), precision)

    def run(pixels: Tensor) -> list[Tensor]:
        with nullcontext() if HAS_BF16 else SumsInFp32():
            return runtime(pixels)

    return run


manifest = pd.read_csv(sys.argv[1])
paths, is_fake = Path(sys.argv[1]).parent / manifest["path"], manifest["label"] == "fake"
ways = [("OpenVINO", "fp32"), ("PyTorch", "bf16")]
if HAS_BF16:  # Otherwise OpenVINO would run it in fp32.
    ways.append(("OpenVINO", "bf16"))
exact = None
for backend, precision in ways:
    with patch.object(cpu, "CpuRuntime", in_pytorch) if backend == "PyTorch" else nullcontext():
        rows = pd.DataFrame(nullsift.Detector(resources=nullsift.Resources(precision)).score(paths))
    exact = rows if exact is None else exact
    real, moved = rows["p_value"][~is_fake], rows["score"] - exact["score"]
    print(
        f"{backend} {precision}: AUC {roc_auc_score(is_fake, rows['score']):.4f}; of {len(real)} "
        f"real, {[int((real <= alpha).sum()) for alpha in (0.01, 0.05, 0.2)]} at 0.01, 0.05 and "
        f"0.2; scores move by {moved.mean():+.3f} ± {moved.std():.3f}, where files differ by "
        f"{exact['score'].std():.2f}"
    )
