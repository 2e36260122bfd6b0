"""The stored form of models and calibrations: versioned JSON beside safetensors. No pickle."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from nullsift.detectors.errors import MissingError, UsageError
from nullsift.detectors.identity import fingerprint_bytes

FORMAT = 2

# Reads a file of the artefact's folder by its relative name.
ReadFile = Callable[[str], bytes]
Arrays = Mapping[str, np.ndarray]


def pack(noun: str, description: Mapping[str, Any], arrays: Arrays) -> dict[str, bytes]:
    """The files in the order to write them: the JSON comes last and vouches for the arrays."""
    tensors = safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()})
    header = {"format": FORMAT, "arrays": fingerprint_bytes(tensors), **description}
    return {f"{noun}.safetensors": tensors, f"{noun}.json": json.dumps(header, indent=1).encode()}


def unpack(noun: str, read: ReadFile) -> tuple[dict[str, Any], Arrays, dict[str, bytes]]:
    """The description, the arrays, and the files that held them."""
    try:
        header = json.loads(text := read(f"{noun}.json"))
        if header["format"] > FORMAT:
            raise UsageError(
                f"the {noun} has format {header['format']}: upgrade nullsift to read it"
            )
        tensors = read(f"{noun}.safetensors")
    except MissingError as error:
        raise UsageError(f"not a {noun} folder: {error}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{noun}.json is damaged: {error!r}") from error
    verify(f"{noun}.safetensors", tensors, header.get("arrays"), noun)
    return (
        header,
        safetensors.numpy.load(tensors),
        {f"{noun}.safetensors": tensors, f"{noun}.json": text},
    )


def verify(name: str, data: bytes, fingerprint: str | None, noun: str) -> None:
    """Refuse a file that is not the one that the artefact vouches for."""
    if fingerprint_bytes(data) != fingerprint:
        raise UsageError(f"{name} is damaged, or belongs to another {noun}")


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
