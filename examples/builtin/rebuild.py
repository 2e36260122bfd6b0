"""Rebuild the built-in's image model and reference: python examples/builtin/rebuild.py CLONES WORK

CLONES holds a clone of each repository in files.csv, as OWNER/NAME. Run it again to continue.
WORK gets the manifests train.csv, reference.csv and report.csv, and the new built-in in `builtin`.
"""

import argparse
import io
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageOps

import nullsift
from nullsift.detectors.artefacts import prefixed
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import SAMPLES
from nullsift.detectors.passes import PassRunner
from nullsift.detectors.statistics.base import Statistic
from nullsift.jobs.ranking.calibrations import load_calibration

HERE = Path(__file__).parent


def changed(data: bytes, change: str) -> bytes:
    """`crop BOX` leaves out a caption or a grid's other tiles, and `square SIDE` gives both classes
    of a test set one size and codec. `jpeg QUALITY` and `dim PERCENT` fill segments.
    """
    verb, *numbers = change.split()
    picture, buffer = Image.open(io.BytesIO(data)).convert("RGB"), io.BytesIO()
    if verb == "crop":
        left, top, right, bottom = map(int, numbers)
        picture.crop((left, top, right, bottom)).save(buffer, "PNG", compress_level=1)
    elif verb == "square":
        ImageOps.fit(picture, (int(numbers[0]),) * 2).save(buffer, "JPEG", quality=90)
    elif verb == "dim":
        ImageEnhance.Brightness(picture).enhance(int(numbers[0]) / 100).save(buffer, "JPEG")
    else:
        picture.save(buffer, "JPEG", quality=int(numbers[0]))
    return buffer.getvalue()


def export(clones: Path, work: Path) -> None:
    """Copy the listed files out of their clones, and write a manifest for each role."""
    files = pd.read_csv(HERE / "files.csv", dtype=str, keep_default_na=False)
    names = "files/" + (files["blob"] + " " + files["change"]).str.strip().str.replace(" ", "-")
    (work / "files").mkdir(parents=True, exist_ok=True)
    for file, name in zip(files.to_dict("records"), names, strict=True):
        if not (work / name).exists():
            git = ["git", "-C", str(clones / file["repository"]), "cat-file", "blob", file["blob"]]
            data = subprocess.run(git, stdout=subprocess.PIPE, check=True).stdout
            (work / "partial").write_bytes(
                changed(data, file["change"]) if file["change"] else data
            )
            (work / "partial").rename(work / name)
    for role, own in files.assign(path=names).groupby("role"):
        own[["path", "label", "source"]].to_csv(work / f"{role}.csv", index=False)


def with_clips_of(source: Calibration, images: Calibration) -> Calibration:
    """The clips have no list of files, so their model and references are carried over."""
    statistics = [each for each in source.statistics if "video" in each.kinds]
    models = [each for each in source.models if each.heads[0].layout.kind == "video"]
    references = {name: each for name, each in source.references.items() if name != "image"}
    return replace(
        images,
        statistics=(*images.statistics, *statistics),
        models=(*images.models, *models),
        references={**images.references, **references},
        whitenings=source.whitenings,
        canaries={**images.canaries, **prefixed("video", clip_canaries(statistics))},
    )


def clip_canaries(statistics: list[Statistic]) -> dict[str, np.ndarray]:
    cut, runner = statistics[0].passes[0].view.cut, PassRunner()
    windows = ([np.asarray(cut(frame)) for frame in each.frames()] for each in SAMPLES["video"])
    measured = [runner.measure(statistics, {cut: frames}) for frames in windows]
    joined = {
        name: np.concatenate([each[name].values for each in measured]) for name in measured[0]
    }
    return {name: values.reshape(len(values), -1) for name, values in joined.items()}


def rebuild(clones: Path, work: Path) -> None:
    export(clones, work)
    if not (work / "model" / "model.json").exists():
        nullsift.train(work / "train.csv", work / "model", config=HERE / "train.toml")
    images = nullsift.calibrate(work / "reference.csv", work / "images", models=[work / "model"])
    files = with_clips_of(load_calibration(), replace(images, notes=())).files
    files[real_files.FILE_NAME] = (work / "images" / real_files.FILE_NAME).read_bytes()
    for name, data in files.items():
        (work / "builtin" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "builtin" / name).write_bytes(data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("work", type=Path)
    rebuild(**vars(parser.parse_args()))
