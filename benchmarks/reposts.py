"""What each kind of frame does to the built-in's flags, on a labelled manifest of images.

Run `python -m benchmarks.reposts MANIFEST`. Its columns are `path` and `label` (real or fake).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nullsift
from benchmarks.frames import FRAMES

manifest = pd.read_csv(sys.argv[1])
is_fake, detector = (manifest["label"] == "fake").to_numpy(), nullsift.Detector()
pictures = [Image.open(Path(sys.argv[1]).parent / path).convert("RGB") for path in manifest["path"]]
reals = [picture for picture, fake in zip(pictures, is_fake, strict=True) if not fake]


def framed(kind: str, seed: int) -> Image.Image:
    rng = np.random.default_rng(seed)
    others = [reals[number] for number in rng.choice(len(reals), 3, replace=False)]
    return FRAMES[kind](pictures[seed], rng, **({"others": others} if kind == "collage" else {}))[0]


for kind in ("bare", *FRAMES):
    given = pictures if kind == "bare" else [framed(kind, seed) for seed in range(len(pictures))]
    flagged = np.array([bool(row["flagged"]) for row in detector.score(given)])
    print(
        f"{kind}: {flagged[is_fake].sum()} of {is_fake.sum()} generated and "
        f"{flagged[~is_fake].sum()} of {len(reals)} real pictures flagged",
        flush=True,
    )
