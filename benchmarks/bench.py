"""One run of the benchmarks: its inputs, and the interfaces and storage to go through."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

from benchmarks import baselines, servers
from benchmarks.split import split
from benchmarks.timing import Call, Run, run
from benchmarks.workloads import Photos, Workload
from nullsift.jobs.store.locations import locate

BUCKET = "benchmarks"
# These refuse a single file.
NEED_MANY_FILES = ("calibrate", "train", "evaluate")


@dataclass(frozen=True)
class Bench:
    work: Path
    photos: Photos
    interfaces: Sequence[str]
    storages: Sequence[str]
    # Multiplies each workload's number of files.
    scale: float

    def folder(self) -> Path:
        """A name that nothing has yet."""
        return Path(mkdtemp(dir=self.work), "files")

    def time(self, workload: Workload) -> None:
        count = round(workload.files * self.scale)
        source = workload.write(self.folder(), self.photos, count)
        files = sorted(file for file in source.rglob("*") if file.is_file())
        options = dict(workload.options)
        if workload.calibrate:
            if not (self.work / "calibration").exists():
                workload.calibrate(self.work, self.photos)
            options["calibration"] = str(self.work / "calibration")

        call = Call(workload.command, str(source), str(self.folder()), options)
        parts = split(call, min(count // 8, 48))
        plain, peak = workload.baseline(files[: workload.baseline_files]), baselines.matmul_peak()
        steps = ", ".join(f"{name} {1000 * each:.1f}" for name, each in parts.steps.items())
        print(f"baseline {plain:.2f} files/s; matmul peak {peak / 1e9:.0f} GFLOP/s")
        print(f"in a loop without Ray {1 / parts.loop:.2f} files/s; ms a file: {steps}")
        for way, timed in self.each_way(call):
            print(f"{way}, {count} files: {timed}")
            if rate := timed.sustained:
                share = (
                    f", {rate * workload.flops / peak:.0%} of the peak" if workload.flops else ""
                )
                print(
                    f"  sustains {rate:.2f} files/s: {rate / plain:.1f}x the baseline, "
                    f"{rate * parts.loop:.0%} of the loop{share}; "
                    f"start and finish {timed.seconds - count / rate:.0f} s"
                )
        if workload.command not in NEED_MANY_FILES:
            for way, timed in self.each_way(replace(call, input=str(files[0]))):
                print(f"{way}, 1 file: {timed}")

    def each_way(self, call: Call) -> Iterator[tuple[str, Run]]:
        sources: Mapping[str, str] = {
            storage: call.input if storage == "disk" else _upload(Path(call.input))
            for storage in self.storages
        }
        for interface, storage in product(self.interfaces, self.storages):
            out = f"{'' if storage == 'disk' else f's3://{BUCKET}'}{self.folder()}"
            with ExitStack() as stack:
                port = servers.free_port()
                if interface == "job":  # Only for its own runs, since an idle head takes some CPU.
                    stack.enter_context(servers.ray_head(self.folder().parent, port))
                placed = replace(call, input=sources[storage], out=out)
                yield f"{interface}, {storage}", run(placed, interface, f"http://127.0.0.1:{port}")


def _upload(source: Path) -> str:
    for file in [source, *source.rglob("*")]:
        if file.is_file():
            locate(f"s3://{BUCKET}{file}").write(file.read_bytes())
    return f"s3://{BUCKET}{source}"
