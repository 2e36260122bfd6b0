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
from nullsift.jobs.store.parts import list_parts, read_part, write_table

VERDICTS = 150


def adapt(bench: Bench, calibration: str | None = None) -> None:
    """A million stored images, with the highest scores of the first part judged generated."""
    media, count = inputs.write_photos(bench.folder(), bench.photos, 40), round(1e6 * bench.scale)
    loaded = nullsift.score(media, sample := bench.folder(), calibration=calibration).calibration
    scores = multiplied(sample, bench.folder(), loaded, count)
    part = list_parts(locate(scores))[0]
    rows = read_part(part).sort_by([("score", "descending")])
    # A manifest would take the made-up paths as relative to its own folder.
    paths = pa.array(f"/{path}" for path in rows["path"].to_pylist())
    write_table(part, rows.set_column(rows.column_names.index("path"), "path", paths))
    verdicts = pa.table({"path": paths[:VERDICTS], "label": pa.repeat("fake", VERDICTS)})
    pyarrow.csv.write_csv(verdicts, file := bench.work / "verdicts.csv")
    options = {"verdicts": str(file)} | ({"calibration": calibration} if calibration else {})
    print(f"{count:,} images: {run(Call('adapt', str(scores), str(bench.folder()), options))}")
    shutil.rmtree(scores)
