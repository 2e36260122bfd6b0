"""Holds a VAE, and turns each decoded photo into an aligned pair."""

import io
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from nullsift.actors import rows
from nullsift.detectors import hub
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.identity import KEY_RANGE, content_keys
from nullsift.detectors.networks.diffusion import Autoencoder
from nullsift.detectors.pairing import align
from nullsift.detectors.views import Cut


class Pairer:
    def __init__(
        self, vae: Backbone, cuts: Sequence[Cut], unused: float, save: Callable[[str, bytes], None]
    ) -> None:
        self.autoencoder = Autoencoder(hub.weights_folder(vae.name, vae.revision))
        self.cuts, self.unused, self.save = cuts, unused, save

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        status, reason = batch["status"].to_pylist(), batch["reason"].to_pylist()
        for row in rows.readable(batch):
            digest = batch["sha256"][row].as_py()
            (key,) = content_keys([digest])
            if key < self.unused * KEY_RANGE:
                status[row], reason[row] = "abstained", "left unused for calibration"
                continue
            rng = np.random.default_rng(key)
            cut = self.cuts[int(rng.integers(len(self.cuts)))]
            real = Image.fromarray(rows.frames_of(batch, cut.column, row, cut.size)[0])
            for label, picture in (("fake", align(real, self._rebuild(real), rng)), ("real", real)):
                buffer = io.BytesIO()
                picture.save(buffer, "PNG")
                self.save(f"{label}/{digest}.png", buffer.getvalue())
        yield rows.with_outcomes(batch, status, reason)

    @torch.no_grad()
    def _rebuild(self, picture: Image.Image) -> Image.Image:
        pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None]
        rebuilt = self.autoencoder.decode(self.autoencoder.encode(pixels))
        return Image.fromarray(rebuilt[0].permute(1, 2, 0).round().byte().cpu().numpy())
