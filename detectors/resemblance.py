"""Recognising a picture that was saved again, resized or compressed."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE = 64
SAMPLE_SIDE = 6 * SIDE
FREQUENCIES = 16
HASH_BYTES = FREQUENCIES**2 // 8
# Unrelated pictures differ in about half of the 256 bits.
MAX_DIFFERING_BITS = 32
NEIGHBOURS = 2

_WAVES = np.cos(np.outer(np.arange(1, FREQUENCIES + 1), np.arange(SIDE) + 0.5) * np.pi / SIDE)


def perceptual_hash(pictures: Sequence[Image.Image]) -> bytes:
    """The signs of the low frequencies. Give the first frame of each of a file's windows."""
    spectrum = _WAVES @ sum(map(_small_and_grey, pictures), np.zeros((SIDE, SIDE))) @ _WAVES.T
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


def _small_and_grey(picture: Image.Image) -> np.ndarray:
    if picture.width * picture.height > SAMPLE_SIDE**2:  # Reading every pixel would take 10 ms.
        picture = picture.resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.NEAREST)
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX).convert("L"))


def near_pairs(hashes: np.ndarray) -> np.ndarray:
    """Pairs of rows that show one picture, as (2, pairs), from hashes as (files, HASH_BYTES).

    Comparing all pairs would not scale. Sorted by any stretch of bits that they agree on,
    near-copies lie side by side, so each stretch gets a turn.
    """
    words, pairs = hashes.view(np.uint64), [np.empty((2, 0), np.int64)]
    for stretch in hashes.view(np.uint32).T:
        order = np.argsort(stretch)
        ordered = words.take(order, axis=0)
        for step in range(1, NEIGHBOURS + 1):
            differing = sum(np.bitwise_count(ordered[step:] ^ ordered[:-step]).T.astype(np.int16))
            close = np.flatnonzero(differing <= MAX_DIFFERING_BITS)
            pairs.append(np.stack([order[close], order[close + step]]))
    return np.concatenate(pairs, axis=1)
