"""Damaged media give a row, and damaged manifests rows or a message."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clip, encoded, examined, panning

from nullsift import UsageError
from nullsift.actors.outcomes import cause_of
from nullsift.detectors.media.types import NOT_MEDIA
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import locate

CLEAN = "path,label,id\na.jpg,real,007\nb é.jpg,fake,8\n"
CAUSES = {
    NOT_MEDIA,
    "truncated",
    "truncated or damaged",
    "too large",
    "too small",
    "blank",
    "audio only",
    "unsupported video codec",
}


def listed(source):
    return [row for table in list_input(locate(source)) for row in table.to_pylist()]


def damaged(data, rng):
    changed = np.frombuffer(data, np.uint8).copy()
    reach = min(len(data), rng.choice([200, len(data)]))
    changed[rng.integers(0, reach, 4)] = rng.integers(0, 256, 4)
    return changed[: rng.choice([len(data), rng.integers(len(data))])].tobytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fuzzed_media_give_rows():
    rng, picture, frames = np.random.default_rng(0), synthetic_picture(0, 96, 80), panning(0, 16)
    samples = [
        encoded(picture, format)
        for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "JXL", "JPEG2000")
    ]
    samples += [
        clip(frames),
        clip(frames, format="matroska"),
        encoded(frames[0], "GIF", save_all=True, append_images=frames),
    ]
    for sample in samples:
        rows = [examined(damaged(sample, rng)) for _ in range(25)]
        reasons = [row["reason"] for row in rows if row["status"] != "scored"]
        assert "truncated or damaged" in map(cause_of, reasons)
        assert set(map(cause_of, reasons)) <= CAUSES
        assert not [reason for reason in reasons if re.search(r"Error\(|error\(", reason)]


@pytest.mark.parametrize("name", ["list.csv", "list.parquet"])
def test_fuzzed_manifests_give_rows_or_a_usage_error(name, tmp_path):
    rng, manifest = np.random.default_rng(1), tmp_path / name
    pq.write_table(pa.table({"path": ["a.jpg", "b.jpg"], "id": [1, 2]}), manifest)
    original = (
        (CLEAN + "c.jpg,real,9\n" * 40).encode() if name.endswith("csv") else manifest.read_bytes()
    )
    refused = 0
    for _ in range(300):
        manifest.write_bytes(damaged(original, rng))
        try:
            assert all(row["row_id"] for row in listed(manifest))
        except UsageError:
            refused += 1
    assert 0 < refused < 300
