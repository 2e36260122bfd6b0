"""Time and memory at large sizes."""

import timeit

import numpy as np
import pyarrow as pa

import nullsift
from benchmarks import baselines, inputs
from benchmarks.bench import Bench
from benchmarks.timing import Call, run
from nullsift.detectors.calibration.independence import select
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import list_parts, read_part, write_table


def review(bench: Bench) -> None:
    """Millions of rows, a twentieth of them generated."""
    scores = bench.folder()
    nullsift.score(inputs.write_photos(bench.folder(), bench.photos, 20), scores)
    (part,) = list_parts(locate(scores))
    rng, count, parts = np.random.default_rng(0), 250_000, round(20 * bench.scale)
    template = read_part(part).take(rng.integers(20, size=count))
    part.delete()
    for number in range(parts):
        p = np.ceil(np.where(rng.random(count) < 0.05, 1e-9, rng.random(count)) * 3001) / 3001
        own = {
            "p_value": p,
            "score": rng.normal(size=count),
            "row_id": np.frombuffer(rng.bytes(16 * count).hex().encode(), "S32").astype(str),
            "sha256": np.frombuffer(rng.bytes(32 * count).hex().encode(), "S64").astype(str),
            "perceptual_hash": np.frombuffer(rng.bytes(32 * count), "V32").tolist(),
        }
        table = template
        for name, values in own.items():
            table = table.set_column(table.column_names.index(name), name, pa.array(values))
        write_table(part.parent / f"part-{number}.parquet", table)
    print(f"baseline {baselines.review(scores, bench.folder()):.1f} s")
    for way, timed in bench.each_way(Call("review", str(scores), "")):
        print(f"{way}, {count * parts:,} rows: {timed}")


def long_video(bench: Bench) -> None:
    inputs.write_clip(pan := bench.work / "pan.mp4", bench.photos[0], 360)
    for name, times in (("one minute", 20), ("one hour", 1200)):
        inputs.repeat_clip(pan, video := bench.work / f"{times}.mp4", times)
        print(f"{name}: {run(Call('score', str(video), str(bench.folder())))}")


def selection(bench: Bench) -> None:
    rng, names = np.random.default_rng(0), [str(number) for number in range(32)]
    independent = rng.random((10_000, 32))
    grouped = (np.repeat(independent[:, :8], 4, axis=1) + 0.2 * independent) % 1
    for label, p in (("independent", independent), ("eight groups of four", grouped)):
        times = timeit.repeat(lambda p=p: select(names, np.log(p), "stouffer"), number=1, repeat=9)
        print(f"32 statistics, 10,000 references, {label}: median {1000 * np.median(times):.0f} ms")
