"""Running a trunk on a CPU through OpenVINO, which comes closer to the matmul peak than PyTorch."""

import math
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import huggingface_hub
import torch
from filelock import FileLock
from torch import Tensor, nn

from nullsift.detectors.backbones import Precision
from nullsift.detectors.identity import fingerprint, fingerprint_bytes

# OpenVINO reports each import to its maker, unless this module is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

# All that decides what a converted network computes, beside its weights.
TRACED_LIBRARIES = "openvino", "torch", "transformers", "open_clip_torch", "timm"
TRACED_FILES = "trunks.py", "clip.py"


class CpuRuntime:
    """One request per thread, of at most `group` frames. Each core then runs on its own."""

    def __init__(
        self,
        build: Callable[[], nn.Module],
        key: str,
        side: int,
        precision: Precision,
        group: int = 1,
    ) -> None:
        self.group = group
        core = openvino.Core()
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        threads = torch.get_num_threads()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if has_bf16 and precision != "fp32" else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": threads,
            "ENABLE_CPU_PINNING": False,  # Every actor would pin itself to the same cores.
        }
        self.model = core.compile_model(_converted(build, key, side, group), "CPU", settings)
        self.requests = [self.model.create_infer_request() for _ in range(threads)]

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        shapes = (port.partial_shape[1:].to_shape() for port in self.model.outputs)
        outputs = [torch.empty(len(pixels), *shape) for shape in shapes]
        threads = len(self.requests)
        rounds = math.ceil(len(pixels) / (self.group * threads))
        requests = min(len(pixels), rounds * threads)
        pieces = zip(*(each.tensor_split(requests) for each in (pixels, *outputs)), strict=True)
        for index, (frames, *results) in enumerate(pieces):
            request = self.requests[index % threads]
            request.wait()
            request.set_input_tensor(_shared(frames))
            for number, result in enumerate(results):
                request.set_output_tensor(number, _shared(result))
            request.start_async()
        for request in self.requests:
            request.wait()
        return outputs


def _shared(tensor: Tensor) -> openvino.Tensor:
    return openvino.Tensor(tensor.numpy(), shared_memory=True)


def _converted(build: Callable[[], nn.Module], key: str, side: int, group: int) -> Path:
    """The converted network, cached beside the hub's weights: later starts skip transformers."""
    folder = huggingface_hub.cached_assets_path("nullsift", "openvino")
    model = folder / f"{fingerprint(key, side, group, _code_version())}.xml"
    complete = model.with_suffix(".complete")
    with FileLock(model.with_suffix(".lock")), warnings.catch_warnings(action="ignore"):
        if not complete.exists():
            example = torch.zeros(min(group, 2), 3, side, side)
            shape = [1 if group == 1 else -1, 3, side, side]
            converted = openvino.convert_model(build(), example_input=example, input=[shape])
            openvino.save_model(converted, model, compress_to_fp16=False)
            complete.touch()
    return model


def _code_version() -> list[str]:
    sources = (Path(__file__).with_name(name).read_bytes() for name in TRACED_FILES)
    return [*map(version, TRACED_LIBRARIES), *map(fingerprint_bytes, sources)]
