"""Stable identifiers."""

import hashlib
import json
from collections.abc import Iterable, Mapping

import numpy as np

KEY_DIGITS = 15
KEY_RANGE = 16**KEY_DIGITS


def fingerprint(*parts: object) -> str:
    """A short hash of plain values, equal across runs and machines."""
    return fingerprint_bytes(json.dumps(parts, sort_keys=True).encode())


def fingerprint_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def fingerprint_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    return fingerprint({name: fingerprint_bytes(each.tobytes()) for name, each in arrays.items()})


def content_keys(digests: Iterable[str]) -> np.ndarray:
    """Hex digests as uniform numbers below `KEY_RANGE`, to split and recognise files by."""
    return np.fromiter((int(digest[:KEY_DIGITS], 16) for digest in digests), np.int64)
