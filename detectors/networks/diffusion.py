"""Networks from diffusers: the autoencoder for pairs, and those of AEROBLADE and ManifoldBias."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, interpolate, normalize

from nullsift.detectors.backbones import Taps, Tokens
from nullsift.detectors.networks.gpu import current_device, is_fast_at_bf16
from nullsift.detectors.networks.preprocessing import normalise
from nullsift.detectors.prescription import Prescription
from nullsift.detectors.views import View

CLIP_COLOURS = Prescription(
    (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
)
NOISE_DRAWS = 8
TIMESTEP = 10

for library in (diffusers, transformers):
    library.utils.logging.set_verbosity_error()
    library.utils.logging.disable_progress_bar()


class Autoencoder:
    """A Stable Diffusion VAE. Pixels go in and out in the range 0 to 255."""

    def __init__(self, folder: Path, bf16: bool = True) -> None:
        device = current_device()
        self.dtype = torch.bfloat16 if bf16 and is_fast_at_bf16(device) else torch.float32
        model = diffusers.AutoencoderKL.from_pretrained(folder, torch_dtype=self.dtype)
        self.model: Any = model.to(device, memory_format=torch.channels_last).eval()

    def encode(self, pixels: Tensor) -> Tensor:
        latents = self.model.encode(
            (pixels / 127.5 - 1).to(self.model.device, self.dtype)
        ).latent_dist.mode()
        return latents.float() * self.model.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        decoded = self.model.decode(
            (latents / self.model.config.scaling_factor).to(self.dtype)
        ).sample
        return ((decoded.float() + 1) * 127.5).clamp(0, 255)


class ReconstructionError:
    """AEROBLADE's network: how far a reconstruction is off, in VGG's second block."""

    def __init__(self, vae: Path, vgg: Path) -> None:
        self.autoencoder = Autoencoder(vae, bf16=False)
        weights = safetensors.torch.load_file(vgg / "model.safetensors")

        def convolution(index: int) -> nn.Module:
            own = {part: weights[f"features.{index}.{part}"] for part in ("weight", "bias")}
            layer = nn.Conv2d(own["weight"].shape[1], own["weight"].shape[0], 3, padding=1)
            layer.load_state_dict(own)
            return nn.Sequential(layer, nn.ReLU())

        blocks = convolution(0), convolution(2), nn.MaxPool2d(2), convolution(5), convolution(7)
        self.vgg = nn.Sequential(*blocks).to(current_device())

    def __call__(self, pixels: Tensor, view: View, taps: Taps) -> Tokens:
        def distance(frame: Tensor) -> Tensor:
            both = frame, self.autoencoder.decode(self.autoencoder.encode(frame))
            original, rebuilt = (normalize(self.vgg(normalise(each)), dim=1) for each in both)
            return (original - rebuilt).square().sum(dim=1).flatten(1)

        return Tokens(
            pixels, {"distance": torch.cat([distance(frame) for frame in pixels.split(1)])}
        )


class ManifoldProbe:
    """ManifoldBias's network: CLIP's view of the noise that Stable Diffusion predicts."""

    def __init__(self, stable_diffusion: Path, clip: Path) -> None:
        device = current_device()
        self.autoencoder = Autoencoder(stable_diffusion / "vae", bf16=False)
        self.unet = diffusers.UNet2DConditionModel.from_pretrained(stable_diffusion / "unet").to(
            device
        )
        self.scheduler = diffusers.DDPMScheduler.from_pretrained(stable_diffusion / "scheduler")
        self.clip = transformers.CLIPVisionModelWithProjection.from_pretrained(clip).to(device)
        tokenizer = transformers.CLIPTokenizer.from_pretrained(stable_diffusion / "tokenizer")
        text_encoder = transformers.CLIPTextModel.from_pretrained(stable_diffusion / "text_encoder")
        ids = tokenizer("", padding="max_length", return_tensors="pt").input_ids
        self.caption = text_encoder(ids).last_hidden_state.to(device)

    def __call__(self, pixels: Tensor, view: View, taps: Taps) -> Tokens:
        return Tokens(
            pixels,
            {"criterion": torch.stack([self._criterion(frame) for frame in pixels.split(1)])},
        )

    def _criterion(self, frame: Tensor) -> Tensor:
        latent = self.autoencoder.encode(frame)
        draws = np.random.RandomState(0).standard_normal((NOISE_DRAWS, latent.numel()))
        noises = normalize(torch.from_numpy(draws).to(latent), dim=1) * latent.numel() ** 0.5
        step, image, terms = torch.tensor([TIMESTEP], device=latent.device), self._embed(frame), []
        root = image.shape[1] ** 0.5
        for noise in noises.view(NOISE_DRAWS, *latent.shape):
            predicted = self.unet(
                self.scheduler.add_noise(latent, noise, step), step, self.caption
            ).sample
            guess, truth = (
                self._embed(self.autoencoder.decode(each)) for each in (predicted, noise)
            )
            terms.append(
                root * cosine_similarity(image, guess)
                - guess.norm(dim=1)
                + cosine_similarity(guess, truth)
            )
        return 1 + torch.cat(terms).mean() / (root + 2)

    def _embed(self, pixels: Tensor) -> Tensor:
        resized = interpolate(
            pixels.float(), self.clip.config.image_size, mode="bicubic", antialias=True
        )
        return self.clip(normalise(resized, CLIP_COLOURS)).image_embeds


NETWORKS: dict[str, Callable[[Path, Path], Callable[[Tensor, View, Taps], Tokens]]] = {
    each.__name__: each for each in (ReconstructionError, ManifoldProbe)
}
