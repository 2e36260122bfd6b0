"""Time and memory of `adapt` on a large archive."""

import shutil

import pyarrow as pa
import pyarrow.csv

import nullsift
from benchmarks import inputs
from benchmarks.bench import Bench
from benchmarks.scale import multiplied
from benchmarks.timing import Call, run
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_parts

VERDICTS = 150


def adapt(bench: Bench, calibration: str | None = None) -> None:
    """A million stored images, with the highest scores of the first part judged generated."""
    media, count = inputs.write_photos(bench.folder(), bench.photos, 40), round(1e6 * bench.scale)
    loaded = nullsift.score(media, sample := bench.folder(), calibration=calibration).calibration
    scores = multiplied(sample, bench.folder(), loaded, count)
    top = next(read_parts(locate(scores))).sort_by([("score", "descending")])[:VERDICTS]
    verdicts = pa.table({"path": top["path"], "label": pa.repeat("fake", len(top))})
    pyarrow.csv.write_csv(verdicts, file := bench.work / "verdicts.csv")
    options = {"verdicts": str(file)} | ({"calibration": calibration} if calibration else {})
    print(f"{count:,} images: {run(Call('adapt', str(scores), str(bench.folder()), options))}")
    shutil.rmtree(scores)
