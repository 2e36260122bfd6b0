"""Timing a whole command as a user runs it, through each interface."""

import json
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from nullsift.detectors.errors import StorageError
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_part

POLL_SECONDS = 0.5
POLLS_PER_MEMORY_SAMPLE = 20
API_SCRIPT = """
import json, sys, nullsift
name, source, out, options = json.loads(sys.argv[1])
getattr(nullsift, name)(source, out, **options)
"""


@dataclass(frozen=True)
class Call:
    command: str
    input: str
    out: str
    # As the Python function takes them.
    options: Mapping[str, Any] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        flags = [
            f"--{name.removesuffix('s') if isinstance(value, list) else name}={each}"
            for name, value in self.options.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        return [self.command, self.input, "--out", self.out, *flags]

    def process(self, interface: str, address: str = "") -> list[str]:
        if interface == "api":
            call = json.dumps([self.command, self.input, self.out, self.options])
            return [sys.executable, "-c", API_SCRIPT, call]
        submit = ["submit", "--address", address, "--"] if interface == "job" else []
        return [sys.executable, "-m", "nullsift", *submit, *self.arguments()]


@dataclass(frozen=True)
class Run:
    seconds: float
    # Rows a second from the first commit to the last, if there were two.
    sustained: float | None
    # Peak gigabytes of all its processes, with shared pages counted once, and of the driver.
    # None for a submitted job, whose processes belong to the cluster.
    memory: tuple[float, float] | None
    # Seconds until the first new part.
    first_commit: float | None
    # CPU seconds of the driver and of the ledger, and the ledger's peak gigabytes.
    driver_cpu: float
    ledger: tuple[float, float]

    @property
    def beside_workers(self) -> str:
        ledger = "ledger {:.1f} s of CPU and {:.2f} GB".format(*self.ledger)
        return f"driver {self.driver_cpu:.1f} s of CPU, {ledger}"

    def __str__(self) -> str:
        memory = ", {:.2f} GB (driver {:.2f})".format(*self.memory) if self.memory else ""
        return f"{self.seconds:.1f} s{memory}"


def run(call: Call, interface: str = "cli", address: str = "") -> Run:
    commits, total, own, polls = Commits(call.out), 0, 0, 0
    driver_cpu, ledger, ledger_cpu, ledger_bytes = 0.0, None, 0.0, 0
    commits.look()
    commits.history.clear()
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        driver = psutil.Popen(call.process(interface, address), stdout=log, stderr=log)
        while not psutil.wait_procs([driver], timeout=POLL_SECONDS)[0]:
            commits.look()
            polls += 1
            with suppress(psutil.Error):
                own = max(own, driver.memory_info().rss)
                driver_cpu = sum(driver.cpu_times()[:2])
                if ledger := ledger or _ledger_of(driver):
                    ledger_cpu = sum(ledger.cpu_times()[:2])
                    ledger_bytes = max(ledger_bytes, ledger.memory_info().rss)
            with suppress(psutil.Error):
                if polls % POLLS_PER_MEMORY_SAMPLE == 6:
                    family = [driver, *driver.children(recursive=True)]
                    total = max(total, sum(each.memory_full_info().pss for each in family))
        seconds = time.perf_counter() - started
        commits.look()
        if driver.returncode:
            log.seek(0)
            raise RuntimeError(f"{call} failed:\n{log.read()}")
    memory = None if interface == "job" else (max(total, own) / 1e9, own / 1e9)
    first = commits.history[0][0] - started if commits.history else None
    return Run(seconds, commits.rate(), memory, first, driver_cpu, (ledger_cpu, ledger_bytes / 1e9))


def _ledger_of(driver: psutil.Process) -> psutil.Process | None:
    children = driver.children(recursive=True)
    return next((each for each in children if each.name().startswith("ray::Ledger")), None)


class Commits:
    """Watches a job's parts grow, from outside."""

    def __init__(self, out: str) -> None:
        self.folder = locate(out)
        self.rows: dict[str, tuple[str, int]] = {}
        self.history: list[tuple[float, int]] = []

    def look(self) -> None:
        with suppress(StorageError, OSError):
            parts = [each for each in self.folder.walk() if each.location.name[:5] == "part-"]
            for part in (each for each in parts if "/_measurements/" not in each.location.text):
                self.folder = part.location.parent  # `pairs` writes many files beside it.
                if self.rows.get(part.location.name, ("",))[0] != part.version:
                    count = len(read_part(part.location, ["status"]))
                    self.rows[part.location.name] = part.version, count
                    self.history.append(
                        (time.perf_counter(), sum(n for _, n in self.rows.values()))
                    )

    def rate(self) -> float | None:
        if len(self.history) < 2:
            return None
        (start, first), (stop, last) = self.history[0], self.history[-1]
        return (last - first) / (stop - start)
