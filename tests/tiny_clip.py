import json

import open_clip
import safetensors.torch
import torch

COLOURS = {"mean": [0.5] * 3, "std": [0.25] * 3}


def save_tiny_clip(folder):
    """Random weights, in the files that open_clip publishes."""
    torch.manual_seed(0)
    config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 224, "layers": 3, "width": 64, "patch_size": 28},
        "text_cfg": {"vocab_size": 10, "width": 8, "heads": 1, "layers": 1},
    }
    model = open_clip.CLIP(**config).eval()
    (folder / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": COLOURS})
    )
    safetensors.torch.save_model(model, folder / "open_clip_model.safetensors")
    return model
