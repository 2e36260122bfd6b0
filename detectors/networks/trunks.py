"""Every supported architecture behind one forward: normalised pixels in, tapped tokens out."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nullsift.detectors import hub
from nullsift.detectors.backbones import Adapter, Backbone, ClassifierBackbone, Taps
from nullsift.detectors.errors import UsageError
from nullsift.detectors.networks.clip import ClipTrunk, kept_tokens


def load_trunk(backbone: Backbone, taps: Taps, side: int, patch_step: int = 1) -> nn.Module:
    """A module that maps (frames, 3, side, side) to one tensor for each of `taps.names`."""
    folder = hub.weights_folder(backbone.name, backbone.revision)
    trunk: nn.Module
    if isinstance(backbone, ClassifierBackbone):
        trunk = ClassifierTrunk(folder)
    elif (folder / "open_clip_config.json").exists():
        trunk = ClipTrunk(folder, taps, patch_step)
    else:
        trunk = TransformersTrunk(folder, taps, side, patch_step)
    trunk.eval().requires_grad_(False)
    if backbone.adapter:
        _merge(trunk, backbone.adapter)
    return trunk


class TransformersTrunk(nn.Module):
    """DINOv2, DINOv3, CLIP, SigLIP, BEiT, ConvNeXt, ResNet and their like."""

    def __init__(self, folder: Path, taps: Taps, side: int, patch_step: int) -> None:
        super().__init__()
        transformers = _quiet_transformers()
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config = getattr(config, "vision_config", config)  # A text tower stays on disk.
        self.model: Any = transformers.AutoModel.from_pretrained(
            folder, config=config, dtype=torch.float32, trust_remote_code=False
        )
        self.taps = taps
        has_class_token = config.model_type != "siglip_vision_model"
        # The tokens before the patches.
        self.prefix = has_class_token + getattr(config, "num_register_tokens", 0)
        self.depth = getattr(config, "num_hidden_layers", None) or len(config.depths)
        self.width = getattr(config, "hidden_size", None)
        deepest = taps.deepest(self.depth)
        if config.model_type.startswith(("dinov2", "dinov3_vit", "siglip", "clip")):
            blocks = next(part for part in self.model.modules() if isinstance(part, nn.ModuleList))
            del blocks[deepest:]
            if config.model_type.startswith("dino") and not (
                taps.patches or deepest in taps.blocks
            ):
                # The last MLP sees the class token alone; the sum that follows broadcasts it.
                last_norm = blocks[-1].get_submodule("norm2")
                last_norm.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],))
        if config.model_type.startswith("dinov2"):
            self._fix_positions(side)
        if patch_step > 1:
            if config.model_type != "clip_vision_model":
                raise UsageError(f"a gate needs CLIP as its backbone, not {config.model_type}")
            kept = kept_tokens(side // config.patch_size, patch_step)
            self.model.embeddings.register_forward_hook(lambda _, __, tokens: tokens[:, kept])

    def _fix_positions(self, side: int) -> None:
        """DINOv2 would interpolate its position embedding again on every call."""
        embeddings, config = self.model.embeddings, self.model.config
        tokens = torch.empty(1, 1 + (side // config.patch_size) ** 2, config.hidden_size)
        positions = embeddings.interpolate_pos_encoding(tokens, side, side).detach()
        embeddings.position_embeddings = nn.Parameter(positions)
        embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.model(pixels, output_hidden_states=bool(self.taps.blocks))
        last = output.last_hidden_state
        cls = last[:, 0] if last.ndim == 3 and self.prefix else output.pooler_output.flatten(1)
        tapped: dict[str | int, Tensor] = {"cls": cls, "patches": self._tokens(last)[:, 1:]}
        tapped |= {block: self._tokens(output.hidden_states[block]) for block in self.taps.blocks}
        if not self.prefix and self.depth in tapped:
            # SigLIP's pooled output, which says more than another mean.
            tapped[self.depth] = torch.cat([cls[:, None], tapped[self.depth][:, 1:]], dim=1)
        return tuple(tapped[name] for name in self.taps.names)

    def _tokens(self, hidden: Tensor) -> Tensor:
        """The class token and the patches. Where a net has none, their mean stands in."""
        if hidden.ndim == 4 or not self.prefix:
            patches = hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden
            return torch.cat([patches.mean(dim=1, keepdim=True), patches], dim=1)
        return (
            torch.cat([hidden[:, :1], hidden[:, self.prefix :]], dim=1)
            if self.prefix > 1
            else hidden
        )


class ClassifierTrunk(nn.Module):
    """Any image classifier of transformers, which also wraps those of timm."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model: Any = _quiet_transformers().AutoModelForImageClassification.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.model(pixels).logits,)


def _quiet_transformers() -> Any:
    import transformers  # Slow to import, and not needed once a network is converted.

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _merge(trunk: nn.Module, adapter: Adapter) -> None:
    for name, layer in trunk.named_modules():
        if isinstance(layer, nn.Linear) and f"{name}.lora_A" in adapter.weights:
            down, up = (
                torch.tensor(adapter.weights[f"{name}.lora_{part}"]).float() for part in "AB"
            )
            layer.weight += up @ down  # Alpha equals the rank.
