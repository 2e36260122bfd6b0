"""Results with chosen p-values, written without scoring anything."""

import base64
import hashlib
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import encoded
from PIL import Image

from nullsift.actors.rows import VECTOR
from nullsift.detectors.synthetic import synthetic_picture

REFERENCES = 999
FLOOR = 1 / (REFERENCES + 1)
EVIDENCE = {"evidence": [0.0] * 63 + [1.0], "evidence_box": [0.25, 0, 0.75, 1]}
FIRST_RELEASE = pa.schema(
    {
        **dict.fromkeys(["path", "sha256", "kind"], pa.string()),
        **dict.fromkeys(["width", "height"], pa.int32()),
        **dict.fromkeys(["status", "reason"], pa.string()),
        "p_value": pa.float64(),
        "flagged": pa.bool_(),
        **dict.fromkeys(["score", "stat_probe_2", "p_probe_2"], pa.float64()),
        **dict.fromkeys(["segment", "calibration_id"], pa.string()),
        "windows": pa.int16(),
        "window_start": pa.float64(),
        **dict.fromkeys(["evidence", "evidence_box"], VECTOR),
        "bytes": pa.int64(),
        **dict.fromkeys(["provenance", "provenance_source"], pa.string()),
    }
)


def row(name, p_value, content=None, **columns):
    """`content` is the file's bytes, if its name is not to stand for them."""
    content = content or str(name).encode()
    return {
        "path": str(name) if str(name).startswith(("/", "s3:")) else f"/uploads/{name}",
        "sha256": hashlib.sha256(content).hexdigest(),
        "bytes": len(content),
        "kind": "image",
        "width": 320,
        "height": 240,
        "status": "scored",
        "p_value": p_value,
        "flagged": p_value and p_value <= 0.01,
        **dict.fromkeys(["score", "stat_probe_2"], p_value and -p_value),
        "p_probe_2": p_value,
        "segment": p_value and "image/all",
        "calibration_id": "c1",
    } | columns


def ordinary(count, **columns):
    """Rows that look as real as can be."""
    return [row(f"ordinary-{n}", 0.2 + 0.8 * (n + 1) / count, **columns) for n in range(count)]


def write_results(folder, rows, columns=None, first_release=False, parts=3, **calibration):
    """`columns` are the user's own, as arrays."""
    newer = {} if first_release else {"judged_box": VECTOR, "perceptual_hash": pa.binary()}
    table = pa.Table.from_pylist(
        rows, pa.schema([*FIRST_RELEASE, *newer.items(), ("row_id", pa.string())])
    )
    for name, values in (columns or {}).items():
        table = table.append_column(name, pa.array(values))
    folder.mkdir(parents=True)
    for number in range(parts):
        own = pa.array(range(number, len(table), parts), pa.int64())
        pq.write_table(table.take(own), folder / f"part-{number}.parquet")
    described = {"id": "c1", "built_in": False, "references": {"image/all": REFERENCES}}
    described |= {"selection": {}} | ({} if first_release else {"lenders": {}}) | calibration
    run = {"format": 1, "command": "score", "finished": True, "settings": {"alpha": 0.01}}
    (folder / "_run.json").write_text(json.dumps(run | {"calibration": described}))
    return folder


def saved(file, seed, p_value=FLOOR, **columns):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content := encoded(synthetic_picture(seed, 320, 240), compress_level=1))
    return row(file, p_value, content, **columns)


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]
