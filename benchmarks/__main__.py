"""Time nullsift beside its baselines. Needs a quiet machine, and Linux for the memory figures."""

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import boto3

from benchmarks import adapting, inputs, limits, scale, servers
from benchmarks.bench import BUCKET, Bench
from benchmarks.workloads import WORKLOADS

LIMITS = limits.review, limits.long_video, limits.selection, adapting.adapt
CASES = {name: partial(Bench.time, workload=each) for name, each in WORKLOADS.items()} | {
    each.__name__: each for each in (*LIMITS, scale.rows, scale.rescore, scale.ten_million_rows)
}
INTERFACES, STORAGES = ["cli", "api", "job"], ["disk", "s3"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
parser.add_argument("--photos", type=Path, help="a folder to use instead of synthetic pictures")
parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
parser.add_argument("--storage", nargs="+", choices=STORAGES, default=STORAGES)
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of files")
options = parser.parse_args()

servers.stay_on_loopback(s3_port := servers.free_port())
with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
    photos = inputs.load_photos(options.photos)
    bench = Bench(Path(work), photos, options.through, options.storage, options.scale)
    if "s3" in options.storage:
        stack.enter_context(servers.s3_server(bench.folder().parent, s3_port))
        boto3.client("s3").create_bucket(Bucket=BUCKET)
    for name in options.cases:
        print(f"== {name}", flush=True)
        CASES[name](bench)
