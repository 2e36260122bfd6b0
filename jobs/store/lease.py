"""One writer for each output: a file that its holder keeps changing."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from nullsift.detectors.errors import MissingError, NullsiftError, UsageError
from nullsift.jobs.store.storage import Location

LEASE_FILE = "_lease.json"
# A long job renews seldom, since a versioned bucket keeps every renewal.
FIRST_RENEWAL_SECONDS, LAST_RENEWAL_SECONDS = 5, 60
GRACE_SECONDS = 25


@dataclass(frozen=True)
class Lease:
    """Workers carry it, and check it before each commit."""

    out: Location
    holder: Mapping[str, Any]

    def check(self) -> None:
        if _read(self.out).get("holder") != self.holder:
            raise NullsiftError(f"another run has taken over {self.out}")

    def content(self, renews_in: float) -> bytes:
        state = {"holder": self.holder, "renewed": time.time(), "renews_in": renews_in}
        return json.dumps(state).encode()


@contextmanager
def leased(out: Location) -> Iterator[Lease]:
    holder = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
        "run": uuid.uuid4().hex,
    }
    lease, released = Lease(out, holder), threading.Event()
    while not (out / LEASE_FILE).create(lease.content(FIRST_RENEWAL_SECONDS)):
        _free_if_abandoned(out)
    renewer = threading.Thread(target=_keep_renewing, args=(lease, released), daemon=True)
    renewer.start()
    try:
        yield lease
    finally:
        released.set()
        renewer.join()
        with suppress(NullsiftError):
            lease.check()
            (out / LEASE_FILE).delete()


def _keep_renewing(lease: Lease, released: threading.Event) -> None:
    seconds: float = FIRST_RENEWAL_SECONDS
    while not released.wait(seconds):
        with suppress(NullsiftError):  # The next commit checks again, and stops the job.
            lease.check()
            longer = min(1.05 * seconds, LAST_RENEWAL_SECONDS)
            (lease.out / LEASE_FILE).write(lease.content(longer))
            seconds = longer


def _free_if_abandoned(out: Location) -> None:
    """A lease that stands still is free, whatever the hosts' clocks say."""
    seen = _read(out)
    holder = seen.get("holder", {})
    is_local = holder.get("host") == socket.gethostname()
    patience = seen.get("renews_in", FIRST_RENEWAL_SECONDS) + GRACE_SECONDS
    deadline = time.monotonic() + (0 if is_local else patience)
    while (now := _read(out)) == seen and time.monotonic() < deadline:
        time.sleep(1)
    if (now and now != seen) or (is_local and _is_running(holder)):
        raise UsageError(f"{out} is in use by process {holder.get('pid')} on {holder.get('host')}")
    (out / LEASE_FILE).delete()


def _read(out: Location) -> dict[str, Any]:
    with suppress(MissingError, ValueError):
        return dict(json.loads((out / LEASE_FILE).read()))
    return {}


def _is_running(holder: Mapping[str, Any]) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(holder["pid"])
        return (
            process.status() != psutil.STATUS_ZOMBIE
            and abs(process.create_time() - holder["started"]) < 2
        )
    return False
