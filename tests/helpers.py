import io
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from nullsift.actors.examination import Recipe, examine
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.detectors.views import Cut
from nullsift.jobs.store.columns import stacked
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_parts

ROOT = Path(__file__).parent.parent
CUTS = [Cut("whole"), Cut("crop"), Cut("tiles")]


def cli(*arguments):
    return [sys.executable, "-m", "nullsift", *map(str, arguments)]


def run_cli(*arguments, status=0, **options):
    done = subprocess.run(cli(*arguments), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def encoded(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def write_pictures(folder, seeds, change=lambda picture: picture):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        change(synthetic_picture(seed)).save(folder / f"{seed}.png", compress_level=1)
    return folder


def upload(folder, prefix):
    for file in folder.rglob("*"):
        if file.is_file():
            (locate(prefix) / str(file.relative_to(folder))).write(file.read_bytes())
    return prefix


def panning(seed, count, size=(128, 96), step=2):
    """Frames of a camera that moves over a picture."""
    width, height = size
    scene = synthetic_picture(seed, width + count * step, height)
    return [scene.crop((n * step, 0, n * step + width, height)) for n in range(count)]


def clip(
    frames, rate=8, format="mp4", codec="libx264", pixel_format="yuv420p", prepare=None, **muxing
):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format, options=muxing) as container:
        options = {"crf": "12", "g": "16", "preset": "ultrafast"}
        stream = container.add_stream(codec, Fraction(rate), options, pix_fmt=pixel_format)
        stream.codec_context.width, stream.codec_context.height = frames[0].size
        if prepare:
            prepare(stream)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return buffer.getvalue()


def examined(data, max_windows=8):
    return examine(data, Recipe({"image": CUTS, "video": CUTS[:1]}, max_windows), 0, None)


def results(folder):
    """The rows of a results folder, local or in S3, in order of path."""
    return stacked(list(read_parts(locate(folder)))).sort_by("path").to_pylist()


def by_name(rows, column="p_value"):
    return {row["path"].rpartition("/")[2]: row[column] for row in rows}


def distance(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def marked(colour):
    """A picture whose first pixel tells `toys.FragileCut` to misbehave."""
    picture = synthetic_picture(0)
    picture.paste(Image.new("RGB", (1, 1), colour))
    return encoded(picture)
