"""CLIP's image tower, through open_clip."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from nullsift.detectors.backbones import Taps


def kept_tokens(patches_a_side: int, step: int) -> list[int]:
    """The class token and a sparser grid. Chosen after the position embedding, they keep it."""
    grid = torch.arange(1, 1 + patches_a_side**2).view(patches_a_side, -1)
    return [0, *grid[::step, ::step].flatten().tolist()]


class ClipTrunk(nn.Module):
    """The last layer's patch tokens are projected like its class token; a block's are not."""

    def __init__(self, folder: Path, taps: Taps, patch_step: int) -> None:
        super().__init__()
        import open_clip

        self.visual: Any = open_clip.create_model(f"local-dir:{folder}").visual
        self.taps, self.width = taps, self.visual.output_dim
        blocks = self.visual.transformer.resblocks
        del blocks[taps.deepest(len(blocks)) :]
        for block in blocks:
            if isinstance(block, open_clip.transformer.ResidualAttentionBlock):
                block.attn = SplitAttention(block.attn)
        self.kept = kept_tokens(self.visual.grid_size[0], patch_step)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        tokens = self.visual._embeds(pixels)[:, self.kept]
        tapped: dict[str | int, Tensor] = {}
        for number, block in enumerate(self.visual.transformer.resblocks, 1):
            tapped[number] = tokens = block(tokens)
        if self.taps.cls or self.taps.patches:
            pooled, patches = self.visual._pool(tokens)
            tapped |= {"cls": pooled @ self.visual.proj, "patches": patches @ self.visual.proj}
        return tuple(tapped[name] for name in self.taps.names)


class SplitAttention(nn.Module):
    """open_clip keeps q, k and v in one bare matrix. LoRA needs a layer for each."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        self.heads, self.out_proj = fused.num_heads, fused.out_proj
        self.q_proj, self.k_proj, self.v_proj = map(
            _linear, fused.in_proj_weight.chunk(3), fused.in_proj_bias.chunk(3)
        )

    def forward(self, tokens: Tensor, **_: object) -> Tensor:
        by_head = (
            layer(tokens).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.out_proj(scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2))


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = (nn.Parameter(each.detach().clone()) for each in (weight, bias))
    return layer
