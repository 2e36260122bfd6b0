"""Claiming an output folder: it is ours, has the same settings, and has no other writer."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from nullsift.detectors.artefacts import FORMAT
from nullsift.detectors.errors import MissingError, NullsiftError, UsageError
from nullsift.jobs.store.storage import Location

RUN_FILE = "_run.json"
LEASE_FILE = "_lease.json"
RENEWAL_SECONDS = 5
EXPIRY_SECONDS = 30


def read_run(folder: Location) -> dict[str, Any] | None:
    try:
        run: dict[str, Any] = json.loads((folder / RUN_FILE).read())
    except MissingError:
        return None
    if run["format"] > FORMAT:
        raise UsageError(f"{folder} has format {run['format']}: upgrade nullsift to read it")
    return run


def write_run(folder: Location, **fields: Any) -> None:
    """Set some fields of the folder's run file."""
    run = (read_run(folder) or {"format": FORMAT}) | fields
    (folder / RUN_FILE).write(json.dumps(run, indent=1).encode())


def made_by(folder: Location) -> str | None:
    return (read_run(folder) or {}).get("command")


@contextmanager
def claim(out: Location, command: str, settings: Mapping[str, Any]) -> Iterator["Lease"]:
    settings = json.loads(json.dumps(settings))
    run = read_run(out)
    if run is None:
        if out.is_file() or any(
            not entry.location.name.startswith(("_", ".")) for entry in out.walk()
        ):
            raise UsageError(
                f"{out} already holds other files: give an empty or a new folder as --out"
            )
    elif run["command"] != command:
        raise UsageError(
            f"{out} holds the output of `nullsift {run['command']}`: give another --out"
        )
    elif changed := [key for key in settings if run["settings"].get(key) != settings[key]]:
        differences = "; ".join(
            f"{key} was {run['settings'].get(key)}, now {settings[key]}" for key in changed
        )
        raise UsageError(f"{out} was made with other settings ({differences}): give another --out")
    lease = Lease(out)
    try:
        write_run(out, command=command, settings=settings)
        yield lease
    finally:
        lease.release()


class Lease:
    """A file that its holder keeps changing. If it stands still it is free, by any clock."""

    def __init__(self, out: Location) -> None:
        self.out, self.file = out, out / LEASE_FILE
        self.holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
        }
        self.released = threading.Event()
        while not self.file.create(self._content()):
            self._free_if_abandoned()
        self.renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self.renewer.start()

    def check(self) -> None:
        if self._read().get("holder") != self.holder:
            raise NullsiftError(f"another run has taken over {self.out}")

    def release(self) -> None:
        self.released.set()
        self.renewer.join()
        with suppress(NullsiftError):
            self.check()
            self.file.delete()

    def _free_if_abandoned(self) -> None:
        seen = self._read()
        holder = seen.get("holder", {})
        is_local = holder.get("host") == self.holder["host"]
        deadline = time.monotonic() + (0 if is_local else EXPIRY_SECONDS)
        while (now := self._read()) == seen and time.monotonic() < deadline:
            time.sleep(1)
        if (now and now != seen) or (is_local and _is_running(holder)):
            raise UsageError(
                f"{self.out} is in use by process {holder.get('pid')} on {holder.get('host')}"
            )
        self.file.delete()

    def _keep_renewing(self) -> None:
        while not self.released.wait(RENEWAL_SECONDS):
            with suppress(NullsiftError):  # The next commit checks again, and stops the job.
                self.check()
                self.file.write(self._content())

    def _content(self) -> bytes:
        return json.dumps({"holder": self.holder, "renewed": time.time()}).encode()

    def _read(self) -> dict[str, Any]:
        with suppress(MissingError, ValueError):
            return dict(json.loads(self.file.read()))
        return {}


def _is_running(holder: Mapping[str, Any]) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(holder["pid"])
        return (
            process.status() != psutil.STATUS_ZOMBIE
            and abs(process.create_time() - holder["started"]) < 2
        )
    return False
