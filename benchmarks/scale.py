"""How the engine's own costs grow with the number of rows."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

import nullsift
from benchmarks import inputs
from benchmarks.bench import Bench
from benchmarks.timing import Call, run
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.jobs.engine.pace import MAX_ROWS
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.measurements import Measurements
from nullsift.jobs.store.parts import list_parts, read_part, write_table


def rows(bench: Bench, counts: tuple[int, ...] = (50_000, 1_000_000)) -> None:
    """What a row costs apart from decoding and the model: 300 files, each listed many times."""
    files = list(inputs.write_photos(bench.folder(), bench.photos, 300, (64, 64)).iterdir())
    calibration = bench.folder()
    real = inputs.write_manifest(bench.work / "real.csv", files, 300)
    nullsift.calibrate(real, calibration, statistics=["column:value"])
    for count in (round(each * bench.scale) for each in counts):
        manifest = inputs.write_manifest(bench.work / f"{count}.csv", files, count)
        call = Call("score", str(manifest), str(bench.folder()), {"calibration": str(calibration)})
        for label in (f"{count:,} rows", "  again, with nothing new"):
            timed = run(call)
            first = f", first rows at {timed.first_commit:.1f} s" if timed.first_commit else ""
            print(f"{label}: {timed}{first}; {timed.beside_workers}", flush=True)
        shutil.rmtree(call.out)


def ten_million_rows(bench: Bench) -> None:
    rows(bench, (10_000_000,))


def rescore(bench: Bench) -> None:
    """The built-in calibration at another alpha, on stored measurements of distinct images."""
    media = inputs.write_photos(bench.folder(), bench.photos, 40)
    calibration = nullsift.score(media, sample := bench.folder()).calibration
    shutil.rmtree(media)
    for count in (round(each * bench.scale) for each in (250_000, 1_000_000)):
        scores = multiplied(sample, bench.folder(), calibration, count)
        size = sum(file.stat().st_size for file in (scores / "_measurements").iterdir())
        timed = run(call := Call("rescore", str(scores), str(bench.folder()), {"alpha": 0.05}))
        rate = count / timed.seconds
        print(f"{count:,} images of {size / count:,.0f} bytes: {timed}, {rate:,.0f} a second")
        shutil.rmtree(scores)
        shutil.rmtree(call.out)


def multiplied(sample: Path, out: Path, calibration: Calibration, count: int) -> Path:
    """Results like the sample's, with noise on each value, so that nothing compresses unfairly."""
    rng, store = np.random.default_rng(0), Measurements(locate(shutil.copytree(sample, out)))
    (part,) = list_parts(locate(out))
    results, measured = read_part(part), store.read(part.name)
    assert measured is not None
    for file in (part, store.folder / part.name):
        file.delete()
    types = {e.raw_column: e.dtype for e in calibration.statistics if "image" in e.kinds}
    for start in range(0, count, MAX_ROWS):
        drawn = rng.integers(len(results), size=min(MAX_ROWS, count - start))
        hashes = np.frombuffer(rng.bytes(32 * len(drawn)).hex().encode(), "S64").astype(str)
        own = measured.take(drawn)
        noisy = {name: _noisy(own[name], dtype, rng) for name, dtype in types.items()}
        name = f"part-{start:09}.parquet"
        store.write(name, _with(own, sha256=hashes, **noisy))
        write_table(part.parent / name, _with(results.take(drawn), sha256=hashes, path=hashes))
    return out


def _noisy(cells: pa.ChunkedArray, dtype: type, rng: np.random.Generator) -> list[bytes]:
    vectors = (np.frombuffer(cell, dtype) for cell in cells.to_pylist())
    return [(v * rng.uniform(0.7, 1.3, len(v))).astype(dtype).tobytes() for v in vectors]


def _with(table: pa.Table, **columns: object) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
