"""Finding weights on the Hugging Face hub or in a folder, with errors that say what to do."""

import hashlib
import json
import zipfile
from pathlib import Path

import safetensors

from nullsift.detectors.errors import UsageError

# By the weights' suffix. Pickled weights are fetched only from repositories that have no others.
DOWNLOAD_PATTERNS = {
    ".safetensors": ["*.json", "*.txt", "*model.safetensors", "model-*.safetensors"],
    ".bin": ["*.json", "pytorch_model*.bin"],
}


def weights_folder(name: str, revision: str | None = None) -> Path:
    """A local folder with the whole model, downloaded if need be."""
    folder = Path(name) if Path(name).is_dir() else _snapshot(name, revision)
    if not _weight_files(folder):
        raise UsageError(f"the folder {name} holds no weights (.safetensors or .bin)")
    if fault := _missing_shard(folder) or _cut_off_file(folder):
        raise UsageError(f"the weights of {name} are incomplete: {fault}")
    return folder


def pin(name: str, revision: str | None = None) -> tuple[str, str]:
    """The name and revision that always give these weights: a commit, or a folder's hash."""
    folder = weights_folder(name, revision)
    if not Path(name).is_dir():
        return name, folder.name
    digest = hashlib.sha256()
    for file in _weight_files(folder):
        with file.open("rb") as weights:
            digest.update(hashlib.file_digest(weights, "sha256").digest())
    if revision not in (None, digest.hexdigest()):
        raise UsageError(f"the weights in {name} have changed: restore them, or calibrate again")
    return str(folder.resolve()), digest.hexdigest()


def _snapshot(name: str, revision: str | None) -> Path:
    """From the cache if that holds every file, so that a finished download needs no network."""
    import huggingface_hub as hub  # Slow to import.

    for offline in (True, False):
        for suffix, patterns in DOWNLOAD_PATTERNS.items():
            try:
                # Offline, this fails if a file of the repository's cached listing is absent.
                folder = Path(
                    hub.snapshot_download(
                        name, revision=revision, allow_patterns=patterns, local_files_only=offline
                    )
                )
            except Exception as error:
                if offline:
                    continue
                raise UsageError(_advice(name, error)) from error
            if any(folder.rglob(f"*{suffix}")) and not (offline and _missing_shard(folder)):
                return folder
    raise UsageError(f"the hub repository {name} holds no PyTorch weights")


def _missing_shard(folder: Path) -> str | None:
    for index in folder.rglob("*.index.json"):
        try:
            names = set(json.loads(index.read_bytes())["weight_map"].values())
        except (ValueError, KeyError):
            return f"{index} is damaged"
        absent = sorted(name for name in names if not (index.parent / name).exists())
        # With no shard at all, the index is that of another format.
        if 0 < len(absent) < len(names):
            return f"{index.parent / absent[0]} is missing"
    return None


def _cut_off_file(folder: Path) -> str | None:
    for file in _weight_files(folder):
        if not _is_whole(file):
            return f"{file.resolve()} is cut off or damaged. Delete it, and get it again"
    return None


def _is_whole(file: Path) -> bool:
    try:
        if file.suffix == ".bin":
            # PyTorch's older format is no zip file, and has no end mark to check.
            with file.open("rb") as weights:
                return weights.read(2) not in (b"PK", b"") or zipfile.is_zipfile(weights)
        with safetensors.safe_open(file, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _weight_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix in DOWNLOAD_PATTERNS)


def _advice(name: str, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200]
    return (
        f"can't get the weights of {name} ({cause}). Check the name. If the model is gated, accept "
        f"its terms at https://huggingface.co/{name} and run `hf auth login` or set HF_TOKEN. "
        "Without a connection, give a folder that holds the model."
    )
